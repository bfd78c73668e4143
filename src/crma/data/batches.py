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

BLOCK = 100  # Draws for so many steps are made and sent to the device together, which is faster.


@dataclass(frozen=True)
class Batch:
    """One step's data. It has no field for target labels, so no method can use them."""

    sources: Tensor  # [M * B, ...], source after source
    labels: Tensor  # [M, B]
    target: Tensor  # [B, ...]; empty for a method that may not see the target


def as_inputs(values: Tensor) -> Tensor:
    """Convert stored samples to a network's inputs. Only pixels, [N, S, S, 3], are bytes."""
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
        self.labels = [s.outcomes if len(s.outcomes) else s.labels for s in sources]
        self.size, self.seed, self.augmented, self.device = size, seed, augmented, device
        self.sizes = [size] * len(sources) + [target_size or size] * (target is not None)
        self.rank, self.ranks = ranks.rank(), ranks.world_size()
        self.streamed = not all(isinstance(domain.values, np.ndarray) for domain in self.domains)
        self.values: list[Any] = [
            domain.values if self.streamed else torch.from_numpy(domain.values).to(device)
            for domain in self.domains
        ]

    def starting_at(self, step: int) -> Iterator[Batch]:
        """Yield the batch of `step`, then that of each later step."""
        first_block, skip = divmod(step, BLOCK)
        for block in count(first_block):
            rows, labels, augmentations = self._plan(block)
            sizes = [size // self.ranks for size in self.sizes]
            loaded = self._load(dict(enumerate(drawn.split(sizes))) for drawn in rows[skip:])
            for i, inputs in enumerate(loaded, skip):
                split = len(self.labels) * sizes[0]
                sources, target = inputs[:split], inputs[split:]
                if self.augmented:
                    sources = augment.weak(sources, augmentations[i].flatten(0, 1))
                yield Batch(sources, labels[i], target)
            skip = 0

    def unaugmented(self, most: int) -> Iterator[Tensor]:
        """Yield unaugmented batches of the target, or else of all sources, for batch norm."""
        has_target = len(self.domains) > len(self.labels)
        domains = [len(self.labels)] if has_target else range(len(self.domains))
        size = self.size * len(self.domains) // len(domains)
        largest = max(len(self.domains[d].rows) for d in domains)
        batches = -(-min(largest, most // len(domains)) // size) or 1
        rows = {
            d: self._row_indices(self._rows(d, 0, batches * size)).view(-1, size) for d in domains
        }
        return self._load({d: rows[d][i] for d in domains} for i in range(batches))

    def _load(self, steps: Iterable[dict[int, Tensor]]) -> Iterator[Tensor]:
        """Yield the samples at each step's rows of each domain. Files are decoded a step ahead."""
        if not self.streamed:
            for step in steps:
                parts = [self.values[d].index_select(0, rows) for d, rows in step.items()]
                yield as_inputs(torch.cat(parts))
            return
        with ThreadPoolExecutor(1) as reader:
            futures = (reader.submit(self._read, step) for step in steps)
            for ready, _ in pairwise(chain(futures, [None])):
                assert ready
                yield as_inputs(self._send(ready.result()))

    def _read(self, step: dict[int, Tensor]) -> NDArray[Any]:
        return np.concatenate([self.values[d][rows.numpy()] for d, rows in step.items()])

    def _row_indices(self, rows: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(rows) if self.streamed else self._send(rows)

    def _plan(self, block: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return a block's rows [T, sum of B], labels [T, M, B] and augmentations [T, M, B, n]."""
        shape, this_rank = (BLOCK, self.size), np.s_[:, self.rank :: self.ranks]
        rows = [
            self._rows(d, block * BLOCK * size, BLOCK * size).reshape(BLOCK, size)[this_rank]
            for d, size in enumerate(self.sizes)
        ]
        labels = [y[r] for y, r in zip(self.labels, rows, strict=False)]
        augmentations = [
            augment.draw_weak(self._rng(1, d, block), shape)[this_rank]
            if self.augmented
            else np.empty((0,), "f")
            for d in range(len(labels))
        ]
        return (
            self._row_indices(np.concatenate(rows, axis=1)),
            self._send(np.stack(labels, axis=1)),
            self._send(np.stack(augmentations, axis=1)),
        )

    def _rows(self, domain: int, start: int, draws: int) -> NDArray[np.int64]:
        """Return a stretch of the endless sequence of a domain's shuffled epochs."""
        rows = self.domains[domain].rows
        first, offset = divmod(start, len(rows))
        epochs = range(first, (start + draws - 1) // len(rows) + 1)
        shuffled = [self._rng(0, domain, epoch).permutation(rows) for epoch in epochs]
        return np.concatenate(shuffled)[offset : offset + draws]

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def _send(self, array: NDArray[np.generic]) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":  # A copy from pinned memory does not block.
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)
