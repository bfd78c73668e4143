"""The candidates for vectors that are fitted in one go. Each suits another kind of shift."""

import warnings
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from crma.auto import logistic, trees
from crma.auto.propagation import propagated
from crma.auto.ridge import Ridge, misfit
from crma.data.task import Task
from crma.nn.shallow import Forest, Kernel, Linear

TARGET_ROWS, TREE_ROWS = 5000, 30_000  # the most that adaptation and the trees look at
ROUNDS, ROWS_A_CLASS, MOST_TAUGHT = 3, 100, 40_000  # of self-training
SMOOTHING_ROUNDS, PULL = 20, 0.7  # of smoothing: the neighbours' share in a row's probabilities


class Recipes:
    """A method for each candidate, and the work that they share."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.seed, rng = task, seed, np.random.default_rng(seed)
        self.sizes = [len(source) for source in task.sources]
        self.x = torch.empty(sum(self.sizes), task.target.values.shape[1])
        for source, place in zip(task.sources, self.x.split(self.sizes), strict=True):
            np.take(source.pool.values, source.pool.rows, axis=0, out=place.numpy(), mode="clip")
        self.labels = torch.from_numpy(np.concatenate([s.truth for s in task.sources]))
        self.target = torch.from_numpy(task.target.sample(TARGET_ROWS, rng))
        # A source counts as the root of its size, and the target's own labels as the largest does.
        says = [(max(self.sizes) if s.of_target else len(s)) ** 0.5 for s in task.sources]
        subjects = np.unique(np.concatenate([source.subjects for source in task.sources]))
        self.unit = len(subjects) / sum(says)  # so that repeated rows do not weaken the penalties
        each = zip(self.labels.split(self.sizes), says, strict=True)
        self.weights = torch.cat([self._weights(labels, say) for labels, say in each])

    def _weights(self, labels: Tensor, say: float) -> Tensor:
        """Within a domain, a class counts as the root of its size too."""
        weights = (labels.bincount()[labels] + 2.0).rsqrt()
        return weights * (self.unit * say / weights.sum())

    def shares(self) -> Tensor:
        """The class shares that the weights amount to."""
        totals = self.labels.bincount(self.weights, self.task.classes) + 1
        return totals / totals.sum()

    @cached_property
    def linear(self) -> Linear:
        return logistic.fit(self.x, self.labels, self.weights, self.task.classes, self.seed)

    @cached_property
    def trees(self) -> Forest:
        rows = np.random.default_rng(self.seed).permutation(len(self.x))[:TREE_ROWS]
        with warnings.catch_warnings(action="ignore"):  # of many classes
            return trees.grow(
                self.x.numpy()[rows], self.labels.numpy()[rows], self.task.classes, self.seed
            )

    @cached_property
    def kernel(self) -> Kernel:
        return self._sources.solved()

    @cached_property
    def self_trained(self) -> Kernel:
        """For gradual shifts. Each round adds more of the surest target rows of every class."""
        target = self._many()
        model, lifted = self.kernel, torch.cat([*map(self.kernel.lift, target.split(TARGET_ROWS))])
        for done in range(ROUNDS):
            sure, labels = _surest(model.classify(lifted), (done + 1) / 3.5)
            model = self._taught(target[sure], labels)
        return model

    @cached_property
    def self_trained_linear(self) -> Linear:
        """For many classes with many rows each, where least squares falls behind."""
        target = self._many()
        sure, labels = _surest(self.linear(target), ROUNDS / 3.5)
        weights = torch.cat([self.weights, self._weights(labels, len(labels) ** 0.5)])
        labels = torch.cat([self.labels, labels])
        return logistic.fit(self.x, labels, weights, self.task.classes, self.seed, target[sure])

    def _many(self) -> Tensor:
        most = min(max(ROWS_A_CLASS * self.task.classes, TARGET_ROWS), MOST_TAUGHT)
        return torch.from_numpy(self.task.target.sample(most, np.random.default_rng(self.seed)))

    @cached_property
    def smoothed(self) -> Kernel:
        """For targets that lie in clusters: labels spread among neighbours, and are then learnt."""
        p = propagated(self.target, self.kernel(self.target), PULL, SMOOTHING_ROUNDS)
        return self._taught(self.target, p.argmax(1))

    @cached_property
    def centred(self) -> Kernel:
        """For sites that each add an offset and a gain. It does harm where class shares differ."""
        ridge, parts = (
            self._empty,
            (t.split(self.sizes) for t in (self.x, self.labels, self.weights)),
        )
        for x, labels, weights in zip(*parts, strict=True):
            ridge = ridge.plus(x, labels, weights, x.mean(0), _spread(x))
        model = ridge.solved()
        model.centre, model.scale = self.target.mean(0), _spread(self.target)
        return model

    def case_for_centring(self) -> float:
        """In log odds. Centring moves an offset target towards the classes, a skewed one away."""
        plain, centred = (misfit(model, self.target) for model in (self.kernel, self.centred))
        ratio = centred / (plain + 1e-9)
        return 12 * max(0.85 - ratio, 0) - 5 * min(max(ratio - 1.1, 0), 1)

    @cached_property
    def _empty(self) -> Ridge:
        return Ridge.empty(self.x.shape[1], self.task.classes, self.seed)

    @cached_property
    def _sources(self) -> Ridge:
        return self._empty.plus(self.x, self.labels, self.weights)

    def _taught(self, rows: Tensor, labels: Tensor) -> Kernel:
        return self._sources.plus(rows, labels, self._weights(labels, len(rows) ** 0.5)).solved()


def _surest(p: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """That share of each label's rows, and their labels."""
    confidence, labels = p.max(1)
    order = confidence.argsort(descending=True, stable=True)
    by_class = (order[labels[order] == label] for label in labels.unique())
    sure = torch.cat([rows[: int(np.ceil(share * len(rows)))] for rows in by_class])
    return sure, labels[sure]


def _spread(x: Tensor) -> Tensor:
    """Each column's, drawn towards the 1 of all sources, so that a near constant stays small."""
    return ((x.var(0, correction=0) + 0.3) / 1.3).sqrt()
