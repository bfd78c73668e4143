"""Label shift: estimating the target's class shares, and correcting probabilities for them."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crma.selection.candidates.pooled import PooledData
from crma.tasks.classification import rare_classes
from crma.tasks.metrics import Metric
from crma.training.inference import probabilities

EM_ROUNDS, EM_PRIOR_ROWS = 20, 10  # The prior keeps a small target from emptying a class.
COUNTED_SOURCE_ROWS, SHARE_SMOOTHING = 50_000, 0.05  # The latter keeps a ratio of shares finite.
# The full correction lost up to 6 points where classes overlap and there was no label shift, so
# half of it gets this head start.
HEAD_START = 0.005
# These go beyond 1, since trees and networks learn the shares as they are and not as weighted.
UNIFORM_STEPS = (0.25, 0.5, 1, 1.5, 2)


class Correction(NamedTuple):
    """How far the class prior moves from the sources', as exponents."""

    towards_target: float = 0
    towards_uniform: float = 0


def corrections(
    source_counts: NDArray[np.int64], metric: Metric, *, adapts: bool
) -> dict[Correction, float]:
    """Return those that are worth trying, each with its head start in cross-validation."""
    if not metric.is_mean_over_samples or rare_classes(source_counts).any():
        unadapted = {Correction(0, step): 0.0 for step in (0, *UNIFORM_STEPS)}
        return unadapted | ({Correction(0.5): 0} if adapts else {})
    return {Correction(): 0.0} | ({Correction(0.5): HEAD_START, Correction(1): 0} if adapts else {})


def class_prior_ratio(outputs: Tensor, prior: Tensor, correction: Correction) -> Tensor:
    """Return what to multiply a domain's probabilities by, which were learnt with this `prior`.

    The domain's own shares are estimated by expectation maximisation (Saerens et al., 2002).
    """
    shares, strength = prior, correction.towards_target
    for _ in range(EM_ROUNDS if strength else 0):
        posterior = torch.nn.functional.normalize(outputs * (shares / prior) ** strength, p=1)
        shares = (posterior.sum(0) + EM_PRIOR_ROWS * prior) / (len(outputs) + EM_PRIOR_ROWS)
    return (shares / prior) ** strength / prior**correction.towards_uniform


def counted_prior_ratio(data: PooledData) -> NDArray[np.float64]:
    """Return how much more often a linear model gives each label in the target than the sources."""
    in_target, in_sources = (
        np.bincount(probabilities(data.linear, x.numpy()).argmax(1), minlength=data.n_classes)
        / len(x)
        for x in (data.target, data.x[:: len(data.x) // COUNTED_SOURCE_ROWS + 1])
    )
    smoothing = SHARE_SMOOTHING / data.n_classes
    return (in_target + smoothing) / (in_sources + smoothing)
