"""From a classifier's outputs to calibrated probabilities at the target."""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from torch.nn import functional

from crma.nn.shallow import FittedModule
from crma.nn.temperature import temperature_scaled

# Of the inverse temperature's logarithm. Beyond these, confidences would be all alike.
BOUNDS = (-3, 1.5)
SHARE_ROUNDS, LEAST_SHARE = 12, 1e-4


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
        keeps_shares: bool,
        expected_score: Callable[[Tensor], float],
        estimate: float,
    ) -> Calibrator:
        """Return the temperature scaling whose probabilities come nearest to promise `estimate`.

        Flatter ones inflate a rare class, unless it `keeps_shares` as they were on these samples.
        """
        from scipy.optimize import brentq  # slow to import, and `crma predict` does without

        shares = _mean(outputs, class_prior_ratio)

        def at(logarithm: float) -> Calibrator:
            power = float(np.exp(logarithm))
            scaled, ratio = temperature_scaled(outputs, power), class_prior_ratio**power
            for _ in range(SHARE_ROUNDS * keeps_shares):
                ratio = ratio * (shares / _mean(scaled, ratio / ratio.max()))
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


def _mean(probabilities: Tensor, ratio: Tensor) -> Tensor:
    return functional.normalize(probabilities * ratio, p=1, eps=1e-37).mean(0) + LEAST_SHARE
