"""An estimate of the score on the target, with an interval, from no target labels.

A signal on the target says how often the model should be wrong. Cross-validation says by what
factor that signal was off, and how much the factor varies from one domain to the next.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from crma.data.finding import Status
from crma.tasks.collapse import Collapse
from crma.tasks.metrics import Metric

ERROR_FLOOR = 0.02  # is added to an error rate, to keep its logarithm finite
OUT_OF_RANGE = 1.3  # times the greatest validated distance to the sources
OUT_OF_RANGE_WIDTH = 0.8  # what such a target adds to the interval's half-width, in log odds
STANDARD_ERRORS = 1.64  # of a count, on each side of a 90% interval


@dataclass(frozen=True)
class Constants:
    """In log odds of an error. `benchmarks/estimates.py` fits them, and scores that fairly."""

    least_width: float = 0.7  # of half the interval, like the next two
    width_per_scatter: float = 0.5  # for each unit of scatter between the folds
    unvalidated_width: float = 0.9  # where no whole source was held out
    optimism: float = 0.5  # of a signal with no folds, which cannot see consistent errors


FITTED = Constants()


@dataclass(frozen=True)
class FoldScore:
    """How the selected model did in one fold."""

    held_out: str
    whole_source: bool  # as against a random split, which has no shift
    weight: float
    score: float
    signal: float
    distance: float


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    doubts: list[str]  # why the interval is wider than usual
    distance_ratio: float = 1  # to the greatest validated distance, if over `OUT_OF_RANGE`


def estimate(
    signal: float,
    distance: float,
    n_samples: int,
    folds: Sequence[FoldScore],
    *,
    constants: Constants = FITTED,
    between_sources: float = math.inf,
) -> Estimate:
    """`signal` and `distance` are the target's, measured as the folds' were.

    Without folds, the distance is compared with the greatest one `between_sources`.
    """
    widths, bias, doubts = [constants.least_width], constants.optimism, []
    validated = max((fold.distance for fold in folds), default=between_sources) + 1e-6
    ratio = distance / validated if distance > OUT_OF_RANGE * validated else 1
    if folds:
        weights = [fold.weight for fold in folds]
        if ratio > 1:  # A model grows surer as it is pushed out of its range.
            signal = min(signal, float(np.average([f.signal for f in folds], weights=weights)))
        biases = np.array([_log_odds(f.score) - _log_odds(f.signal) for f in folds])
        bias = np.average(biases, weights=weights)
        scatter = np.average((biases - bias) ** 2, weights=weights) ** 0.5
        widths.append(constants.width_per_scatter * scatter)
    if not any(fold.whole_source for fold in folds):
        widths.append(constants.unvalidated_width)
        doubts.append("the model was never tested on a source that it had not trained on")
    if ratio > 1:
        widths.append(OUT_OF_RANGE_WIDTH)
        doubts.append("the target is further from the sources than they are from each other")
    centre, half_width = _log_odds(signal) + bias, math.hypot(*widths)
    low, value, high = (_score(centre + side * half_width) for side in (1, 0, -1))
    # Even a known rate of error leaves the count of errors in a small target to chance.
    chance = STANDARD_ERRORS * np.sqrt(max(value * (1 - value), 1 / n_samples) / n_samples)
    low, high = value - np.hypot(value - low, chance), value + np.hypot(high - value, chance)
    return Estimate(value, max(float(low), 0), min(float(high), 1), doubts, ratio)


def towards_chance(usual: Estimate, n_classes: int, status: Status) -> Estimate:
    """Lower the estimate for a target that nothing validated vouches for.

    The interval then reaches down to chance, and the value falls towards it with the distance.
    A target that is plainly broken may even be labelled worse than by chance. `status` is the
    worst that the checks of the data found.
    """
    chance = 1 / n_classes
    if status == "unreliable":
        return replace(usual, value=min(usual.value, chance), low=0)
    if usual.distance_ratio == 1 and status == "ok":
        return usual
    value = chance + (usual.value - chance) * math.sqrt(min(OUT_OF_RANGE / usual.distance_ratio, 1))
    return replace(usual, value=min(usual.value, value), low=min(usual.low, chance))


def after_collapse(usual: Estimate, collapse: Collapse, metric: Metric) -> Estimate:
    """Lower an estimate for a collapse, which makes a model look more stable and sure than ever.

    Only the labels that fit the expected class shares can be right. Where the collapse is merely
    suspected, the target may just lack the classes, so the interval spans both cases.
    """
    ceiling = collapse.ceiling(metric)
    value, low = usual.value * ceiling, usual.low * ceiling
    if not collapse.is_certain:
        return replace(usual, value=(usual.value + value) / 2, low=low)
    chance = 1 / np.count_nonzero(collapse.expected)
    high = min(usual.high, (1 + ceiling) / 2)
    return replace(usual, value=value, low=min(low, float(chance) * usual.low), high=high)


def _log_odds(score: float) -> float:
    """Return the log odds of an error."""
    return float(np.log((1 - score + ERROR_FLOOR) / (score + ERROR_FLOOR)))


def _score(log_odds: float) -> float:
    return float(np.clip((1 + 2 * ERROR_FLOOR) / (1 + np.exp(log_odds)) - ERROR_FLOOR, 0, 1))
