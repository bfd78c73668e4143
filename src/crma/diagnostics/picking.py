"""Picking the target samples whose labels would teach the model most (active learning)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from crma.nn.correction import TargetKernel

JUDGED_ON = 1000  # samples, whose uncertainty a label is to lower
MOST_KNOWN, MOST_PICKED = 1000, 500  # Picking more is done in order of doubt alone.
NARROWNESS, CONFUSION = 2, 0.3  # of the Gaussian kernels, and the weight of like predictions
LEAST_DOUBT = 0.02


def doubt_of(probabilities: Tensor) -> Tensor:
    """Return 1 where the two likeliest classes tie, and nearly 0 where the model is sure."""
    first, second = probabilities.topk(2).values.T
    return 1 + LEAST_DOUBT - (first - second)


def pick(
    x: Tensor, probabilities: Tensor, doubt: Tensor, known: Sequence[int], size: int
) -> list[int]:
    """Return rows of `x`, which are in random order, with the most useful first.

    Each is the one that most lowers a Gaussian process's variance over the doubted samples, given
    the `known` rows and the earlier picks. So they are doubted, typical and unlike each other.
    """
    points = TargetKernel.fit(x, probabilities).coordinates(x)
    is_free = torch.ones(len(x), dtype=torch.bool)
    is_free[[*known]] = False
    size, known = min(size, int(is_free.sum())), [*known][-MOST_KNOWN:]

    def kernel(rows: list[int] | slice) -> Tensor:
        gaussians = sum((-NARROWNESS * torch.cdist(z[rows], z).square()).exp() for z in points)
        return gaussians / len(points) + CONFUSION * probabilities[rows] @ probabilities.T

    # The posterior covariance is the kernel minus the products of these rows.
    factors = kernel(known)
    noisy = factors[:, known] + torch.eye(len(known))
    factors = torch.linalg.solve_triangular(torch.linalg.cholesky(noisy), factors, upper=False)
    judged, picked = slice(JUDGED_ON), list[int]()
    covariance = kernel(judged) - factors[:, judged].T @ factors
    variance = 1 + CONFUSION * probabilities.square().sum(1) - factors.square().sum(0)
    for _ in range(min(size, MOST_PICKED)):
        gains = doubt * (doubt[judged] @ covariance.square()) / (variance + 1)
        picked.append(row := int(torch.where(is_free, gains, -1).argmax()))
        factor = (kernel([row])[0] - factors[:, row] @ factors) / (variance[row] + 1).sqrt()
        covariance.addr_(factor[judged], factor, alpha=-1)
        factors, variance = torch.cat([factors, factor[None]]), variance - factor.square()
        is_free[row] = False
    return picked + torch.where(is_free, doubt, -1).topk(size - len(picked)).indices.tolist()
