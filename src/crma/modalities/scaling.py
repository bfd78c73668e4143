"""A table's cells as numbers on one scale, in operations that ONNX has too."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

FARTHEST = 6  # standard deviations that any value counts as, at most
OFF_GRID = 0.4321  # of a rounding step, so that a rounded figure is no round number either
KNEE = 2  # times the typical distance from the centre


@dataclass(frozen=True)
class Scaling:
    """For each column, asinh((x - centre) / knee), standardised. Empty becomes the mean.

    asinh is a straight line within the knee and a logarithm beyond, so it draws in heavy tails and
    large counts, and leaves a bell curve nearly as it is.
    """

    centre: list[float]
    knee: list[float]
    mean: list[float]
    spread: list[float]

    @classmethod
    def fit(cls, values: NDArray[np.float64]) -> Self:
        values = np.where(np.isfinite(values), values, np.nan)
        with warnings.catch_warnings(action="ignore"):  # of columns that are all empty
            centre = np.nan_to_num(np.nanmedian(values, axis=0))
            distance = np.abs(values - centre)
            # Most of a sparse column is at its centre, so only the rest shows its scale.
            typical = np.nanmedian(np.where(distance > 0, distance, np.nan), axis=0)
            knee = np.nan_to_num(KNEE * typical, nan=1)
            # A median is some sample's own value, which a saved model must not hold.
            step = 10 ** (np.floor(np.log10(knee)) - 1)
            centre, knee = ((np.floor(x / step) + OFF_GRID) * step for x in (centre, knee))
            bent = np.arcsinh((values - centre) / knee)
            mean, spread = np.nan_to_num([np.nanmean(bent, axis=0), np.nanstd(bent, axis=0)])
            spread[np.isnan(typical)] = 0  # and not the rounding error of a constant
        return cls(centre.tolist(), knee.tolist(), mean.tolist(), spread.tolist())

    def __call__(self, values: Tensor) -> Tensor:
        """Scale float64 `values` [N, D], with operations that ONNX has in that precision too."""
        centre, knee, mean, spread = values.new_tensor([*vars(self).values()])
        x = (values - centre) / knee
        bent = (x.abs() + (x * x + 1).sqrt()).log() * x.sign()
        scaled = ((bent - mean) / spread).clamp(-FARTHEST, FARTHEST)
        return torch.where(scaled.isnan() | (spread == 0), 0, scaled)


def one_hot(codes: Tensor, width: int) -> Tensor:
    """A level that training never met is NaN in every place, and so counts as the average level."""
    codes = codes[:, None]
    return torch.where(codes < 0, torch.nan, (codes == torch.arange(width)).double())


def calendar(days: Tensor) -> Tensor:
    """The moment itself, and its place on the circles of the year, the week and the day."""
    whole = days.floor()
    # Constants are tensors here, as an exporter would round plain numbers to float32.
    moments, periods = torch.stack([whole, whole, days], dim=1), days.new_tensor([365.2425, 7, 1])
    turns = (moments - (moments / periods).floor() * periods) / periods
    angles = turns * days.new_tensor([2 * torch.pi])
    return torch.cat([days[:, None], angles.sin(), angles.cos()], dim=1)
