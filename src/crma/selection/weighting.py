"""Each candidate's weight in the ensemble, by a small model that was fitted across many sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

LEAST_WEIGHT = 0.03  # Below this, a member costs more time than it is worth.


class Signals(NamedTuple):
    """What is known of one candidate. Only the differences between candidates matter."""

    held_out_score: float  # on whole sources
    split_score: float  # the same where there are only random splits, which have no shift
    stacking: float = 0  # the log of its weight in the ensemble that does best in the folds
    scarcity: float = 0  # of the sources' subjects. It is 0 but for a candidate that needs few.
    scatter: float = 0  # of the target around the candidate's labels
    evenness: float = 0  # of those labels over the classes
    # These three are 0 but for a candidate that removes an offset.
    separation: float = 0
    misfit_of_centring: float = 0
    label_shift_of_sources: float = 0


@dataclass(frozen=True)
class Selector:
    """A weight is the softmax of a prior plus the signals times their slopes."""

    slopes: Sequence[float]
    priors: Mapping[str, float]  # Any other candidate has 0, which is about the average.

    def weights(self, signals: Mapping[str, Signals]) -> dict[str, float]:
        priors = [self.priors.get(name, 0) for name in signals]
        weights = without_slight(softmax(np.array([*signals.values()]) @ self.slopes + priors))
        return {name: float(w) for name, w in zip(signals, weights, strict=True) if w}


def without_slight(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the weights with the smallest set to 0, adding up to 1 again."""
    kept = weights * (weights >= min(LEAST_WEIGHT, weights.max()))
    return np.asarray(kept / kept.sum())


# `benchmarks/selector/fit.py` prints these.
FITTED = Selector(
    slopes=Signals(4.1, 6.26, 0.64, 1, -2.4, 0.76, 0.53, -1.89, -10.72),
    priors={
        "linear": -0.13,
        "kernel": -0.15,
        "trees": 0.15,
        "boosted": 0.49,
        "discriminant": -0.46,
        "self-trained": -0.02,
        "smoothed": 0.03,
        "centred": 0.31,
        "centred-discriminant": -0.28,
        "whitened": -0.57,
        "crma": 0.63,
    },
)
