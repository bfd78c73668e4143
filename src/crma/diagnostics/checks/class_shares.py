"""The sources at the target's class shares, so that label shift does not pass for a fault."""

import numpy as np
from numpy.typing import NDArray

from crma.diagnostics.checks.variables import Table, ranks, varies
from crma.diagnostics.mixture import nearest_mixture

RANK_NOISE = 0.005  # is added to each variance within the classes. A rank's whole variance is 1/12.
PULL = 0.2  # towards the sources' shares
UNEXPLAINED = 0.4  # If shares leave more of the target's offset than this, it is not label shift.
# The estimate is rough, so the target gets the benefit of the doubt.
OVERSHOOT, LEAST_WEIGHT = 1.15, 1e-3


def weights_like_target(table: Table, without: int) -> NDArray[np.float64]:
    """Return a weight for each row of `table.pooled`, as all variables but one suggest it.

    The target's shares are those whose mixture of the classes' means is nearest to its own mean.
    Variables that hardly vary in the target have no say, or several leaks would excuse each other.
    """
    dormant = np.flatnonzero(~varies(table.target))
    columns = np.setdiff1d(table.correlation_columns(), [without, *dormant])
    ordered = np.sort(table.pooled[:, columns], axis=0)
    x, target = (ranks(m[:, columns], ordered) for m in (table.pooled, table.target))
    _, labels, counts = np.unique(table.pooled_labels, return_inverse=True, return_counts=True)
    prior, identity = counts / counts.sum(), np.eye(len(counts))
    means = np.stack([x[labels == label].mean(0) for label in range(len(counts))])
    residuals = x - means[labels]
    root = np.linalg.cholesky(residuals.T @ residuals / len(x) + RANK_NOISE * np.eye(len(columns)))
    means, mean = np.linalg.solve(root, means.T), np.linalg.solve(root, target.mean(0))
    shares = nearest_mixture(np.vstack([means, PULL * identity]), np.hstack([mean, PULL * prior]))
    after, before = (np.linalg.norm(means @ each - mean) for each in (shares, prior))
    weights = (1 + OVERSHOOT * (shares / prior - 1)).clip(LEAST_WEIGHT)
    return weights[labels] if after < UNEXPLAINED * before else np.ones(len(labels))
