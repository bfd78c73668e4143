"""Choosing a device, and making work on it repeatable."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from crma.errors import CrmaError
from crma.progress import Reporter

_REPORTER = Reporter()  # One for all calls, so that its note is given once.


def select(name: str = "auto") -> torch.device:
    """Return the named device. `auto` never picks Apple's MPS, which is untested."""
    requested = name
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:  # under torchrun, a GPU for each process
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise CrmaError(f"--device must be auto, cpu, cuda, cuda:N or mps, not {name!r}.")
    device = torch.device(name)
    if (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()) or (
        device.type == "mps" and not torch.backends.mps.is_available()
    ):
        raise CrmaError(
            f"PyTorch finds no device {name} here. Use --device cpu, or one process for each GPU."
        )
    if device.type == "cuda" and (error := _launch_error(device)):
        why = f"This build of PyTorch cannot run on the GPU ({error})."
        fix = "Install a build that supports the card, from pytorch.org"
        if requested != "auto":
            raise CrmaError(f"{why} {fix}, or use --device cpu.")
        _REPORTER.note(f"{why} The CPU is used. {fix}.")
        return torch.device("cpu")
    return device


def _launch_error(device: torch.device) -> str | None:
    """Try one operation, since `cuda.is_available` is true even for an unsupported card."""
    try:
        (torch.ones(1, device=device) + 1).item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return None


def has_bf16(device: torch.device) -> bool:
    """Return whether the device multiplies in bf16 itself. Emulated, that is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def seed(device: torch.device, number: int) -> None:
    torch.default_generator.manual_seed(number)
    if device.type in ("cuda", "mps"):
        torch.get_device_module(device).manual_seed(number)


@contextmanager
def deterministic(device: torch.device, number: int) -> Iterator[None]:
    """Seed the CPU and `device`, and give the caller's random state back afterwards."""
    if device.type != "cuda":
        with torch.random.fork_rng(devices=[]):
            seed(device, number)
            yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats only with this
    before = torch.get_deterministic_debug_mode()
    plain_attention = sdpa_kernel(SDPBackend.MATH)  # the fused kernels' gradients do not repeat
    with torch.cuda.device(device), torch.random.fork_rng(devices=[device]), plain_attention:
        seed(device, number)
        torch.set_deterministic_debug_mode(before or "warn")
        try:
            yield
        finally:
            torch.set_deterministic_debug_mode(before)


@contextmanager
def explain_out_of_memory() -> Iterator[None]:
    """Turn a failed allocation into a message. On the CPU, PyTorch raises a plain RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise CrmaError(
                "The network does not fit in the device's memory. Use another --device, or train "
                "with a smaller --batch-size, --image-size or --encoder."
            ) from error
        raise


def random_state(device: torch.device) -> torch.Tensor:
    module = torch if device.type == "cpu" else torch.get_device_module(device)
    return module.get_rng_state()


def set_random_state(device: torch.device, state: torch.Tensor) -> None:
    module = torch if device.type == "cpu" else torch.get_device_module(device)
    module.set_rng_state(state)
