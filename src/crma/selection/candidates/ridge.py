"""Kernel ridge regression onto the classes, to which rows can be added at little cost."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from crma.nn.shallow import Kernel

N_FEATURES = 512  # random Fourier features, which stand for the Gaussian kernel
PENALTY = 1.0  # scikit-learn's default
SHARPNESS = 8  # from the regression's scores, which are near 0 or 1, to logits
ROWS_AT_ONCE, BANDS = 2048, 4


@dataclass(frozen=True)
class RidgeStatistics:
    """The weighted sums that the solution needs. A last feature of 1 stands for the bias."""

    kernel: Kernel  # with no weights yet
    gram: Tensor  # its lower triangle
    sums: Tensor  # [K, F + 1]: of each class's features

    @classmethod
    def empty(cls, width: int, classes: int, seed: int) -> Self:
        generator = torch.Generator().manual_seed(seed)
        kernel = Kernel(
            centre=torch.zeros(width),
            scale=torch.ones(width),
            directions=torch.randn(width + 1, N_FEATURES, generator=generator),
            phases=2 * torch.pi * torch.rand(N_FEATURES, generator=generator),
        )
        size = kernel.features(torch.zeros(1, width)).shape[1] + 1
        return cls(kernel, torch.zeros(size, size).double(), torch.zeros(classes, size).double())

    def plus(
        self, x: Tensor, labels: Tensor, weights: Tensor, *, centre: Any = 0, scale: Any = 1
    ) -> Self:
        gram, sums = self.gram.clone(), self.sums.clone()
        parts = (each.split(ROWS_AT_ONCE) for each in (x, labels, weights))
        for rows, classes, weight in zip(*parts, strict=True):
            features = torch.nn.functional.pad(
                self.kernel.features((rows - centre) / scale), (0, 1), value=1
            )
            weighted = features * weight[:, None]
            # The product is symmetric, so only its lower blocks are worked out.
            for start, end in pairwise(np.linspace(0, len(gram), BANDS + 1, dtype=int)):
                gram[start:end, :end] += features[:, start:end].T @ weighted[:, :end]
            sums.index_add_(0, classes, weighted.double())
        return type(self)(self.kernel, gram, sums)

    @cached_property
    def solution(self) -> Kernel:
        """`solve`'s result, for the sums that several candidates share. Do not change it."""
        return self.solve()

    def solve(self) -> Kernel:
        gram, total = self.gram.tril() + self.gram.tril(-1).T, self.gram[-1, -1]
        # The floor outweighs the rounding in the sums of millions of rows.
        gram.diagonal()[:-1] += max(PENALTY, 1e-5 * float(total))
        solution = SHARPNESS * torch.cholesky_solve(self.sums.T, torch.linalg.cholesky(gram))
        return Kernel(**self.kernel.state_dict() | {"weight": solution[:-1], "bias": solution[-1]})


def misfit(model: Kernel, x: Tensor) -> float:
    """The mean squared distance from the regression's scores to those of the nearest class."""
    scores = (model.features(x) @ model.weight + model.bias) / SHARPNESS
    return float((scores.square().sum(1) - 2 * scores.amax(1) + 1).mean())
