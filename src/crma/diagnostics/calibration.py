"""From a classifier's outputs to calibrated probabilities, and the rule that picks a label."""

from typing import Self

import numpy as np
from torch import Tensor
from torch.nn import functional

from crma.nn.shallow import FittedModule
from crma.nn.temperature import temperature_scaled

# Of the inverse temperature's logarithm. Beyond these, confidences would be all alike.
BOUNDS = (-3, 1.5)


class Calibrator(FittedModule):
    """The label is the class with the highest probability times its decision weight.

    A classifier's own outputs include those weights, so calibration never changes a label.
    """

    tensors = ("inverse_temperature", "decision_weights")
    inverse_temperature: Tensor
    decision_weights: Tensor  # [K], or one number for all classes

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
        return cls(inverse_temperature=float(np.exp(best)), decision_weights=1.0)

    def forward(self, probabilities: Tensor) -> Tensor:
        scaled = temperature_scaled(probabilities, self.inverse_temperature)
        return functional.normalize(scaled / self.decision_weights, p=1)
