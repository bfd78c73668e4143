"""Batches drawn from samples that stay on the device, or from files if they are too many."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, count, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crma import ranks
from crma.data import augment
from crma.data.domain import DomainData

# Steps whose random draws are made, and sent to the device, together.
BLOCK = 100


@dataclass(frozen=True)
class Batch:
    """One step's data. It has no field for target labels, so no method can use them."""

    sources: Tensor  # [M * B, ...], source after source
    labels: Tensor  # [M, B]
    target: Tensor  # [B, ...]; empty for a method that may not see the target


def as_inputs(values: Tensor) -> Tensor:
    """Stored samples as a network takes them. Only pixels, [N, S, S, 3], are stored as bytes."""
    return values.permute(0, 3, 1, 2).float() if values.dtype == torch.uint8 else values


class Batches:
    """Equal draws from each source. A step's batch depends only on the seed and the step's number.

    So a resumed run needs no state from here, and all devices and methods see the same sources.
    Where there are several ranks, each gets its part of every domain's draw.
    """

    def __init__(
        self,
        sources: Sequence[DomainData],
        target: DomainData | None,
        *,
        size: int,
        seed: int,
        augmented: bool,
        device: torch.device,
        target_size: int | None = None,
    ) -> None:
        self.domains = [*sources] if target is None else [*sources, target]
        self.labels = [source.labels for source in sources]
        self.size, self.seed, self.augmented, self.device = size, seed, augmented, device
        self.sizes = [size] * len(sources) + [target_size or size] * (target is not None)
        self.rank, self.ranks = ranks.rank(), ranks.count()
        self.streamed = not all(isinstance(domain.values, np.ndarray) for domain in self.domains)
        self.values: list[Any] = [
            domain.values if self.streamed else torch.from_numpy(domain.values).to(device)
            for domain in self.domains
        ]

    def starting_at(self, step: int) -> Iterator[Batch]:
        """The batch of `step`, then of each later step."""
        first_block, skip = divmod(step, BLOCK)
        for block in count(first_block):
            rows, labels, changes = self._plan(block)
            sizes = [size // self.ranks for size in self.sizes]
            drawn = self._drawn(dict(enumerate(own.split(sizes))) for own in rows[skip:])
            for at, inputs in enumerate(drawn, skip):
                split = len(self.labels) * sizes[0]
                sources, target = inputs[:split], inputs[split:]
                if self.augmented:
                    sources = augment.weak(sources, changes[at].flatten(0, 1))
                yield Batch(sources, labels[at], target)
            skip = 0

    def plain(self, most: int) -> Iterator[Tensor]:
        """Unaugmented samples of the target, or else of all sources, for batch-norm statistics."""
        has_target = len(self.domains) > len(self.labels)
        domains = [len(self.labels)] if has_target else range(len(self.domains))
        size = self.size * len(self.domains) // len(domains)
        largest = max(len(self.domains[d].rows) for d in domains)
        batches = -(-min(largest, most // len(domains)) // size) or 1
        rows = {d: self._places(self._rows(d, 0, batches * size)).view(-1, size) for d in domains}
        return self._drawn({d: rows[d][at] for d in domains} for at in range(batches))

    def _drawn(self, steps: Iterable[dict[int, Tensor]]) -> Iterator[Tensor]:
        """Each step's rows of each domain. Files are decoded a step ahead of their use."""
        if not self.streamed:
            for step in steps:
                yield as_inputs(
                    torch.cat([self.values[d].index_select(0, r) for d, r in step.items()])
                )
            return
        with ThreadPoolExecutor(1) as reader:
            coming = (reader.submit(self._read, step) for step in steps)
            for ready, _ in pairwise(chain(coming, [None])):
                assert ready
                yield as_inputs(self._send(ready.result()))

    def _read(self, step: dict[int, Tensor]) -> NDArray[Any]:
        return np.concatenate([self.values[d][rows.numpy()] for d, rows in step.items()])

    def _places(self, rows: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(rows) if self.streamed else self._send(rows)

    def _plan(self, block: int) -> tuple[Tensor, Tensor, Tensor]:
        """A block's rows [T, all domains' B], labels [T, M, B] and augmentations [T, M, B, n]."""
        shape, own = (BLOCK, self.size), np.s_[:, self.rank :: self.ranks]
        rows = [
            self._rows(d, block * BLOCK * size, BLOCK * size).reshape(BLOCK, size)[own]
            for d, size in enumerate(self.sizes)
        ]
        labels = [known[drawn] for known, drawn in zip(self.labels, rows, strict=False)]
        changes = [
            augment.draw_weak(self._rng(1, d, block), shape)[own]
            if self.augmented
            else np.empty((0,), "f")
            for d in range(len(labels))
        ]
        return (
            self._places(np.concatenate(rows, axis=1)),
            self._send(np.stack(labels, axis=1)),
            self._send(np.stack(changes, axis=1)),
        )

    def _rows(self, domain: int, start: int, draws: int) -> NDArray[np.int64]:
        """A stretch of the endless sequence of a domain's shuffled epochs."""
        rows = self.domains[domain].rows
        first, offset = divmod(start, len(rows))
        epochs = range(first, (start + draws - 1) // len(rows) + 1)
        shuffled = [self._rng(0, domain, epoch).permutation(rows) for epoch in epochs]
        return np.concatenate(shuffled)[offset : offset + draws]

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def _send(self, array: NDArray[np.generic]) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":  # a copy from pinned memory makes no one wait
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)
