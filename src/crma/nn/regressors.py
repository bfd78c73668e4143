"""Regressors of vectors that need no training loop. Each gives one encoded outcome, [N, 1]."""

import torch
from torch import Tensor

from crma.nn.shallow import FittedModule, Trees


class Ridge(FittedModule, kind="ridge"):
    """A linear function, plus a Gaussian kernel's by random Fourier features if it has any."""

    tensors = ("input_bend", "centre", "scale", "directions", "phases", "weight", "bias", "bend")
    input_bend: Tensor  # [2, D]: the mean and spread that undo the columns' asinh; or empty
    centre: Tensor
    scale: Tensor
    directions: Tensor  # [D, F]; or empty
    phases: Tensor
    weight: Tensor
    bias: Tensor
    bend: Tensor  # the task's mean and spread, if this predicts the outcome before its asinh

    def straightened(self, x: Tensor) -> Tensor:
        return (
            (self.input_bend[0] + self.input_bend[1] * x).sinh() if self.input_bend.numel() else x
        )

    def features(self, x: Tensor) -> Tensor:
        return self.expanded((self.straightened(x) - self.centre) / self.scale)

    def expanded(self, x: Tensor) -> Tensor:
        """Return rows that are centred and scaled already, with the kernel's features."""
        if not self.phases.numel():
            return x
        cosines = (x @ self.directions + self.phases).cos() * (2 / len(self.phases)) ** 0.5
        return torch.cat([x / x.shape[1] ** 0.5, cosines], dim=1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.features(x) @ self.weight[:, None] + self.bias
        return (y.asinh() - self.bend[0]) / self.bend[1] if self.bend.numel() else y


class RegressionTrees(Trees, kind="regression-trees"):
    """Each leaf adds a step to a linear function."""

    tensors = (*Trees.tensors, "steps", "weight", "bias")
    steps: Tensor  # [nodes]
    weight: Tensor
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        steps = self.look_up(self.steps, self.leaves(x)).sum(1, keepdim=True)
        return steps + x @ self.weight[:, None] + self.bias


class Constant(FittedModule, kind="constant"):
    tensors = ("bias",)
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return self.bias.expand(x.shape[0], 1)
