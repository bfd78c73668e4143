"""The rule that turns calibrated probabilities into labels, or declines to give one."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from torch import Tensor

from crma.nn.shallow import FittedModule
from crma.tasks.metrics import Floats

# Abstention takes the accuracy to be this far from its estimate towards the interval's low end.
CAUTION = 0.5
NEAR_CERTAIN = 1 - 1e-6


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
    return float(rising[min(n_passed_over, len(rising) - 1)]) * NEAR_CERTAIN


def least_confidence_for(accuracy: float, confidence: Floats, estimate: float, low: float) -> float:
    """Return the confidence from which labels are expected to have this accuracy on average.

    `estimate` and `low` are those of all the labels' accuracy.
    """
    falling = np.sort(confidence.astype(np.float64))[::-1]
    cautious = estimate + CAUTION * (low - estimate)
    shift = logit(np.clip([cautious, falling.mean()], 1 - NEAR_CERTAIN, NEAR_CERTAIN)) @ [1, -1]
    chances = expit(logit(falling.clip(1 - NEAR_CERTAIN, NEAR_CERTAIN)) + min(shift, 0))
    is_enough = chances.cumsum() >= accuracy * np.arange(1, len(chances) + 1)
    # Samples of equal confidence get labels together, or not at all.
    is_enough &= np.append(falling[1:] < falling[:-1] * NEAR_CERTAIN**2, True)
    return float(falling[is_enough].min() * NEAR_CERTAIN) if is_enough.any() else 1.0
