"""Correcting a regression by the errors that it makes on the target's labelled samples.

The correction is a Gaussian process on those errors: an offset, a change of slope and, for
vectors, a smooth function. A few labels move the first, and many move all three.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from crma.diagnostics.intervals import LEAST_NOISE, HeldOut
from crma.nn.regressors import Ridge

# Prior standard deviations: of the offset, in those of the outcome; of the change of slope; and of
# the smooth function, in those of the noise. With enough labels, leaving one out picks the last.
LEAST_OFFSET, UNKNOWN_OFFSET, MOST_SLOPE = 0.02, 0.3, 0.25
MOST_USUAL_FUNCTION, FUNCTIONS = 0.7, (0.01, 0.3, 0.7, 1.5, 3, 6, 12)
BY_CHANCE = 2  # times the variance of the labels' mean error
LEAST_TO_CHOOSE, FOLDS_WORTH, OUTLYING = 30, 5, 5  # labels, labels, and robust standard deviations
MOST_LABELS = 10_000


class SiteCorrection(NamedTuple):
    offset: Tensor
    slope: Tensor
    function: Ridge | None
    held_out: list[HeldOut]  # the folds, with errors of the size that is left in the target
    n_outliers: int  # labels that were not used


def fit(
    outputs: Tensor, x: Tensor, y: Tensor, folds: Sequence[HeldOut], kernel: Ridge | None
) -> SiteCorrection:
    """`outputs` are the uncorrected model's on the labelled rows, whose outcomes are `y`."""
    predicted, residuals = outputs[:, 0].double(), (y - outputs[:, 0]).double()
    usual = max(
        float(np.mean([_size(f.residuals - f.residuals.mean()) for f in folds] or 1)), LEAST_NOISE
    )
    # The target is expected to differ as the sources did, unless its labels clearly show more.
    offsets = [float(fold.residuals.mean()) for fold in folds if fold.whole_source]
    offset = max(float(np.mean(np.square(offsets or UNKNOWN_OFFSET))) ** 0.5, LEAST_OFFSET)
    is_kept = _is_plausible(residuals, usual, offset)
    x, outputs, predicted, residuals = (
        each[is_kept] for each in (x, outputs, predicted, residuals)
    )
    n_labels, n_outliers = len(residuals), int((~is_kept).sum())
    if not n_labels:
        return SiteCorrection(torch.zeros(()), torch.ones(()), None, [*folds], n_outliers)
    noise = _pooled(usual, residuals - residuals.mean())
    evident = float(residuals.mean()) ** 2 - BY_CHANCE * noise**2 / n_labels
    offset = max(offset**2, evident) ** 0.5
    # An offset beyond the outcome's whole spread suggests another scale, too.
    slope = min(offset, MOST_SLOPE * max(offset, 1))
    usual_function = min(offset / noise, MOST_USUAL_FUNCTION)
    features = [torch.ones(n_labels, 1), (predicted - predicted.mean())[:, None]]
    if kernel:
        rows = kernel.features(x).double()
        features.append(rows - rows.mean(0))
    design = torch.cat(features, dim=1)

    def solved(function: float) -> tuple[Tensor, Tensor]:
        """Return the coefficients, and each row's error if it is left out."""
        priors = torch.tensor([offset / noise, slope / noise, *[function] * (design.shape[1] - 2)])
        scaled = design * priors
        gram = scaled.T @ scaled + torch.eye(len(priors))
        solver = torch.linalg.solve(gram, scaled.T)
        weights, leverage = solver @ residuals, (scaled * solver.T).sum(1)
        return priors * weights, (residuals - scaled @ weights) / (1 - leverage).clamp_min(1e-9)

    tried = FUNCTIONS if kernel and n_labels >= LEAST_TO_CHOOSE else (usual_function,)
    weights, left_out = min(map(solved, tried), key=lambda each: float(each[1].abs().mean()))
    if kernel:
        bias = -(rows.mean(0) @ weights[2:])
        kernel = Ridge(**kernel.state_dict() | {"weight": weights[2:], "bias": bias})
    # With one or two labels, leaving one out mostly measures the offset itself.
    left = _pooled(usual * (1 + 1 / n_labels) ** 0.5, left_out if n_labels > 2 else left_out[:0])
    return SiteCorrection(
        offset=(weights[0] - weights[1] * predicted.mean()).float(),
        slope=(1 + weights[1]).float(),
        function=kernel,
        held_out=[_rescaled(fold, left / usual, outputs[:, 1].mean()) for fold in folds],
        n_outliers=n_outliers,
    )


def _is_plausible(residuals: Tensor, noise: float, offset: float) -> Tensor:
    """One mistyped label must not move every prediction. A large offset needs two that agree."""
    if len(residuals) > 2:
        gaps = (residuals - residuals.quantile(0.5)).abs()
        return gaps <= OUTLYING * max(noise, 1.5 * float(gaps.median()))
    agree = len(residuals) == 2 and abs(residuals[0] - residuals[1]) < OUTLYING * noise
    return (residuals.abs() < OUTLYING * np.hypot(noise, max(offset, UNKNOWN_OFFSET))) | agree


def _size(errors: Tensor) -> float:
    """Return the standard deviation, as judged by the mean size, which an outlier moves less."""
    return float(errors.abs().mean()) * (np.pi / 2) ** 0.5


def _pooled(usual: float, errors: Tensor) -> float:
    total = FOLDS_WORTH * usual + (len(errors) and len(errors) * _size(errors))
    return total / (FOLDS_WORTH + len(errors))


def _rescaled(fold: HeldOut, factor: float, disagreement: Tensor) -> HeldOut:
    """Return the fold with no offset, its errors times `factor`, and this mean `disagreement`."""
    errors = factor * (fold.residuals - fold.residuals.mean())
    spread = fold.outputs[:, 1] * (disagreement / fold.outputs[:, 1].mean())
    return replace(fold, outputs=torch.stack([fold.y - errors, spread], dim=1))
