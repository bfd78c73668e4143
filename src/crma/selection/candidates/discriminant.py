"""Linear discriminant analysis with a shrunk covariance, and its self-trained forms."""

from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor

from crma.nn.heads import IMPOSSIBLE
from crma.nn.shallow import Projected
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData, spread
from crma.selection.candidates.self_training import surest

LEAST_SHRINKAGE, LEAST_WHITENING_SHRINKAGE = 0.05, 0.1  # A new domain varies in new directions.
SHRINKAGE_ROWS = 3000
ROUNDS = 8  # Each learns a further eighth of the target, which in the end weighs as the sources do.
USUAL_MARGIN = 3  # Logits are cooled until the median lead of a row's best class is at most this.
SINKHORN_ROUNDS = 20


@dataclass(frozen=True)
class Moments:
    """The weighted sums that a discriminant needs."""

    weights: Tensor  # [K]
    sums: Tensor  # [K, D]
    products: Tensor  # [D, D]

    @classmethod
    def of(cls, x: Tensor, y: Tensor, weights: Tensor, n_classes: int) -> Self:
        weighted = x * weights[:, None]
        sums = x.new_zeros(n_classes, x.shape[1]).index_add_(0, y, weighted)
        return cls(
            y.bincount(weights, n_classes).double(), sums.double(), (weighted.T @ x).double()
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def means(self) -> Tensor:
        return self.sums / self.weights[:, None].clamp_min(1e-12)

    def covariance(self, shrinkage: float) -> Tensor:
        """Return the covariance within the classes."""
        return shrunk((self.products - self.means().T @ self.sums) / self.weights.sum(), shrinkage)

    def solve(self, shrinkage: float, prior: Tensor) -> tuple[Tensor, Tensor]:
        """Return the discriminant's weight [D, K] and bias [K]."""
        means = self.means().T
        weight = torch.linalg.solve(self.covariance(shrinkage), means)
        bias = prior.log() - (means * weight).sum(0) / 2
        return weight.float(), bias.where(self.weights > 0, IMPOSSIBLE).float()


class Discriminant(Candidate):
    description = "a linear discriminant"
    is_thread_safe = True
    rounds: ClassVar[int] = 0  # of self-training, where the target keeps the sources' class shares

    def space(self, data: PooledData) -> tuple[Tensor, Projected]:
        """Return the sources' features, and a model whose `features` gives the target's."""
        model = Projected(centre=0.0, scale=1.0, projection=data.projection, normalising=0.0)
        return model.features(data.x), model

    def fit(self, data: PooledData) -> Projected:
        data = data.sample
        x, model = self.space(data)
        centre, sources, shrinkage = summarised(x, data, LEAST_SHRINKAGE)
        x, target, prior = x - centre, model.features(data.target) - centre, data.class_prior
        weight, bias = sources.solve(shrinkage, prior)
        for done in range(1, self.rounds + 1):
            weight, bias = self._calibrated(weight, bias, target, prior)
            rows, labels = surest(torch.addmm(bias, target, weight).softmax(1), done / self.rounds)
            weights = torch.full((len(rows),), 1 / len(target))
            learnt = Moments.of(target[rows], labels, weights, data.n_classes)
            weight, bias = (sources + learnt).solve(shrinkage, prior)
        weight, bias = self._calibrated(weight, bias, target if self.rounds else x, prior)
        return Projected(**model.state_dict() | {"weight": weight, "bias": bias - centre @ weight})

    def _calibrated(
        self, weight: Tensor, bias: Tensor, x: Tensor, prior: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Cool the logits of `x`, which are far too sure, and balance a target's."""
        logits = torch.addmm(bias, x, weight)
        margin = -logits.topk(2).values.diff().median()
        temperature = (margin / USUAL_MARGIN).clamp(1, -IMPOSSIBLE / 100)
        weight, bias = weight / temperature, bias / temperature
        if self.rounds:
            bias = bias + sinkhorn((logits / temperature).softmax(1), prior).log()
        return weight, bias


class CentredDiscriminant(Discriminant):
    description = "a self-trained discriminant that centres each domain and keeps the class shares"
    uses_target = removes_offset = True
    rounds = ROUNDS

    def space(self, data: PooledData) -> tuple[Tensor, Projected]:
        common = {"projection": data.projection, "normalising": 1.0}
        standardised = torch.cat([(x - x.mean(0)) / spread(x) for x in data.x.split(data.sizes)])
        sources = Projected(centre=0.0, scale=1.0, **common).features(standardised)
        return sources, Projected(centre=data.target.mean(0), scale=spread(data.target), **common)


class WhitenedDiscriminant(CentredDiscriminant):
    description = "a self-trained discriminant that whitens each domain and keeps the class shares"

    def space(self, data: PooledData) -> tuple[Tensor, Projected]:
        def whitening(x: Tensor) -> Projected:
            centred = data.project(x - x.mean(0))
            shrinkage = max(ledoit_wolf(centred), LEAST_WHITENING_SHRINKAGE)
            variances, axes = torch.linalg.eigh(shrunk(centred.T @ centred / len(x), shrinkage))
            matrix = (axes * variances.rsqrt()) @ axes.T
            matrix = data.projection @ matrix if data.projection.numel() else matrix
            return Projected(centre=x.mean(0), scale=1.0, projection=matrix, normalising=1.0)

        sources = torch.cat([whitening(x).features(x) for x in data.x.split(data.sizes)])
        return sources, whitening(data.target)


def summarised(
    x: Tensor, data: PooledData, least_shrinkage: float
) -> tuple[Tensor, Moments, float]:
    """Return the centre of the sources' features `x`, their moments about it, and a shrinkage."""
    centre = data.row_weight @ x
    x = x - centre  # Sums of centred rows keep their precision.
    moments = Moments.of(x, data.y, data.row_weight, data.n_classes)
    return centre, moments, max(ledoit_wolf(x - moments.means().float()[data.y]), least_shrinkage)


def ledoit_wolf(centred: Tensor) -> float:
    """Return the shrinkage towards a sphere that suits the rows (Ledoit and Wolf, 2004)."""
    x = centred[:: len(centred) // SHRINKAGE_ROWS + 1]
    covariance = x.T @ x / len(x)
    total = covariance.square().sum()
    from_sphere = total - covariance.trace() ** 2 / len(covariance)
    noise = (x.square().sum(1).square().mean() - total) / len(x)
    return float((noise / from_sphere.clamp_min(1e-12)).clamp(0, 1))


def shrunk(covariance: Tensor, shrinkage: float) -> Tensor:
    sphere = shrinkage * covariance.diagonal().mean().clamp_min(0) + 1e-6
    return (1 - shrinkage) * covariance + sphere * torch.eye(len(covariance))


def sinkhorn(probabilities: Tensor, shares: Tensor) -> Tensor:
    """Return the factor for each class that makes the mean of the rows `shares`."""
    probabilities, factors = probabilities.double() + 1e-12, torch.ones(len(shares)).double()
    for _ in range(SINKHORN_ROUNDS):
        factors = shares / ((1 / (probabilities @ factors)) @ probabilities)
        factors = factors / factors.max()
    return factors.float().clamp_min(1e-30)
