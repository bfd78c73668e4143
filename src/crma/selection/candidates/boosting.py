"""Gradient boosting of randomised trees, each of which serves all the classes at once."""

import numpy as np
from scipy.special import softmax
from sklearn.tree import ExtraTreeRegressor

from crma.nn.shallow import Boosted
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import N_COMPONENTS, PooledData
from crma.selection.candidates.trees import MOST_COLUMNS, MOST_ROWS, Splits, joined

MOST_CLASSES = 30  # Time and size grow with the classes.
ROUNDS, RATE = 80, 0.2
ROUNDS_IN_A_FOLD, RATE_IN_A_FOLD = 40, 0.3
LEAVES, DEEPEST, LEAST_IN_A_LEAF = 32, 12, 10
PENALTY = 3  # on a leaf's step, which keeps small leaves from overfitting


class BoostedTrees(Candidate):
    description = "gradient-boosted trees"
    is_slow = is_thread_safe = True

    def applies(self, data: PooledData) -> bool:
        n_rows, width = data.x.shape
        can_split = n_rows >= 2 * LEAST_IN_A_LEAF
        return can_split and width <= N_COMPONENTS and data.n_classes <= MOST_CLASSES

    def fit(self, data: PooledData) -> Boosted:
        rng = np.random.default_rng(data.seed)
        rows, n_classes = rng.permutation(len(data.x))[:MOST_ROWS], data.n_classes
        x, truth = data.x.numpy()[rows], np.eye(n_classes)[data.y.numpy()[rows]]
        rounds, rate = (ROUNDS_IN_A_FOLD, RATE_IN_A_FOLD) if data.is_fold else (ROUNDS, RATE)
        # With two classes, one gradient mirrors the other, and both logits make the same step.
        mirrored = int(n_classes == 2)
        bias = np.log(truth.mean(0) + 1e-4)
        logits, splits, steps = np.tile(bias, (len(x), 1)), [], []
        for seed in rng.integers(np.iinfo(np.int32).max, size=rounds):
            p = softmax(logits, axis=1)
            gradient, curvature = truth - p, p * (1 - p)
            tree = (
                ExtraTreeRegressor(
                    max_depth=DEEPEST,
                    max_leaf_nodes=LEAVES,
                    min_samples_leaf=LEAST_IN_A_LEAF,
                    max_features=min(x.shape[1], MOST_COLUMNS),
                    random_state=seed,
                )
                .fit(x, gradient[:, mirrored:], check_input=False)
                .tree_
            )
            leaves = tree.apply(x)
            gradient, curvature = (
                np.stack([np.bincount(leaves, column, tree.node_count) for column in each.T], 1)
                for each in (gradient, curvature)
            )
            steps.append(rate / (1 + mirrored) * gradient / (curvature + PENALTY))  # Newton's
            splits.append(Splits.of(tree))
            logits += steps[-1][leaves]
        return Boosted(**joined(splits), steps=np.concatenate(steps), bias=bias)
