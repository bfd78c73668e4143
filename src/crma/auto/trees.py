"""scikit-learn's extremely randomised trees, as tensors that need no pickle."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesClassifier

from crma.nn.shallow import Forest

TREES, DEEPEST, MOST_LEAVES = 100, 40, 4000


def grow(x: NDArray[Any], labels: NDArray[np.int64], classes: int, seed: int) -> Forest:
    fitted = ExtraTreesClassifier(
        TREES,
        max_depth=DEEPEST,
        min_samples_split=max(2, len(x) // MOST_LEAVES),
        n_jobs=torch.get_num_threads(),
        random_state=seed,
    )
    return as_tensors(fitted.fit(x, labels), classes)


def as_tensors(fitted: ExtraTreesClassifier, classes: int) -> Forest:
    trees = [each.tree_ for each in fitted.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees)], dtype=np.int32)[:-1]
    branches, votes, shares = [], [], []
    for root, tree in zip(roots, trees, strict=True):
        children = np.stack([tree.children_left, tree.children_right], axis=1)
        itself = np.arange(tree.node_count)[:, None]
        branches.append(root + np.where(children < 0, itself, children).ravel())
        votes.append(fitted.classes_[tree.value[:, 0].argmax(1)])
        shares.append(tree.value[:, 0].max(1))
    return Forest(
        roots=roots,
        columns=np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
        thresholds=np.concatenate([tree.threshold for tree in trees]),
        branches=np.concatenate(branches).astype(np.int32),
        votes=np.concatenate(votes).astype(np.int16),
        margins=(classes * np.concatenate(shares) - 1) / (classes - 1),
        depth=max(tree.max_depth for tree in trees),
        classes=classes,
    )
