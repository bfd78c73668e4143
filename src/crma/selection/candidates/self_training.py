"""The candidates that learn from their own pseudo labels of the target."""

import torch
from torch import Tensor

from crma.data.domain import rank_in_class
from crma.nn.shallow import Kernel, Linear
from crma.selection.candidates import logistic
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import TARGET_ROWS, PooledData
from crma.selection.candidates.ridge import RidgeStatistics
from crma.selection.propagation import propagated

# The share of each label's rows that each round learns. The least sure seventh is never trusted.
SHARES = [step / 3.5 for step in (1, 2, 3)]
ROWS_A_CLASS, MOST_ROWS = 100, 40_000  # of the target, where there are many classes
NEIGHBOURS_SHARE, PROPAGATION_ROUNDS = 0.7, 20  # After so many rounds, the labels have settled.


class SelfTrainedKernel(Candidate):
    """For gradual shifts. Each round adds more of the surest target rows of every class."""

    description = "a kernel regression that learns its surest target labels"
    uses_target = is_thread_safe = True

    def fit(self, data: PooledData) -> Kernel:
        return self_trained(data, data.ridge, many_target_rows(data))


class SelfTrainedLinear(Candidate):
    """For many classes with many rows each, where least squares falls behind."""

    description = "a logistic regression that learns its surest target labels"
    uses_target = is_thread_safe = True

    def applies(self, data: PooledData) -> bool:
        return data.is_large

    def fit(self, data: PooledData) -> Linear:
        target = many_target_rows(data)
        rows, labels = surest(data.linear(target), SHARES[-1])
        model = logistic.fit(
            data.x,
            torch.cat([data.y, labels]),
            torch.cat([data.sample_weight, data.weights_of(labels)]),
            n_classes=data.n_classes,
            seed=data.seed,
            more_x=target[rows],
        )
        return data.with_class_prior(model)


class LabelPropagation(Candidate):
    """For targets that lie in clusters. Labels spread among neighbours, and are then learnt."""

    description = "a kernel regression that learns the labels of the target's neighbourhoods"
    uses_target = is_thread_safe = True

    def fit(self, data: PooledData) -> Kernel:
        first = data.ridge.solution(data.target)
        labels = propagated(data.target, first, NEIGHBOURS_SHARE, PROPAGATION_ROUNDS).argmax(1)
        return data.with_class_prior(
            data.ridge.plus(data.target, labels, data.weights_of(labels)).solve()
        )


def many_target_rows(data: PooledData) -> Tensor:
    return data.target_rows(min(max(ROWS_A_CLASS * data.n_classes, TARGET_ROWS), MOST_ROWS))


def self_trained(data: PooledData, sources: RidgeStatistics, target: Tensor) -> Kernel:
    model = sources.solution
    features = torch.cat([*map(model.features, target.split(TARGET_ROWS))])
    for share in SHARES:
        rows, labels = surest(model.classify(features), share)
        model = sources.plus(target[rows], labels, data.weights_of(labels)).solve()
    return data.with_class_prior(model)


def surest(probabilities: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Return the most confident `share` of each label's rows, and their labels."""
    confidence, labels = probabilities.max(1)
    order = confidence.argsort(descending=True, stable=True)
    wanted = (share * labels.bincount().double()).ceil()[labels[order]]
    rows = order[torch.from_numpy(rank_in_class(labels[order].numpy())) < wanted]
    return rows, labels[rows]
