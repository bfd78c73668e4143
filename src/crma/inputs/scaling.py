"""Bringing a matrix's columns to one scale, whatever their units and tails."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

FARTHEST = 6  # standard deviations that any value counts as, at most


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
            bent = np.arcsinh((values - centre) / knee)
            mean, spread = np.nan_to_num([np.nanmean(bent, axis=0), np.nanstd(bent, axis=0)])
        return cls(centre.tolist(), knee.tolist(), mean.tolist(), spread.tolist())

    def __call__(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        spread = np.array(self.spread)
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        with np.errstate(invalid="ignore", over="ignore"):
            scaled = (np.arcsinh((values - self.centre) / self.knee) - self.mean) * gain
        return np.nan_to_num(scaled.clip(-FARTHEST, FARTHEST), copy=False)


KNEE = 2
