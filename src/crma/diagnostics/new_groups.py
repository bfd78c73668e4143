"""Finding groups of target vectors that no source supports, which may be classes of their own.

One such sample looks like any hard one. Many that lie together, apart from the rest, do not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor
from torch.nn import functional

from crma.data.adaptation import AdaptationData
from crma.data.domain import Indices
from crma.diagnostics.distances import Sketch
from crma.nn.axes import principal_subspace

TARGET_ROWS, SOURCE_ROWS, N_AXES, LEAST_TARGET = 1500, 2500, 128, 40
NEIGHBOURS, SHRINKAGE = 5, 0.3
LEAST_SIZE, LARGEST_SHARE, LEAST_CLOSURE = 5, 0.4, 0.7
# A proposal's mean novelty, in robust standard deviations, passes the first by so many errors.
LEAST_NOVELTY, STANDARD_ERRORS = 0.5, 1.5


class Traits(NamedTuple):
    closure: float  # the share of its members' nearest neighbours that are members
    size: float  # the log of its size over that of an average class
    doubt: float  # how much lower its confidence is than the rest's
    support: float  # its likeness to its class in the sources, over the rest's
    of_its_class: float  # Its share of its class. A whole class is likelier to be hard than new.


# Of the traits and a constant, in the log odds that a proposal is a new class.
# `benchmarks/selector/new_classes.py` prints them.
SLOPES, LEAST_CHANCE = (11.16, 1.33, 0.63, -7.63, -5.14, -4.28), 0.2
# A group near a class's size whose centre matches no class is new about half the time.
NO_MATCH, NEAR_A_CLASS, CHANCE_IF_UNMATCHED = 0.3, -1, 0.5


@dataclass(frozen=True)
class Group:
    rows: Indices
    traits: Traits
    match: float  # its centre's likeness to the nearest class's in the sources, over the rest's

    def chance(self, slopes: Sequence[float] = SLOPES) -> float:
        is_unmatched = self.match < NO_MATCH and self.traits.size > NEAR_A_CLASS
        return max(
            float(expit(np.dot([*self.traits, 1], slopes))), CHANCE_IF_UNMATCHED * is_unmatched
        )


def known(data: AdaptationData, sketch: Sketch) -> list[tuple[Tensor, Tensor]]:
    """Return some vectors of each source, with their labels."""
    sources, rng = data.without_target_labels().sources, np.random.default_rng(0)
    drawn = [source.subsample(SOURCE_ROWS // len(sources), rng) for source in sources]
    return [(sketch(source.x), torch.from_numpy(source.y)) for source in drawn]


def find(sources: Sequence[tuple[Tensor, Tensor]], x: Tensor, probabilities: Tensor) -> list[Group]:
    """Return the likely new classes, the largest first."""
    groups = [g for g in proposals(sources, x, probabilities) if g.chance() > LEAST_CHANCE]
    return sorted(groups, key=lambda group: -len(group.rows))


def proposals(
    sources: Sequence[tuple[Tensor, Tensor]], x: Tensor, probabilities: Tensor
) -> list[Group]:
    """Return clusters that the model doubts, or that are far from their class in the sources."""
    if len(x) < LEAST_TARGET:
        return []
    y, (confidence, labels) = torch.cat([y for _, y in sources]), probabilities.max(1)
    vectors, points = _directions(torch.cat([s - s.mean(0) for s, _ in sources]), y, x - x.mean(0))
    of_class = torch.where(y == labels[:, None], points @ vectors.T, -1)
    likeness = of_class.topk(min(NEIGHBOURS, len(y))).values.mean(1)
    novelty = (_standardised(-confidence.logit(1e-4)) + _standardised(-likeness)) / 2
    neighbours = (points @ points.T).fill_diagonal_(-2).topk(NEIGHBOURS).indices.numpy()
    sizes, groups, centres = labels.bincount(), [], _centres(vectors, y, probabilities.shape[1])
    for rows in _clusters(points.numpy(), novelty.numpy(), neighbours):
        rest = torch.from_numpy(np.setdiff1d(np.arange(len(x)), rows))
        centre = functional.normalize(points[rows].mean(0), dim=0)
        own = _centres(points[rest], labels[rest], len(centres))
        usual = (own * centres).sum(1)[labels[rest]].median().clamp_min(0.01)
        traits = Traits(
            closure=_closure(rows, neighbours),
            size=float(np.log(len(rows) / len(x) * probabilities.shape[1])),
            doubt=float(confidence[rest].median() - confidence[rows].mean()),
            support=float(
                (likeness[rows].mean() / likeness[rest].median().clamp_min(0.01)).clamp(-1, 1)
            ),
            of_its_class=float(
                (labels[rows].bincount(minlength=len(sizes)) / sizes)[labels[rows]].mean()
            ),
        )
        groups.append(Group(rows, traits, float((centres @ centre).max() / usual)))
    return groups


def _directions(known: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return both as unit vectors, whitened by the spread within the sources' classes."""
    if x.shape[1] > N_AXES:
        both, generator = torch.cat([x, known[::2]]), torch.Generator().manual_seed(0)
        axes = principal_subspace(both, min(N_AXES, len(both)), generator)
        known, x = known @ axes, x @ axes
    members = functional.one_hot(y).float()
    residuals = known - (members.T @ known / members.sum(0).clamp_min(1)[:, None])[y]
    values, vectors = torch.linalg.eigh((residuals.T @ residuals / len(y)).double())
    whitening = (vectors * (values.clamp_min(0) + SHRINKAGE * values.mean() + 1e-9).rsqrt()).float()
    return functional.normalize(known @ whitening), functional.normalize(x @ whitening)


def _centres(points: Tensor, labels: Tensor, n_classes: int) -> Tensor:
    sums = torch.zeros(n_classes, points.shape[1]).index_add_(0, labels, points)
    return functional.normalize(sums)


def _standardised(scores: Tensor) -> Tensor:
    """The spread is taken from the lower half, which a new class does not stretch."""
    low, median = scores.quantile(torch.tensor([0.16, 0.5]))
    return ((scores - median) / (median - low + 0.1 * scores.std() + 1e-6)).clamp(-2, 5)


def _closure(rows: Indices, neighbours: Indices) -> float:
    return float(np.isin(neighbours[rows], rows, kind="table").mean())


def _clusters(
    points: NDArray[np.float32], novelty: NDArray[np.float32], neighbours: Indices
) -> list[Indices]:
    """Return the branches of Ward's tree, apart from each other, that hold the most novelty."""
    from scipy.cluster.hierarchy import linkage  # slow to import, and prediction does without

    members = dict(enumerate(np.arange(len(points))[:, None]))
    best: dict[int, tuple[float, list[Indices]]] = {row: (0, []) for row in members}
    merges = linkage(points, "ward")[:, :2].astype(int).tolist()
    for branch, (left, right) in enumerate(merges, len(points)):
        rows = members[branch] = np.concatenate([members.pop(left), members.pop(right)])
        (first, some), (second, more) = best.pop(left), best.pop(right)
        gain = float((novelty[rows] - LEAST_NOVELTY).sum()) - STANDARD_ERRORS * len(rows) ** 0.5
        is_better = LEAST_SIZE <= len(rows) <= LARGEST_SHARE * len(points) and gain > first + second
        if is_better and _closure(rows, neighbours) >= LEAST_CLOSURE:
            best[branch] = gain, [rows]
        else:
            best[branch] = first + second, some + more
    return best.popitem()[1][1]
