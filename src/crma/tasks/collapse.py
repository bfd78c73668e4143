"""Collapse: a model that gathers its samples into too few classes. Seeing it takes no labels."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from crma.tasks.metrics import Metric

Counts = NDArray[Any]  # [K]: how many samples have each label

EMPTIED = 0.1  # A class is emptied when it keeps less than this much of its share.
MOST_EMPTIED = 0.25  # The share of the samples that emptied classes may have held.
LEAST_VARIETY = 0.6  # The part of the effective number of classes that must remain.
LEAST_EXPECTED = 3  # A class with fewer samples than this is often empty by chance.
NEARLY_ALL = 0.98
# A target may really have few of a class, so against the sources only near-absence counts.
ABSENT, LEAST_EXPECTED_FROM_SOURCES = 0.03, 10

# What the labels were compared with: the sources' true labels, on source samples; an earlier
# model's labels of the target; or, as a suspicion only, the sources' class shares.
ComparedWith = Literal["source labels", "earlier labels", "source shares"]


@dataclass(frozen=True)
class Collapse:
    evidence: ComparedWith
    classes: list[int]  # that were emptied
    held: float  # the share of the samples that they should have
    kept: list[float]  # for each class, the part of its expected share that it has, at most 1
    expected: list[float]  # those shares
    stopped_at: int | None = None  # the step at which training gave up, if it did

    @property
    def is_certain(self) -> bool:
        return self.evidence != "source shares"

    def ceiling(self, metric: Metric) -> float:
        """Return the best score that the labels could have, if the expected shares are true."""
        shares = np.array(self.expected)
        return float(np.average(self.kept, weights=metric.class_weight(shares)))


def between(
    after: Counts,
    before: Counts,
    sources: Counts,
    *,
    evidence: ComparedWith = "earlier labels",
    emptied: float = EMPTIED,
    most: float = MOST_EMPTIED,
) -> Collapse | None:
    """Compare two labellings of one domain, and return the collapse of `after`, if any.

    A target may truly lack classes, but then the model `before` finds few of them too. And a
    class that `before` gave more than its share of the `sources` may well lose that surplus.
    """
    if not before.any():
        return None
    telling = np.minimum(before, _shares(before) * after.sum()) >= LEAST_EXPECTED
    after, before = _shares(after), _shares(before)
    lost = telling & (after < emptied * np.minimum(before, _shares(sources)))
    if before[lost].sum() > most:
        return _collapse(evidence, lost, after, before)
    if _effective_classes(after) < LEAST_VARIETY * _effective_classes(before):
        return _collapse(evidence, after < LEAST_VARIETY * before, after, before)
    return None


def is_one_label(labels: Counts) -> bool:
    return bool(labels.max() >= NEARLY_ALL * labels.sum())


def suspected(labels: Counts, sources: Counts) -> Collapse | None:
    """Return a possible collapse if the labels lack classes that are common in the sources."""
    expected = _shares(sources)
    telling = expected * labels.sum() >= LEAST_EXPECTED_FROM_SOURCES
    labels = _shares(labels)
    lost = telling & (labels < ABSENT * expected)
    if expected[lost].sum() > MOST_EMPTIED:
        return _collapse("source shares", lost, labels, expected)
    return None


def _collapse(evidence: ComparedWith, lost: Counts, after: Counts, before: Counts) -> Collapse:
    kept = np.minimum(after / before.clip(1e-12), 1)
    classes = np.flatnonzero(lost).tolist()
    return Collapse(evidence, classes, float(before[lost].sum()), kept.tolist(), before.tolist())


def _shares(counts: Counts) -> NDArray[np.float64]:
    return np.asarray(counts / counts.sum(), np.float64)


def _effective_classes(shares: NDArray[np.float64]) -> float:
    """Return the exponential of the entropy, which is K for K equal classes."""
    return float(np.prod(shares**-shares))
