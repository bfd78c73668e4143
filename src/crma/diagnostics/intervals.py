"""A regression's prediction intervals and expected error, from its errors on held-out samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from crma.nn.shallow import FittedModule
from crma.tasks.error_metrics import ErrorMetric
from crma.tasks.regression import Regression

COVERAGE = 0.9
NEW_DOMAIN = 1.05  # A few folds show a little less error than a new domain brings.
LEAST_NOISE = 1e-4  # standard deviations of the outcome
SIMULATED_ERRORS, SIMULATED_ROWS = 100, 2000


@dataclass(frozen=True)
class HeldOut:
    """An ensemble's outputs [N, 2] on samples that it never saw, with their encoded outcomes."""

    name: str
    whole_source: bool
    weight: float
    distance: float
    outputs: Tensor
    y: Tensor

    @property
    def residuals(self) -> Tensor:
        return self.y - self.outputs[:, 0]


class PredictionIntervals(FittedModule):
    """An error's size is the usual `noise`, and more where the ensemble's members disagree."""

    tensors = ("noise", "errors", "half_width", "gives_means")
    noise: Tensor
    errors: Tensor  # evenly spaced quantiles of the errors, as multiples of their sizes
    half_width: Tensor  # as such a multiple
    gives_means: Tensor  # 1 for means, which suit squared errors, or 0 for medians

    @classmethod
    def fit(cls, folds: Sequence[HeldOut], metric: ErrorMetric, widening: float = 1) -> Self:
        weights = np.concatenate([np.full(len(f.y), f.weight / len(f.y)) for f in folds])
        residuals = torch.cat([fold.residuals for fold in folds])
        noise = max(np.average(residuals.square(), weights=weights) ** 0.5, LEAST_NOISE)
        model = cls(noise=noise, gives_means=float(metric.power == 2))
        multiples = (residuals / model.sizes(torch.cat([f.outputs for f in folds]))).abs().numpy()
        covered = min(COVERAGE * (1 + 1 / len(multiples)), 1)  # as in conformal prediction
        levels = [covered, *(np.arange(SIMULATED_ERRORS // 2) + 0.5) / (SIMULATED_ERRORS // 2)]
        quantiles = np.quantile(multiples, levels, weights=weights, method="inverted_cdf")
        half_width, *errors = (widening * quantiles).tolist()
        model.half_width = torch.tensor(NEW_DOMAIN * half_width)
        model.errors = torch.tensor([*errors, *(-error for error in errors)])
        return model

    def sizes(self, outputs: Tensor) -> Tensor:
        return (self.noise.square() + outputs[:, 1].square()).sqrt()

    def forward(self, outputs: Tensor, task: Regression) -> Tensor:
        """Return each sample's value and the ends of its interval, [N, 3]."""
        centre, sizes = outputs[:, 0], self.sizes(outputs)
        variance = self.gives_means * sizes.square() * self.errors.square().mean()
        value, reach = task.decode(centre, variance), self.half_width * sizes
        low, high = task.decode(centre - reach), task.decode(centre + reach)
        return torch.stack([value, low.minimum(value), high.maximum(value)], dim=1)

    def expected_error(self, outputs: Tensor, task: Regression, metric: ErrorMetric) -> float:
        outputs = outputs[:SIMULATED_ROWS]
        truths = task.decode(outputs[:, :1] + self.sizes(outputs)[:, None] * self.errors)
        return metric.of_errors((truths - self(outputs, task)[:, :1]).numpy())
