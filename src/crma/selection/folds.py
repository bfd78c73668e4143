"""Leave-one-source-out folds: tasks like the real one, but with known answers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crma import ranks
from crma.data.adaptation import AdaptationData
from crma.data.domain import DomainData, Indices
from crma.diagnostics import distances
from crma.diagnostics.distances import Sketch
from crma.diagnostics.estimate import FoldScore
from crma.tasks.metrics import Metric
from crma.tasks.regression import Regression

LEAST_HELD_OUT, LEAST_IN_A_SPLIT = 10, 3  # rows to score, of a source and of a random split
AMPLE = 100  # rows. A source with fewer is held out only for want of others.
RANDOM_SPLITS, RANDOM_SPLIT = 3, "a third of the sources"
HALF_WEIGHT_ROWS, TARGET_WEIGHT = 50, 4  # Few rows tell little, and the target's own tell most.


@dataclass(frozen=True)
class Fold:
    data: AdaptationData  # Its target is some held-out rows, no more than the real target has.
    held_out: DomainData
    whole_source: bool  # as against a random split

    @property
    def weight(self) -> float:
        by_size = len(self.held_out) / (len(self.held_out) + HALF_WEIGHT_ROWS)
        return by_size * (TARGET_WEIGHT if self.held_out.from_target else 1)

    def scored(
        self, score: float, signal: float, sketch: Sketch, agreement: float = 1
    ) -> FoldScore:
        name, distance = self.held_out.name, self.distance(sketch)
        return FoldScore(name, self.whole_source, self.weight, score, signal, distance, agreement)

    def distance(self, sketch: Sketch) -> float:
        return distances.to_sources(replace(self.data, target=self.held_out), sketch)


def weighted_mean(scores: Any, folds: list[Fold]) -> float:
    return float(np.average(scores, weights=[fold.weight for fold in folds]))


def make_folds(
    data: AdaptationData,
    rng: np.random.Generator,
    *,
    sketch: Sketch,
    metric: Metric,
    n_folds: tuple[int, int],
    train_rows: int,
    test_rows: int,
) -> list[Fold]:
    """`n_folds` is the least and the most. A fold has at most so many rows to train and test on.

    The sources that are nearest to the target are held out first. Where they are too few, random
    splits make up the number.
    """
    folds: list[Fold] = []

    def add(held_out: DomainData, others: list[DomainData], *, whole_source: bool) -> None:
        others = [source for source in others if len(source)]
        if not others:
            return
        others = [source.subsample(train_rows // len(others), rng) for source in others]
        is_learnt = replace(data, sources=others).class_counts().sum(0) > 0
        is_learnt |= isinstance(data.task, Regression)  # A new range is a fair test of a regressor.
        held_out = held_out.subset(held_out.rows[is_learnt[held_out.y]])
        least = LEAST_HELD_OUT if whole_source else LEAST_IN_A_SPLIT
        if is_learnt.sum() < 2 or len(held_out) < least:
            return
        held_out = held_out.subset(rng.permutation(held_out.rows)[:test_rows])
        # With one class to score, a mean over classes would reward ignoring all the others.
        if metric.is_mean_over_samples or len(np.unique(held_out.y)) > 1:
            unlabelled = DomainData(held_out.values, held_out.rows[: len(data.target)])
            folds.append(
                Fold(AdaptationData(others, unlabelled, data.task), held_out, whole_source)
            )

    for source in _nearest_first(data, sketch):
        if len(folds) < max(n_folds):
            others = [other for other in data.sources if other is not source]
            add(*_with_subjects_apart(source, others, rng), whole_source=True)
    subjects = rng.permutation(np.unique(np.concatenate([s.subjects for s in data.sources])))
    for split in range(min(min(n_folds) - len(folds), RANDOM_SPLITS)):
        chosen = subjects[split::RANDOM_SPLITS]
        parts = [_of_subjects(source, chosen).subsample(test_rows, rng) for source in data.sources]
        add(
            _joined(parts), [_without_subjects(s, chosen) for s in data.sources], whole_source=False
        )
    return folds


def _nearest_first(data: AdaptationData, sketch: Sketch) -> list[DomainData]:
    by_source = [distances.to_sources(replace(data, sources=[s]), sketch) for s in data.sources]
    distance = dict(zip(data.sources, ranks.broadcast(by_source), strict=True))
    return sorted(data.sources, key=lambda s: (not s.from_target, len(s) < AMPLE, distance[s]))


def _of_subjects(source: DomainData, subjects: Indices) -> DomainData:
    return source.subset(source.rows[np.isin(source.subjects, subjects)])


def _without_subjects(source: DomainData, subjects: Indices) -> DomainData:
    return source.subset(source.rows[~np.isin(source.subjects, subjects)])


def _with_subjects_apart(
    held_out: DomainData, others: list[DomainData], rng: np.random.Generator
) -> tuple[DomainData, list[DomainData]]:
    """Subjects that are on both sides are shared out between them."""
    elsewhere = np.concatenate([[], *(source.subjects for source in others)])
    shared = rng.permutation(np.intersect1d(held_out.subjects, elsewhere))
    others = [_without_subjects(source, shared[1::2]) for source in others]
    return _without_subjects(held_out, shared[::2]), others


def _joined(parts: list[DomainData]) -> DomainData:
    values = np.concatenate([part.x for part in parts])
    labels = np.concatenate([part.y for part in parts])
    groups = np.concatenate([part.subjects for part in parts])
    outcomes = np.concatenate([p.outcomes[p.rows[: len(p.outcomes)]] for p in parts])
    return DomainData(
        values, np.arange(len(values)), labels, groups, RANDOM_SPLIT, outcomes=outcomes
    )
