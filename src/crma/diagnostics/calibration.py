"""From a classifier's outputs to calibrated probabilities at the target."""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from torch.nn import functional

from crma.nn.shallow import FittedModule
from crma.nn.temperature import temperature_scaled

# Of the inverse temperature's logarithm. Beyond these, confidences would be all alike.
BOUNDS = (-3, 1.5)


class Calibrator(FittedModule):
    """A classifier's outputs may favour the classes that suit its metric, and this undoes that."""

    tensors = ("inverse_temperature", "class_prior_ratio")
    inverse_temperature: Tensor
    class_prior_ratio: Tensor  # [K], or one number for all classes

    @classmethod
    def fit(
        cls,
        outputs: Tensor,
        class_prior_ratio: Tensor,
        *,
        towards: Tensor,
        expected_score: Callable[[Tensor], float],
        estimate: float,
    ) -> Calibrator:
        """Return the temperature scaling whose probabilities come nearest to promise `estimate`.

        The flatter it makes them, the nearer they come to the class shares `towards`.
        """
        from scipy.optimize import brentq  # slow to import, and `crma predict` does without

        def at(logarithm: float) -> Calibrator:
            power = float(np.exp(logarithm))
            ratio = class_prior_ratio**power * towards ** (1 - power)
            return cls(inverse_temperature=power, class_prior_ratio=ratio / ratio.max())

        def excess(logarithm: float) -> float:
            return expected_score(at(logarithm)(outputs)) - estimate

        least, most = BOUNDS
        if excess(least) * excess(most) >= 0:
            return at(least if excess(least) >= 0 else most)
        return at(brentq(excess, least, most, xtol=1e-4))

    def forward(self, outputs: Tensor) -> Tensor:
        scaled = temperature_scaled(outputs, self.inverse_temperature)
        return functional.normalize(scaled * self.class_prior_ratio, p=1, eps=1e-37)
