"""Label shift: estimating the target's class shares, and correcting probabilities for them."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crma.tasks.classification import rare_classes
from crma.tasks.metrics import Metric

EM_ROUNDS, EM_PRIOR_ROWS = 20, 10  # The prior keeps a small target from emptying a class.
# An offset can pass for label shift, and the full correction then loses many points. Choosing its
# strength by cross-validation did no better than fixing it.
LEAST_STRENGTH, MOST_STRENGTH, STRENGTH_PER_MISFIT = 0.2, 0.55, 3
UNIFORM_STEPS = (0, 0.25, 0.5, 0.75, 1, 1.25)
HANDICAP = 0.05  # in cross-validation, for each unit that a step is from the metric's usual one
CALIBRATION_ROWS = 5  # of each class, which keep a few held-out samples from moving its share far
LEAST_SHARE = 0.5  # of a class's prior. One that the target lacks must not be forced on it.


class Correction(NamedTuple):
    """How far the class prior moves from the sources', as exponents."""

    towards_target: float = 0
    towards_uniform: float = 0


def strength(misfit_of_centring: float) -> float:
    """Return how far to move towards the target's shares: the worse an offset fits, the further."""
    return min(LEAST_STRENGTH + STRENGTH_PER_MISFIT * max(misfit_of_centring, 0), MOST_STRENGTH)


def corrections(
    source_counts: NDArray[np.int64], metric: Metric, towards_target: float
) -> dict[Correction, float]:
    """Return those that are worth trying, each with its handicap in cross-validation."""
    if metric.picks_threshold:
        return {Correction(towards_target): 0.0}
    if not metric.is_mean_over_samples:
        return {Correction(0, s): HANDICAP * abs(s - metric.uniformity) for s in UNIFORM_STEPS}
    steps = UNIFORM_STEPS[:3] if rare_classes(source_counts).any() else UNIFORM_STEPS[:1]
    return {Correction(towards_target, step): 0.0 for step in steps}


def calibration_ratio(predicted: Tensor, observed: Tensor, n_samples: int) -> Tensor:
    """Return the factors that bring the mean probabilities in the folds to the observed shares."""
    return (
        (observed * n_samples + CALIBRATION_ROWS) / (predicted * n_samples + CALIBRATION_ROWS)
    ).float()


def class_prior_ratio(
    outputs: Tensor, prior: Tensor, correction: Correction, calibration: Tensor | float = 1
) -> Tensor:
    """Return what to multiply a domain's probabilities by, which were learnt with this `prior`.

    The domain's own shares are estimated by expectation maximisation (Saerens et al., 2002).
    """
    outputs = torch.nn.functional.normalize(outputs * calibration, p=1)
    shares, exponent = prior, correction.towards_target
    for _ in range(EM_ROUNDS if exponent else 0):
        shares = _mean(
            torch.nn.functional.normalize(outputs * (shares / prior) ** exponent, p=1), prior
        )
    evening = towards_uniform(outputs, prior, correction.towards_uniform)
    return calibration * (shares / prior) ** exponent * evening


def towards_uniform(
    outputs: Tensor, prior: Tensor, exponent: float, share_changes: Tensor | float = 0
) -> Tensor:
    """Return the factors that favour the classes which are rare in these `outputs`."""
    return (_mean(outputs, prior) + share_changes).maximum(LEAST_SHARE * prior) ** -exponent


def _mean(outputs: Tensor, prior: Tensor) -> Tensor:
    return (outputs.sum(0) + EM_PRIOR_ROWS * prior) / (len(outputs) + EM_PRIOR_ROWS)
