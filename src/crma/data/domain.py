"""One domain's samples as arrays that a model takes."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from crma.data.raw import RawDomain

Indices = NDArray[np.int64]

NUMBERS_IN_A_CHUNK = 8_000_000
LEAST_OF_A_CLASS = 3  # samples in a subsample, so that a rare class can still be learnt


@dataclass(frozen=True)
class Chunk:
    """Consecutive samples, as a model takes them."""

    values: NDArray[Any]  # a row for each; an unreadable sample's has no meaning
    unreadable: dict[int, str]  # the reason, by row


def _no_indices() -> Indices:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class DomainData:
    """A view of some `rows` of a domain. Subsets share their arrays, so they cost no memory."""

    values: NDArray[Any]  # a row for each sample; or `StreamedImages`, which act like an array
    rows: Indices  # that are in use
    labels: Indices = field(default_factory=_no_indices)  # for each row of `values`
    groups: Indices = field(default_factory=_no_indices)  # the same; one number for each subject
    name: str = ""
    from_target: bool = False  # whether this source is the target's samples that a user labelled
    purposes: NDArray[np.str_] = field(default_factory=lambda: np.empty(0, str))  # of those labels
    raw: RawDomain = field(default_factory=lambda: RawDomain("", [], {}))  # what was read
    unreadable: dict[int, str] = field(default_factory=dict)  # the reason, by row
    hashes: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    # A regression's, encoded, for each row of `values`. Its `labels` are then their ranges.
    outcomes: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))

    @classmethod
    def from_raw(
        cls,
        raw: RawDomain,
        values: NDArray[Any],
        unreadable: dict[int, str],
        hashes: NDArray[np.uint64] | None = None,
    ) -> Self:
        """The rows are ordered by content, so that names, and any labels in them, play no part."""
        hashes = row_hashes(values) if hashes is None else hashes
        order = np.argsort(hashes, kind="stable")
        rows = order[~np.isin(order, list(unreadable))]
        return cls(values, rows, raw=raw, unreadable=unreadable, hashes=hashes)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def x(self) -> NDArray[Any]:
        """A copy of the values of the rows in use."""
        return self.values[self.rows]

    @property
    def y(self) -> Indices:
        return self.labels[self.rows]

    @property
    def subjects(self) -> Indices:
        return self.groups[self.rows]

    def subset(self, rows: Indices) -> Self:
        return replace(self, rows=rows)

    def random_values(self, most: int, rng: np.random.Generator) -> NDArray[Any]:
        """Return the values of at most so many samples, in random order."""
        return self.values[rng.permutation(self.rows)[:most]]

    def subsample(self, most: int, rng: np.random.Generator) -> Self:
        """Return about `most` random samples, with a few of every class however rare it is."""
        if len(self) <= most:
            return self
        rows = rng.permutation(self.rows)
        early_in_class = rank_in_class(self.labels[rows]) < LEAST_OF_A_CLASS
        return self.subset(rows[(np.arange(len(rows)) < most) | early_in_class])

    def chunks(self) -> Iterator[Chunk]:
        """Yield all samples, in the order of `raw`."""
        size = NUMBERS_IN_A_CHUNK // math.prod(self.values.shape[1:]) + 1
        for start in range(0, len(self.values), size):
            yield Chunk(self.values[start : start + size], within(self.unreadable, start, size))


def rank_in_class(labels: Indices) -> Indices:
    """Return, for each sample, how many earlier ones have its label."""
    by_class = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), np.int64)
    ranks[by_class] = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return ranks


def within(unreadable: dict[int, str], start: int, size: int) -> dict[int, str]:
    """Return the unreadable rows of one chunk, counted from its start."""
    return {row - start: why for row, why in unreadable.items() if start <= row < start + size}


def row_hashes(values: NDArray[Any]) -> NDArray[np.uint64]:
    rows = np.ascontiguousarray(values).reshape(len(values), -1)
    return np.frombuffer(b"".join(hashlib.sha256(row.data).digest()[:8] for row in rows), "<u8")
