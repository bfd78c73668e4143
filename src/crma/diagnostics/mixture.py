"""Least squares with weights that are shares."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import nnls

SUM_WEIGHT = 100  # of the further equation that makes the shares add up to 1


def nearest_mixture(parts: NDArray[np.float64], goal: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the shares of the columns of `parts` whose mixture is nearest to `goal`."""
    equations = np.vstack([parts, np.full(parts.shape[1], SUM_WEIGHT)])
    shares, _ = nnls(equations, np.append(goal, SUM_WEIGHT))
    return np.asarray(shares)


def stacking_weights(gram: NDArray[np.float64], penalty: ArrayLike) -> NDArray[np.float64]:
    """Return the shares of the mixture with the least squared error, from the errors' products."""
    penalised = gram + np.add(penalty, 1e-4) * np.eye(len(gram))
    return nearest_mixture(np.linalg.cholesky(penalised).T, np.zeros(len(gram)))
