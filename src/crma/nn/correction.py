"""What a few labelled target samples add to a classifier of vectors. It stores none of them."""

from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from crma.nn.axes import principal_subspace
from crma.nn.shallow import FittedModule

N_AXES, ROWS_AN_AXIS, N_COSINES = 64, 5, 512
VARIANCE_PRIOR = 0.3  # keeps a near constant small
LEAST_RELEVANCE = 0.3  # of a column, beside a mean of 1
# A score below this tapers off towards 0, so that low probabilities keep their order.
TAPER = 0.5  # of the probability before the correction, and at least the next
LEAST_TAPER = 0.02  # of an even share


class TargetKernel(FittedModule):
    """Features whose products are a linear kernel and two Gaussian ones, shaped to the target.

    The first Gaussian kernel treats all columns alike. The second stretches those that vary with
    the model's predictions.
    """

    tensors = ("centre", "even", "stretched", "directions", "phases")
    centre: Tensor
    even: Tensor  # [D, d]: a projection, after which the target's variances add up to 1
    stretched: Tensor  # the same
    directions: Tensor  # [d, F]
    phases: Tensor

    @classmethod
    def fit(cls, x: Tensor, probabilities: Tensor, seed: int = 0) -> Self:
        """`x` is a sample of the target, with the model's `probabilities`."""
        generator, centre = torch.Generator().manual_seed(seed), x.mean(0)
        x, sizes = x - centre, probabilities.sum(0) + 1e-6
        variances = x.square().mean(0)
        between = ((probabilities.T @ x).square() / sizes[:, None]).sum(0) / len(x)
        explained = between / (variances + 1e-3)
        relevance = LEAST_RELEVANCE + explained / (explained.mean() + 1e-9)
        scale = (variances + VARIANCE_PRIOR).rsqrt()
        even, stretched = (_projection(x, s, generator) for s in (scale, scale * relevance.sqrt()))
        return cls(
            centre=centre,
            even=even,
            stretched=stretched,
            directions=2**0.5 * torch.randn(even.shape[1], N_COSINES, generator=generator),
            phases=2 * torch.pi * torch.rand(N_COSINES, generator=generator),
        )

    def coordinates(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return (x - self.centre) @ self.even, (x - self.centre) @ self.stretched

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return the features of each of the three kernels."""
        points = self.coordinates(x)
        size = (2 / len(self.phases)) ** 0.5
        return [points[0], *(size * (z @ self.directions + self.phases).cos() for z in points)]


def _projection(x: Tensor, scale: Tensor, generator: torch.Generator) -> Tensor:
    """Return the scaled columns of narrow rows, or else about their principal axes."""
    x, axes = x * scale, torch.eye(min(x.shape[1], N_AXES))
    if x.shape[1] > N_AXES:
        axes = principal_subspace(x, min(N_AXES, len(x) // ROWS_AN_AXIS + 1), generator)
    return scale[:, None] * axes / ((x @ axes).square().sum(1).mean() + 1e-3).sqrt()


class Correction(FittedModule):
    """From samples and their uncorrected probabilities to corrected ones, maybe of more classes."""

    tensors = ("classes", "weight", "class_prior_ratio")
    classes: Tensor  # [k, K]: a 1 where an uncorrected class has its place among all
    weight: Tensor  # of `features`
    class_prior_ratio: Tensor  # [K]

    def __init__(self, kernel: TargetKernel | None = None, **tensors: Any) -> None:
        super().__init__(**tensors)
        self.kernel = kernel or TargetKernel()

    def features(self, x: Tensor, probabilities: Tensor) -> list[Tensor]:
        """Return a constant, the `probabilities` of all classes, and the kernels' features."""
        return [torch.ones_like(x[:, :1]), probabilities, *self.kernel(x)]

    def from_scores(self, scores: Tensor, probabilities: Tensor) -> Tensor:
        """A regression's scores may be negative, and then become small probabilities."""
        knee = TAPER * probabilities.clamp_max(0.1) + LEAST_TAPER / scores.shape[1]
        tapered = torch.where(scores > knee, scores, knee.square() / (2 * knee - scores).abs())
        return functional.normalize(tapered * self.class_prior_ratio, p=1)

    def forward(self, x: Tensor, uncorrected: Tensor) -> Tensor:
        probabilities = uncorrected @ self.classes
        scores = torch.cat(self.features(x, probabilities), dim=1) @ self.weight
        return self.from_scores(scores, probabilities)
