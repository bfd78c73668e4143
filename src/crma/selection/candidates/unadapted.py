"""The candidates that learn from the sources alone."""

import warnings

import numpy as np

from crma.nn.shallow import Forest, Kernel, Linear
from crma.selection.candidates import trees
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData

TREE_ROWS = 30_000  # The most that trees grow on. Their number of leaves is bounded anyway.


class LogisticRegression(Candidate):
    description = "a logistic regression"

    def fit(self, data: PooledData) -> Linear:
        return data.linear


class KernelRidge(Candidate):
    description = "a kernel regression"
    is_reference = True

    def fit(self, data: PooledData) -> Kernel:
        return data.kernel


class ExtraTrees(Candidate):
    description = "a forest of randomised trees"
    is_slow = True

    def fit(self, data: PooledData) -> Forest:
        rows = np.random.default_rng(data.seed).permutation(len(data.x))[:TREE_ROWS]
        with warnings.catch_warnings(action="ignore"):  # of many classes
            return trees.grow(data.x.numpy()[rows], data.y.numpy()[rows], data.n_classes, data.seed)
