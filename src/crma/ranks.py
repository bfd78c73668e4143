"""The processes that share one run under `torchrun`. Outside `process_group`, there is one.

The first rank leads: it alone prints, writes the run, and makes every choice. What passes between
ranks is tensors and JSON, never a pickle.
"""

import atexit
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from crma.errors import CrmaError

PATIENCE = timedelta(days=1)  # The others wait while the first fits an ensemble or writes the run.

_count, _rank = 1, 0


def world_size() -> int:
    return _count


def rank() -> int:
    return _rank


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Work with the other processes that `torchrun` started, if it started any."""
    if int(os.environ.get("WORLD_SIZE", 1)) < 2 or "MASTER_ADDR" not in os.environ:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not distributed.is_initialized():  # and it stays so, for the program's next run
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=PATIENCE)
        atexit.register(_destroy_group)
    with _acting_as(distributed.get_world_size(), distributed.get_rank()):
        yield


def _destroy_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def alone() -> Iterator[None]:
    """Act as the only process, for work that the other ranks take no part in."""
    with _acting_as(1, 0):
        yield


@contextmanager
def _acting_as(count: int, rank: int) -> Iterator[None]:
    global _count, _rank
    before, (_count, _rank) = (_count, _rank), (count, rank)
    try:
        yield
    finally:
        _count, _rank = before


@contextmanager
def _reporting_lost_ranks() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise CrmaError(f"Rank {_rank} stops, as another rank did. Its error says why.") from error


def broadcast_bytes(content: bytes, sender: int = 0) -> bytes:
    """Return the `sender`'s content, on every rank."""
    if _count == 1:
        return content
    with _reporting_lost_ranks():
        distributed.broadcast(size := torch.tensor(len(content)), sender)
        buffer = bytearray(content) if _rank == sender else bytearray(int(size))
        if buffer:
            distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), sender)
    return bytes(buffer)


def broadcast(value: Any) -> Any:
    """Return the first rank's value. Machines round differently, but must choose alike."""
    return value if _count == 1 else json.loads(broadcast_bytes(json.dumps(value).encode()))


def all_gather(content: bytes) -> list[bytes]:
    """Return every rank's content, in order."""
    return [broadcast_bytes(content, sender) for sender in range(_count)]


def must_be_alike(value: Any, problem: str) -> None:
    if len(set(all_gather(json.dumps(value, sort_keys=True).encode()))) > 1:
        raise CrmaError(problem)


@torch.no_grad()
def average(tensors: Sequence[Tensor]) -> None:
    """Make each tensor its mean over the ranks, in one exchange. A flag is set if any rank's is."""
    if _count == 1 or not tensors:
        return
    flat = torch.cat([t.flatten().to(torch.promote_types(t.dtype, torch.float32)) for t in tensors])
    with _reporting_lost_ranks():
        distributed.all_reduce(flat)
    means = (flat / _count).split([tensor.numel() for tensor in tensors])
    for tensor, mean in zip(tensors, means, strict=True):
        tensor.copy_(mean.view(tensor.shape))


def mean(tensor: Tensor) -> Tensor:
    """Return the mean of a tensor over the ranks. It has no gradient."""
    average([whole := tensor.detach().clone()])
    return whole
