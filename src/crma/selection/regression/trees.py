"""Forests and gradient boosting, of scikit-learn's randomised regression trees."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import ExtraTreeRegressor

from crma.nn.regressors import RegressionTrees
from crma.selection.candidates import boosting
from crma.selection.candidates.pooled import N_COMPONENTS
from crma.selection.candidates.trees import DEEPEST, MOST_COLUMNS, MOST_ROWS, Splits, joined
from crma.selection.regression.base import RegressionCandidate, RegressionData

TREES, TREES_IN_A_FOLD, MOST_LEAVES, LEAST_IN_A_LEAF = 50, 12, 2000, 3
ROWS_A_ROUND, LEAST_ROUNDS, MOST_ROUNDS, ROUNDS_IN_A_FOLD = 40, 80, 250, 50
LEAST_RATE, TOTAL_RATE = 0.1, 12  # The second is shared among the rounds.
ROWS_A_TREE = 5000  # A random part of more is quicker, and as good.
LARGEST_ERROR = 1  # standard deviation that a row counts as, so that outliers do not rule


class Forest(RegressionCandidate):
    description = "a forest of randomised trees"
    widest = N_COMPONENTS

    def fit(self, data: RegressionData) -> RegressionTrees:
        x, y, rng = _rows(data)
        n_trees = TREES_IN_A_FOLD if data.is_fold else TREES
        limits = {
            "max_depth": DEEPEST,
            "min_samples_split": max(2, len(x) // MOST_LEAVES),
            "min_samples_leaf": LEAST_IN_A_LEAF,
            "max_features": min(max(data.width // 2, 1), MOST_COLUMNS),
        }
        trees = [_grown(x, y, rng, limits) for _ in range(n_trees)]
        return RegressionTrees(
            **joined([*map(Splits.of, trees)]),
            steps=np.concatenate([tree.value.ravel() for tree in trees]) / n_trees,
            weight=np.zeros(data.width),
            bias=0.0,
        )


class BoostedTrees(RegressionCandidate):
    description = "gradient-boosted trees"
    widest = N_COMPONENTS
    starts_linear: ClassVar[bool] = False

    def fit(self, data: RegressionData) -> RegressionTrees:
        x, y, rng = _rows(data)
        start: dict[str, Any] = {"weight": np.zeros(data.width), "bias": y.mean()}
        start = data.ridge if self.starts_linear else start
        residuals = y - x @ np.asarray(start["weight"]) - float(start["bias"])
        rounds = min(max(len(x) // ROWS_A_ROUND, LEAST_ROUNDS), MOST_ROUNDS)
        rounds = ROUNDS_IN_A_FOLD if data.is_fold else rounds
        rate, splits, steps = max(TOTAL_RATE / rounds, LEAST_RATE), [], []
        limits = {
            "max_depth": boosting.DEEPEST,
            "max_leaf_nodes": boosting.LEAVES,
            "min_samples_leaf": boosting.LEAST_IN_A_LEAF,
            "max_features": min(data.width, MOST_COLUMNS),
        }
        for _ in range(rounds):
            gradient = residuals.clip(-LARGEST_ERROR, LARGEST_ERROR)
            tree = _grown(x, gradient, rng, limits, rng.random(len(x)) < ROWS_A_TREE / len(x))
            sizes = tree.n_node_samples
            steps.append(rate * tree.value.ravel() * sizes / (sizes + boosting.PENALTY))
            splits.append(Splits.of(tree))
            residuals -= steps[-1][tree.apply(x)]
        return RegressionTrees(**joined(splits), steps=np.concatenate(steps), **start)


class BoostedRidge(BoostedTrees):
    """Unlike trees alone, it goes on rising beyond the sources' range."""

    description = "a ridge regression corrected by gradient-boosted trees"
    starts_linear = True


def _rows(data: RegressionData) -> tuple[NDArray[Any], NDArray[Any], np.random.Generator]:
    rng = np.random.default_rng(data.seed)
    rows = rng.permutation(len(data.x))[:MOST_ROWS]
    return np.asfortranarray(data.x.numpy()[rows]), data.y.double().numpy()[rows], rng


def _grown(
    x: NDArray[Any], y: NDArray[Any], rng: np.random.Generator, limits: Any, drawn: Any = None
) -> Any:
    seed = rng.integers(np.iinfo(np.int32).max)
    return ExtraTreeRegressor(random_state=seed, **limits).fit(x, y, drawn, check_input=False).tree_
