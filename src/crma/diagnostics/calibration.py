"""Calibrating a model's confidence to its estimated accuracy."""

from typing import Self

import numpy as np
from torch import Tensor

from crma.nn.shallow import FittedModule
from crma.nn.temperature import temperature_scaled

# Of the inverse temperature's logarithm. Beyond these, confidences would be all alike.
BOUNDS = (-3, 1.5)


class Calibrator(FittedModule):
    tensors = ("inverse_temperature",)
    inverse_temperature: Tensor

    @classmethod
    def fit(cls, probabilities: Tensor, mean_confidence: float) -> Self:
        """Return the temperature scaling that comes nearest to the `mean_confidence`."""
        from scipy.optimize import brentq  # slow to import, and `crma predict` does without

        def excess(logarithm: float) -> float:
            scaled = temperature_scaled(probabilities, np.exp(logarithm))
            return float(scaled.amax(1).mean()) - mean_confidence

        least, most = BOUNDS
        if excess(least) * excess(most) >= 0:
            best = least if excess(least) >= 0 else most
        else:
            best = brentq(excess, least, most, xtol=1e-4)
        return cls(inverse_temperature=float(np.exp(best)))

    def forward(self, probabilities: Tensor) -> Tensor:
        return temperature_scaled(probabilities, self.inverse_temperature)
