"""The rule that turns calibrated probabilities into labels, or declines to give one."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from torch import Tensor

from crma.nn.shallow import FittedModule
from crma.tasks.metrics import Floats

# Abstention takes the accuracy to be this far from its estimate towards the interval's low end.
CAUTION = 0.5
LEAST_SHARE = 0.05  # that gets labels. The very surest samples are often outliers.
NEAR_CERTAIN, ROUNDING = 1 - 1e-6, 2e-5


class DecisionRule(FittedModule):
    """The label is the class with the highest probability times its weight.

    A sample gets none if that class's probability is below `least_confidence`.
    """

    tensors = ("decision_weights", "least_confidence")
    decision_weights: Tensor  # [K], or one number for all classes
    least_confidence: Tensor


class Rates(NamedTuple):
    sensitivity: float
    specificity: float
    precision: float


def expected_rates(risks: Floats, flagged: Floats, cleared: Floats) -> Rates:
    """Return the rates that these labels would have, if the risks are true."""
    risks = risks.astype(np.float64)
    found, spared = risks @ flagged, (1 - risks) @ cleared
    totals = np.maximum([risks.sum(), (1 - risks).sum(), flagged.sum()], 1e-12)
    return Rates(*(np.array([found, spared, found]) / totals).tolist())


def threshold_for(sensitivity: float, risks: Floats) -> float:
    """Return the highest threshold that is expected to find this share of the positive samples."""
    rising = np.sort(risks.astype(np.float64))
    n_passed_over = int((rising.cumsum() <= (1 - sensitivity) * rising.sum()).sum())
    return _just_below(rising[min(n_passed_over, len(rising) - 1)], rising)


def least_confidence_for(accuracy: float, confidence: Floats, estimate: float, low: float) -> float:
    """Return the confidence from which labels are expected to have this accuracy on average.

    `estimate` and `low` are those of all the labels' accuracy.
    """
    falling = np.sort(confidence.astype(np.float64))[::-1]
    cautious = estimate + CAUTION * (low - estimate)
    shift = logit(np.clip([cautious, falling.mean()], 1 - NEAR_CERTAIN, NEAR_CERTAIN)) @ [1, -1]
    chances = expit(logit(falling.clip(1 - NEAR_CERTAIN, NEAR_CERTAIN)) + min(shift, 0))
    is_enough = chances.cumsum() >= accuracy * np.arange(1, len(chances) + 1)
    is_enough[: int(LEAST_SHARE * len(falling))] = False
    # Samples of equal confidence get labels together, or not at all.
    is_enough &= np.append(falling[1:] < falling[:-1] * (1 - ROUNDING), True)
    return _just_below(falling[is_enough].min(), falling) if is_enough.any() else 1.0


def _just_below(value: float, values: Floats) -> float:
    """Return a bound that is at no sample, so that another runtime's rounding changes no label."""
    return float(value + values[values < value * (1 - ROUNDING)].max(initial=0.99 * value)) / 2
