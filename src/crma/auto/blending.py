"""From the candidates' rehearsals to their weights, and to the target's class shares."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from torch import Tensor

from crma.auto.outcome import SPLIT
from crma.auto.rehearsals import Rehearsal
from crma.data.task import rare
from crma.methods.blend import sharpened

LEAST_WEIGHT = 0.04  # below this, a candidate is not worth fitting

# How far class shares go from the sources' towards the target's estimated ones, and to even ones.
Shift = tuple[float, float]


def shifts(counts: NDArray[np.int64], adapts: bool, balanced: bool) -> dict[Shift, float]:
    """The ways worth trying, each with the lead that another must have over it in rehearsal."""
    found: dict[Shift, float] = {(0, 0): 0}
    if balanced or rare(counts).any():
        # Beyond 1, since the trees and the network learn the shares as they are, not as weighted.
        found |= {(0, evenness): 0 for evenness in (0.25, 0.5, 1, 1.5, 2)}
        return found | ({(0.5, 0): 0} if adapts else {})
    return found | ({(0.5, 0): 0.005, (1, 0): 0} if adapts else {})


def mean(scores: Sequence[float] | NDArray[np.float64], rehearsals: Sequence[Rehearsal]) -> float:
    return float(np.average(scores, weights=[rehearsal.weight for rehearsal in rehearsals]))


def noise(rehearsals: Sequence[Rehearsal]) -> float:
    """A lead in rehearsal that may well be luck: two points, or more with few subjects."""
    subjects = sum(len(np.unique(each.hidden.subjects)) for each in rehearsals)
    unshifted = all(each.hidden.name == SPLIT for each in rehearsals)  # and so half as telling
    return max(0.02, (0.2 / subjects) ** 0.5) * (1 + unshifted)


def power(answers: Sequence[Tensor], rehearsals: Sequence[Rehearsal], balanced: bool) -> float:
    """The one that gives a candidate's probabilities their best Brier score in rehearsal."""

    def brier(log_power: float) -> float:
        each = []
        for p, rehearsal in zip(answers, rehearsals, strict=True):
            p, truth = sharpened(p, np.exp(log_power)), torch.from_numpy(rehearsal.hidden.truth)
            errors = p.square().sum(1) - 2 * p[torch.arange(len(p)), truth]
            each.append(
                np.average(errors, weights=1 / truth.bincount()[truth] if balanced else None)
            )
        return mean(each, rehearsals)

    return float(np.exp(minimize_scalar(brier, bounds=(-1.5, 2), options={"xatol": 0.05}).x))


def weights(
    merits: NDArray[np.float64], leads: Sequence[float], rehearsals: Sequence[Rehearsal]
) -> NDArray[np.float64]:
    """Weights from broad to narrow, by `merits` [candidates, rehearsals] and other `leads`.

    A lead counts for less the more it varies: the target is one more domain, and not the mean of
    those rehearsed.
    """
    gaps = merits - merits[np.argmax([mean(each, rehearsals) for each in merits])]
    behind = np.array([mean(each, rehearsals) for each in gaps])
    behind /= np.hypot(noise(rehearsals), 0.7 * gaps.std(1, ddof=len(rehearsals) > 1))
    found = softmax(np.outer([1, 2, 4, 8], behind + leads), axis=1)
    found[found < LEAST_WEIGHT] = 0
    return found / found.sum(1, keepdims=True)


def class_factors(p: Tensor, shares: Tensor, shift: Shift) -> Tensor:
    """What to multiply a domain's probabilities `p` by, which were learnt with these `shares`.

    The domain's own shares are estimated by expectation maximisation (Saerens et al., 2002).
    """
    found = shares
    for _ in range(20 if shift[0] else 0):
        moved = torch.nn.functional.normalize(p * (found / shares) ** shift[0], p=1)
        found = (moved.sum(0) + 10 * shares) / (len(p) + 10)
    return (found / shares) ** shift[0] / shares ** shift[1]
