"""scikit-learn's extremely randomised trees, as tensors that need no pickle."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.tree import ExtraTreeClassifier

from crma.nn.shallow import Forest
from crma.selection.candidates.pooled import PooledData

MOST_ROWS = 30_000  # The number of leaves is bounded anyway.
TREES_IN_A_FOLD = 16  # These score nearly as the whole forest does.
TREES, DEEPEST, MOST_LEAVES = 100, 40, 4000  # The bounds keep a saved forest to a few megabytes.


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

    def grow_one(tree_seed: int) -> Tree:
        tree = ExtraTreeClassifier(
            max_depth=DEEPEST, min_samples_split=least, random_state=tree_seed
        )
        return _cut_down(tree.fit(x, labels, check_input=False))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return _joined([*pool.map(grow_one, seeds)], n_classes)


class Tree(NamedTuple):
    columns: NDArray[Any]
    thresholds: NDArray[Any]
    branches: NDArray[Any]
    votes: NDArray[Any]
    shares: NDArray[Any]
    depth: int


def _cut_down(fitted: ExtraTreeClassifier) -> Tree:
    tree = fitted.tree_
    children = np.stack([tree.children_left, tree.children_right], axis=1)
    branches = np.where(children < 0, np.arange(tree.node_count)[:, None], children).ravel()
    votes, shares = fitted.classes_[tree.value[:, 0].argmax(1)], tree.value[:, 0].max(1)
    return Tree(tree.feature.copy(), tree.threshold.copy(), branches, votes, shares, tree.max_depth)


def _joined(trees: list[Tree], n_classes: int) -> Forest:
    roots = np.cumsum([0, *(len(tree.votes) for tree in trees)], dtype=np.int32)[:-1]
    columns, thresholds, _, votes, shares, depths = zip(*trees, strict=True)
    branches = [root + tree.branches for root, tree in zip(roots, trees, strict=True)]
    return Forest(
        roots=roots,
        columns=np.concatenate(columns).clip(0).astype(np.int32),
        thresholds=np.concatenate(thresholds),
        branches=np.concatenate(branches).astype(np.int32),
        votes=np.concatenate(votes).astype(np.int16),
        margins=(n_classes * np.concatenate(shares) - 1) / (n_classes - 1),
        depth=max(depths),
        classes=n_classes,
    )
