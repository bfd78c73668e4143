"""From the candidates' results in the folds to their temperatures and weights in the ensemble."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from torch import Tensor

from crma.methods.ensemble import SMOOTHING
from crma.nn.temperature import temperature_scaled
from crma.selection.folds import Fold, weighted_mean
from crma.tasks.metrics import Metric

LEAST_WEIGHT = 0.04  # Below this, a candidate is not worth fitting.
LEAST_NOISE, TYPICAL_VARIANCE = 0.02, 0.2  # of a score, and of one subject's being right
# By the mean score alone, a lucky lead for the trees cost 18 points on a batch of gas sensors.
SCATTER_PENALTY = 0.7
SHARPNESSES = (1, 2, 4, 8)  # of the weights, from a broad ensemble to nearly one candidate
LOG_TEMPERATURE_BOUNDS, TOLERANCE = (-1.5, 2), 0.05


def noise(folds: Sequence[Fold]) -> float:
    """Return the lead in cross-validation that may well be luck."""
    n_subjects = sum(len(np.unique(fold.held_out.subjects)) for fold in folds)
    has_no_shift = not any(fold.whole_source for fold in folds)  # and so tells half as much
    return max(LEAST_NOISE, (TYPICAL_VARIANCE / n_subjects) ** 0.5) * (1 + has_no_shift)


def inverse_temperature(outputs: Sequence[Tensor], folds: list[Fold], metric: Metric) -> float:
    """Return the inverse temperature that minimises the Brier score on the held-out folds."""

    def brier(logarithm: float) -> float:
        by_fold = []
        for output, fold in zip(outputs, folds, strict=True):
            scaled, y = temperature_scaled(output, np.exp(logarithm), SMOOTHING), fold.held_out.y
            errors = scaled.square().sum(1) - 2 * scaled[torch.arange(len(y)), y]
            by_fold.append(np.average(errors, weights=metric.sample_weight(y)))
        return weighted_mean(by_fold, folds)

    best = minimize_scalar(brier, bounds=LOG_TEMPERATURE_BOUNDS, options={"xatol": TOLERANCE})
    return float(np.exp(best.x))


def weightings(
    scores: NDArray[np.float64], prior_log_odds: Sequence[float], folds: list[Fold]
) -> NDArray[np.float64]:
    """Return a row of weights for each sharpness, from `scores` [candidates, folds].

    A lead counts for less the more it varies, since the target is one more domain and not the
    mean of those that were held out.
    """
    gaps = scores - scores[np.argmax([weighted_mean(row, folds) for row in scores])]
    behind = np.array([weighted_mean(row, folds) for row in gaps])
    behind /= np.hypot(noise(folds), SCATTER_PENALTY * gaps.std(1, ddof=len(folds) > 1))
    weights = softmax(np.outer(SHARPNESSES, behind + prior_log_odds), axis=1)
    weights[weights < np.minimum(LEAST_WEIGHT, weights.max(1, keepdims=True))] = 0
    return weights / weights.sum(1, keepdims=True)
