"""An estimate of the score on the target, with an interval, from no target labels.

A signal on the target says how often the model should be wrong. Cross-validation says by what
factor that signal was off, and how much the factor varies from one domain to the next.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from crma.data.finding import Status
from crma.tasks.collapse import Collapse
from crma.tasks.metrics import Metric

ERROR_FLOOR = 0.02  # is added to an error rate, to keep its logarithm finite
STANDARD_ERRORS = 1.64  # of a count, on each side of a 90% interval
UNVALIDATED = "the model was never tested on a source that it had not trained on"
OUT_OF_RANGE = "the target is further from the sources than they are from each other"


@dataclass(frozen=True)
class Constants:
    """In log odds of an error. The defaults are for a network, by `benchmarks/estimates.py`."""

    least_width: float = 0.7  # of half the interval, like the next three
    width_per_scatter: float = 0.5  # for each unit of scatter between the folds
    unvalidated_width: float = 0.9  # where no whole source was held out
    out_of_range_width: float = 0.8
    out_of_range: float = 1.3  # times the greatest validated distance to the sources
    overconfident: float = 1.3  # the same, from where a signal above the folds' is not believed
    optimism: float = 0.5  # of a signal with no folds, which cannot see consistent errors
    slopes: tuple[float, ...] = (1, 0)  # of the changes in `predictors`


FITTED = Constants()
# `benchmarks/selector/fit.py` prints these.
FOR_ENSEMBLES = Constants(least_width=0.65, out_of_range=2, overconfident=1, slopes=(1.08, 0.48))


class Prospects(NamedTuple):
    """What a model's own outputs on the target say of its score."""

    signal: float
    agreement: float = 1  # between the members of an ensemble


@dataclass(frozen=True)
class FoldScore:
    """How the selected model did in one fold."""

    held_out: str
    whole_source: bool  # as against a random split, which has no shift
    weight: float
    score: float
    signal: float
    distance: float
    agreement: float = 1


class NewGroup(NamedTuple):
    """Target samples that are alike, and that no source supports."""

    share: float  # of the target
    chance: float  # that it is a class of its own
    taken_for: int  # the class that most of it was given


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    doubts: list[str]  # why the interval is wider than usual
    excess: float = 1  # how many times further off the target is than still counts as in range


def predictors(prospects: Prospects, folds: Sequence[FoldScore]) -> list[float]:
    """Return the folds' score, and how far the signal and the agreement fall on the target.

    A rise in agreement counts for nothing, as members that learn from more rows always agree more.
    """
    by_fold = [[*map(error_log_odds, (f.score, f.signal, f.agreement))] for f in folds]
    score, signal, agreement = np.average(by_fold, axis=0, weights=[f.weight for f in folds])
    return [
        score,
        error_log_odds(prospects.signal) - signal,
        max(error_log_odds(prospects.agreement) - agreement, 0),
    ]


def estimate(
    prospects: Prospects,
    distance: float,
    n_samples: float,
    folds: Sequence[FoldScore],
    *,
    constants: Constants = FITTED,
    between_sources: float = math.inf,
) -> Estimate:
    """`prospects` and `distance` are the target's, measured as the folds' were.

    Without folds, the distance is compared with the greatest one `between_sources`.
    """
    widths, doubts = [constants.least_width], []
    validated = max((fold.distance for fold in folds), default=between_sources) + 1e-6
    excess = max(distance / validated / constants.out_of_range, 1)
    centre = error_log_odds(prospects.signal) + constants.optimism
    if folds:
        weights = [fold.weight for fold in folds]
        if distance > constants.overconfident * validated:  # A model grows surer out of its range.
            usual = np.average([(f.signal, f.agreement) for f in folds], axis=0, weights=weights)
            prospects = Prospects(*np.minimum(prospects, usual))
        in_folds, *changes = predictors(prospects, folds)
        centre = in_folds + float(np.dot(changes, constants.slopes))
        biases = np.array([error_log_odds(f.score) - error_log_odds(f.signal) for f in folds])
        scatter = (
            np.average((biases - np.average(biases, weights=weights)) ** 2, weights=weights) ** 0.5
        )
        widths.append(constants.width_per_scatter * scatter)
    if not any(fold.whole_source for fold in folds):
        widths.append(constants.unvalidated_width)
        doubts.append(UNVALIDATED)
    if excess > 1:
        widths.append(constants.out_of_range_width)
        doubts.append(OUT_OF_RANGE)
    half_width = math.hypot(*widths)
    low, value, high = (score_of(centre + side * half_width) for side in (1, 0, -1))
    # Even a known rate of error leaves the count of errors in a small target to chance.
    chance = STANDARD_ERRORS * np.sqrt(max(value * (1 - value), 1 / n_samples) / n_samples)
    low, high = value - np.hypot(value - low, chance), value + np.hypot(high - value, chance)
    return Estimate(value, max(float(low), 0), min(float(high), 1), doubts, excess)


def towards_chance(usual: Estimate, chance: float, status: Status) -> Estimate:
    """Lower the estimate for a target that nothing validated vouches for.

    The interval then reaches down to chance, and the value falls towards it with the distance.
    A target that is plainly broken may even be labelled worse than by chance. `status` is the
    worst that the checks of the data found.
    """
    if status == "unreliable":
        return replace(usual, value=min(usual.value, chance), low=0)
    if usual.excess == 1 and status == "ok":
        return usual
    value = chance + (usual.value - chance) / math.sqrt(usual.excess)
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


def with_new_classes(usual: Estimate, groups: Sequence[NewGroup]) -> Estimate:
    """Every label in a new class is wrong. The interval reaches down to all groups being new."""
    expected, most = sum(g.share * g.chance for g in groups), sum(g.share for g in groups)
    return replace(usual, value=usual.value * (1 - expected), low=usual.low * (1 - most))


def carried_over(estimated: Estimate, promised: float, other: float) -> Estimate:
    """Return the estimate of another score of the same model, with the same doubts.

    The model's probabilities have `promised` the first score, and promise the `other`.
    """
    shift = error_log_odds(other) - error_log_odds(promised)
    ends = {name: getattr(estimated, name) for name in ("value", "low", "high")}
    moved: dict[str, Any] = {n: x and score_of(error_log_odds(x) + shift) for n, x in ends.items()}
    return replace(estimated, **moved)


def error_log_odds(score: float) -> float:
    return float(np.log((1 - score + ERROR_FLOOR) / (score + ERROR_FLOOR)))


def score_of(log_odds: float) -> float:
    return float(np.clip((1 + 2 * ERROR_FLOOR) / (1 + np.exp(log_odds)) - ERROR_FLOOR, 0, 1))
