"""What training sees of a run's data, or of a rehearsal's: labelled pools and an unlabelled one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from crma.data.batches import Pool

LEAST_TARGET = 64

Indices = NDArray[np.int64]


def rare(counts: Indices) -> NDArray[np.bool_]:
    """Which classes have under a quarter of an even share, from each one's samples."""
    return (counts > 0) & (counts < counts.mean() / 4)


@dataclass(frozen=True)
class Source:
    name: str
    pool: Pool
    labels: Indices  # of every row of the pool's values, like `groups`
    groups: Indices  # rows of one subject share a number, in whichever source they are
    of_target: bool = False  # whether these are samples of the target that the user has labelled

    def __len__(self) -> int:
        return len(self.pool.rows)

    @property
    def truth(self) -> Indices:
        return self.labels[self.pool.rows]

    @property
    def subjects(self) -> Indices:
        return self.groups[self.pool.rows]

    def only(self, rows: Indices) -> Self:
        return replace(self, pool=Pool(self.pool.values, rows))

    def sample(self, most: int, rng: np.random.Generator) -> Self:
        """About `most` rows at random, with a few of every class however rare it is."""
        if len(self) <= most:
            return self
        rows = rng.permutation(self.pool.rows)
        labels = self.labels[rows]
        by_class = np.argsort(labels, kind="stable")
        place = np.empty(len(rows), np.int64)  # among the rows of its class
        place[by_class] = np.arange(len(rows)) - np.searchsorted(labels[by_class], labels[by_class])
        return self.only(rows[(np.arange(len(rows)) < most) | (place < 3)])


@dataclass(frozen=True)
class Task:
    sources: Sequence[Source]
    target: Pool
    classes: int

    def counts(self) -> Indices:
        """Each source's samples of each class, [M, K]."""
        return np.stack([np.bincount(s.truth, minlength=self.classes) for s in self.sources])

    def padded_target(self) -> Pool:
        """The target as a network sees it.

        Batch norm needs many images for its statistics, and given a few it erases what they
        have in common, which may be their class; and self-training on a few only repeats its first
        guesses. So source samples, without their labels, make a small target up to `LEAST_TARGET`.
        """
        if len(self.target.rows) >= LEAST_TARGET:
            return self.target
        each = -(-(LEAST_TARGET - len(self.target.rows)) // len(self.sources))
        borrowed = [source.pool.values[source.pool.rows[:each]] for source in self.sources]
        values = np.concatenate([self.target.taken(), *borrowed])
        return Pool(values, np.arange(len(values)))
