"""scikit-learn's extremely randomised trees, as tensors that need no pickle."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.tree import ExtraTreeClassifier

from crma.nn.shallow import Forest
from crma.selection.candidates.pooled import PooledData

MOST_ROWS = 30_000  # The number of leaves is bounded anyway.
TREES_IN_A_FOLD = 16  # These score nearly as the whole forest does.
TREES, DEEPEST, MOST_LEAVES = 100, 40, 4000  # The bounds keep a saved forest to a few megabytes.
# A split tries half the columns, since the usual square root misses rules that rest on a few.
MOST_COLUMNS, LEAST_IN_A_LEAF = 32, 2


def fit(data: PooledData) -> Forest:
    rows = np.random.default_rng(data.seed).permutation(len(data.x))[:MOST_ROWS]
    n_trees = TREES_IN_A_FOLD if data.is_fold else TREES
    with warnings.catch_warnings(action="ignore"):  # of many classes
        return grow(data.x.numpy()[rows], data.y.numpy()[rows], data.n_classes, data.seed, n_trees)


def grow(
    x: NDArray[Any], labels: NDArray[np.int64], n_classes: int, seed: int, n_trees: int = TREES
) -> Forest:
    """A tree holds every class's share at every node, so each is cut down once it is grown."""
    least = max(2, len(x) // MOST_LEAVES)
    # The seeds that `ExtraTreesClassifier` would give them.
    seeds = np.random.RandomState(seed).randint(np.iinfo(np.int32).max, size=n_trees)
    x = np.asfortranarray(x, np.float32)

    def grow_one(tree_seed: int) -> tuple[Splits, NDArray[Any], NDArray[Any]]:
        fitted = ExtraTreeClassifier(
            max_depth=DEEPEST,
            min_samples_split=least,
            min_samples_leaf=LEAST_IN_A_LEAF,
            max_features=int(max(x.shape[1] ** 0.5, min(x.shape[1] / 2, MOST_COLUMNS))),
            random_state=tree_seed,
        ).fit(x, labels, check_input=False)
        shares = fitted.tree_.value[:, 0]
        return Splits.of(fitted.tree_), fitted.classes_[shares.argmax(1)], shares.max(1)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        splits, votes, shares = zip(*pool.map(grow_one, seeds), strict=True)
    return Forest(
        **joined(splits),
        votes=np.concatenate(votes).astype(np.int16),
        margins=(n_classes * np.concatenate(shares) - 1) / (n_classes - 1),
        classes=n_classes,
    )


class Splits(NamedTuple):
    """One tree, without what its leaves hold."""

    columns: NDArray[Any]
    thresholds: NDArray[Any]
    branches: NDArray[Any]
    depth: int

    @classmethod
    def of(cls, tree: Any) -> Self:
        children = np.stack([tree.children_left, tree.children_right], axis=1)
        branches = np.where(children < 0, np.arange(tree.node_count)[:, None], children).ravel()
        return cls(tree.feature.clip(0), tree.threshold.copy(), branches, tree.max_depth)


def joined(trees: Sequence[Splits]) -> dict[str, Any]:
    """Return the tensors of `Trees`."""
    roots = np.cumsum([0, *(len(tree.columns) for tree in trees)], dtype=np.int32)[:-1]
    columns, thresholds, _, depths = zip(*trees, strict=True)
    branches = [root + tree.branches for root, tree in zip(roots, trees, strict=True)]
    return {
        "roots": roots,
        "columns": np.concatenate(columns).astype(np.int32),
        "thresholds": np.concatenate(thresholds),
        "branches": np.concatenate(branches).astype(np.int32),
        "depth": max(depths),
    }
