"""The labelled sources and the unlabelled target of one run, or of one fold."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from crma.data.domain import DomainData, Indices
from crma.tasks.classes import class_key
from crma.tasks.classification import Classification
from crma.tasks.regression import Regression

type Task = Classification | Regression

LEAST_TARGET = 64  # samples, for batch norm's statistics and for self-training

# Equal rows are taken for copies among at least so many different ones, if no more than this
# share of the repeated ones has several labels, or of the target equals a source row.
LEAST_DISTINCT, MOST_BY_CHANCE = 50, 0.05


@dataclass(frozen=True)
class AdaptationData:
    sources: Sequence[DomainData]
    target: DomainData
    task: Task

    @classmethod
    def from_domains(
        cls,
        sources: Mapping[str, DomainData],
        target: DomainData,
        from_target: str | None = None,
        regression: Regression | None = None,
        purposes: Sequence[str] = (),
    ) -> Self:
        """Encode the sources' labels and subjects.

        `from_target` names the source that is made of the target's own samples, if there is one,
        and `purposes` says why each was labelled.
        """
        task = regression or _classification(sources, from_target)
        encoded = [
            replace(
                _labelled(source, task), name=name, groups=groups, from_target=name == from_target
            )
            for (name, source), groups in zip(sources.items(), _groups(sources), strict=True)
        ]
        encoded = [replace(s, purposes=np.array(purposes)) if s.from_target else s for s in encoded]
        return cls(_with_copies_grouped(encoded, target), target, task)

    @property
    def n_classes(self) -> int:
        return len(self.task.classes)

    @property
    def target_labels(self) -> DomainData | None:
        """The source that is made of the target's own samples, if there is one."""
        return next((source for source in self.sources if source.from_target), None)

    def class_counts(self) -> Indices:
        """Return each source's samples of each class, [M, K]."""
        return np.stack([np.bincount(s.y, minlength=self.n_classes) for s in self.sources])

    def smoothed_shares(self) -> NDArray[np.float32]:
        """Return the classes' shares of all the sources, of which none is 0."""
        counts = self.class_counts().sum(0) + 1
        return np.asarray(counts / counts.sum(), np.float32)

    def without_sources(self, names: Collection[str]) -> Self:
        return replace(self, sources=[s for s in self.sources if s.name not in names])

    def without_target_labels(self) -> Self:
        return replace(self, sources=[s for s in self.sources if not s.from_target])

    def padded_target(self) -> DomainData:
        """Return the target that a network trains on.

        Batch norm needs many images for its statistics, and given a few it erases what they
        have in common, which may be their class. Self-training on a few only repeats its first
        guesses. So source samples, without their labels, fill a small target up to `LEAST_TARGET`.
        """
        if len(self.target) >= LEAST_TARGET:
            return self.target
        from_each = -(-(LEAST_TARGET - len(self.target)) // len(self.sources))
        borrowed = [source.values[source.rows[:from_each]] for source in self.sources]
        values = np.concatenate([self.target.x, *borrowed])
        return DomainData(values, np.arange(len(values)))

    def by_source(
        self, figures: list[float] | None, excluded: list[str]
    ) -> dict[str, float] | None:
        """Name a network's figures. If it trained without the `excluded` sources, they get 0."""
        if not figures:
            return None
        names = [source.name for source in self.sources]
        trained_on = [name for name in names if len(figures) == len(names) or name not in excluded]
        if len(trained_on) > len(figures) and self.target_labels:
            trained_on.remove(self.target_labels.name)
        return dict.fromkeys(names, 0.0) | dict(zip(trained_on, figures, strict=True))

    def digest(self) -> str:
        """Return a hash of all in the data that a run's files depend on, wherever it lies."""
        names = [[source.name for source in self.sources], self.task.classes, self.target.raw.ids]
        digest = hashlib.sha256(json.dumps(names).encode())
        arrays: list[NDArray[Any]] = [source.labels for source in self.sources]
        arrays += [source.outcomes for source in self.sources]
        arrays += [domain.hashes for domain in (*self.sources, self.target)]
        arrays += [source.groups for source in self.sources if source.raw.groups]
        arrays += [source.purposes for source in self.sources]
        for array in arrays:
            digest.update(array.tobytes())
        return digest.hexdigest()


def _classification(sources: Mapping[str, DomainData], exempt: str | None) -> Classification:
    readable_labels = {
        name: [y for row, y in enumerate(source.raw.labels or ()) if row not in source.unreadable]
        for name, source in sources.items()
    }
    label_types = [source.raw.label_type for source in sources.values()]
    return Classification.from_labels(readable_labels, label_types, exempt)


def _labelled(source: DomainData, task: Task) -> DomainData:
    if isinstance(task, Classification):
        return replace(source, labels=task.encode(source.raw.labels or ()))
    y = source.raw.outcomes
    assert y is not None
    return replace(source, labels=task.ranges(y), outcomes=task.encode(y))


def _groups(sources: Mapping[str, DomainData]) -> list[Indices]:
    """Number the subjects across all sources. A row that names none is a subject of its own.

    They are numbered in the order of content, so that the order of a file's rows plays no part.
    """
    named: dict[object, int] = {}
    by_source, n_unnamed = [], 0
    for name, source in sources.items():
        groups = np.full(len(source.values), -1)
        if subjects := source.raw.groups:
            for row in source.rows.tolist():
                key = class_key(subjects[row]) or (name, row)
                groups[row] = named.setdefault(key, n_unnamed + len(named))
        else:
            groups[source.rows] = n_unnamed + len(named) + np.arange(len(source))
            n_unnamed += len(source)
        by_source.append(groups)
    return by_source


def _with_copies_grouped(sources: list[DomainData], target: DomainData) -> list[DomainData]:
    """Make the copies of a sample one subject, so that no fold tests on what it has trained on.

    Rows of a few categories are equal by chance instead, and then the target has them too.
    """
    if any(source.raw.groups for source in sources):
        return sources
    hashes = np.concatenate([source.hashes[source.rows] for source in sources])
    labels = np.concatenate([source.y for source in sources])
    distinct, first, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
    n_repeated = np.count_nonzero(np.bincount(copy_of) > 1)
    n_differing = len(np.unique(copy_of[labels != labels[first][copy_of]]))
    if (
        not LEAST_DISTINCT <= len(distinct) < len(hashes)
        or n_differing > MOST_BY_CHANCE * n_repeated
        or np.isin(target.hashes[target.rows], distinct).mean() > MOST_BY_CHANCE
    ):
        return sources
    return [replace(s, groups=distinct.searchsorted(s.hashes)) for s in sources]
