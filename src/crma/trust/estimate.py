"""An estimate of accuracy on the target, with an interval, from no target labels.

A signal on the target says how often the model should be wrong. The rehearsals say by what factor
that signal was off, and how much the factor varies from one domain to the next.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.collapse import Collapse
from crma.finding import Status

FLOOR = 0.02  # added to an error rate before its logarithm is taken
FAR = 1.3  # times the largest rehearsed distance to the sources, for a target to be unlike them
UNLIKE = 0.8  # what such a target adds to the interval's half-width, in log odds
CHANCE = 1.64  # standard errors of a count, on each side


@dataclass(frozen=True)
class Constants:
    """In log odds of an error. `benchmarks/estimates.py` fits them, and scores that fairly."""

    always: float = 0.7  # the least half-width
    follows: float = 0.5  # the half-width for each unit of the rehearsals' scatter
    blind: float = 0.9  # more of it, where no move between sources was rehearsed
    optimism: float = 0.5  # of the signal then, which cannot see errors that are made steadily


FITTED = Constants()


@dataclass(frozen=True)
class Check:
    """How the chosen model did in one rehearsal."""

    hidden: str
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
    beyond: float = (
        1  # how many times as far off the target is as anything validated, if over `FAR`
    )


def score(labels: NDArray[Any], truth: NDArray[np.int64], balanced: bool) -> float:
    right = labels == truth
    if not balanced:
        return float(right.mean())
    sizes = np.bincount(truth)
    return float((np.bincount(truth, right)[sizes > 0] / sizes[sizes > 0]).mean())


def expected(p: NDArray[Any], labels: NDArray[Any], balanced: bool) -> float:
    """The score of `labels`, if `p` [N, K] were the true probabilities."""
    right = p[np.arange(len(p)), labels].astype(np.float64)
    if not balanced:
        return float(right.mean())
    sizes = p.sum(0, dtype=np.float64)
    present = sizes >= min(1, sizes.max())
    return float((np.bincount(labels, right, p.shape[1])[present] / sizes[present]).mean())


def estimate(
    signal: float,
    distance: float,
    samples: int,
    checks: Sequence[Check],
    constants: Constants = FITTED,
    validated: float = math.inf,
) -> Estimate:
    """`signal` and `distance` are the target's, measured as the checks' were.

    Without checks, `validated` is the greatest such distance between the sources.
    """
    reaches, bias, doubts = [constants.always], constants.optimism, []
    validated = max((check.distance for check in checks), default=validated) + 1e-6
    beyond = distance / validated if distance > FAR * validated else 1
    if checks:
        weights = [check.weight for check in checks]
        if beyond > 1:  # A model grows surer as it is pushed out of its range.
            signal = min(signal, float(np.average([c.signal for c in checks], weights=weights)))
        factors = np.array([_log_error(c.score) - _log_error(c.signal) for c in checks])
        bias = np.average(factors, weights=weights)
        reaches.append(
            constants.follows * np.average((factors - bias) ** 2, weights=weights) ** 0.5
        )
    if not any(check.whole_source for check in checks):
        reaches.append(constants.blind)
        doubts.append("no move from one source to another was rehearsed")
    if beyond > 1:
        reaches.append(UNLIKE)
        doubts.append("the target is further from the sources than they are from each other")
    centre, reach = _log_error(signal) + bias, math.hypot(*reaches)
    low, value, high = (_score(centre + side * reach) for side in (1, 0, -1))
    # Even a known rate of error leaves the count of errors in a small target to chance.
    chance = CHANCE * np.sqrt(max(value * (1 - value), 1 / samples) / samples)
    low, high = value - np.hypot(value - low, chance), value + np.hypot(high - value, chance)
    return Estimate(value, max(float(low), 0), min(float(high), 1), doubts, beyond)


def towards_chance(found: Estimate, classes: int, status: Status) -> Estimate:
    """Lower the estimate for a target that nothing validated vouches for.

    The interval then reaches down to chance, and the value falls towards it with the distance.
    A target that is plainly broken may even be labelled worse than by chance. `status` is the
    worst that the checks of the data found.
    """
    chance = 1 / classes
    if status == "unreliable":
        return replace(found, value=min(found.value, chance), low=0)
    if found.beyond == 1 and status == "ok":
        return found
    value = chance + (found.value - chance) * math.sqrt(min(FAR / found.beyond, 1))
    return replace(found, value=min(found.value, value), low=min(found.low, chance))


def after_collapse(found: Estimate, collapse: Collapse, balanced: bool) -> Estimate:
    """Lower an estimate for a collapse, which makes a model look steadier and surer than ever.

    Only the labels that fit the expected class shares can be right. Where the collapse is merely
    suspected, the target may just lack the classes, so the interval spans both cases.
    """
    ceiling = collapse.ceiling(balanced)
    value, low = found.value * ceiling, found.low * ceiling
    if collapse.evidence == "source shares":
        return replace(found, value=(found.value + value) / 2, low=low)
    chance = 1 / np.count_nonzero(collapse.expected)
    high = min(found.high, (1 + ceiling) / 2)
    return replace(found, value=value, low=min(low, float(chance) * found.low), high=high)


def _log_error(accuracy: float) -> float:
    """The log-odds of an error, kept finite at both ends."""
    return float(np.log((1 - accuracy + FLOOR) / (accuracy + FLOOR)))


def _score(log_error: float) -> float:
    return float(np.clip((1 + 2 * FLOOR) / (1 + np.exp(log_error)) - FLOOR, 0, 1))
