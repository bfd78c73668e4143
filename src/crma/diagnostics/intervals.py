"""A regression's prediction intervals and expected error, from its errors on held-out samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from crma.nn.shallow import FittedModule
from crma.tasks.error_metrics import ErrorMetric
from crma.tasks.metrics import Floats
from crma.tasks.regression import Regression

COVERAGE = 0.9
NEW_DOMAIN = 1.05  # A few folds show a little less error than a new domain brings.
FEW_ERRORS = 3  # A handful of errors understate the rest, by this over their number.
LEAST_GAIN = 0.01  # of the mean error, besides chance, for which the values are moved
SEARCH = {"initial_simplex": [[0, 1], [-0.2, 1], [0, 0.7]], "xatol": 0.01, "maxfev": 60}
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

    tensors = ("noise", "errors", "half_width", "gives_means", "line")
    noise: Tensor
    errors: Tensor  # evenly spaced quantiles of the errors, as multiples of their sizes
    half_width: Tensor  # as such a multiple
    gives_means: Tensor  # about 1 for means, which suit squared errors, or 0 for medians
    line: Tensor  # the intercept and slope from an output to its value, for lopsided errors

    @classmethod
    def fit(cls, folds: Sequence[HeldOut], task: Regression, metric: ErrorMetric) -> Self:
        weights = np.concatenate([np.full(len(f.y), f.weight / len(f.y)) for f in folds])
        residuals = torch.cat([fold.residuals for fold in folds])
        noise = max(np.average(residuals.square(), weights=weights) ** 0.5, LEAST_NOISE)
        model = cls(noise=noise, gives_means=float(metric.power == 2), line=[0.0, 1.0])
        multiples = (residuals / model.sizes(torch.cat([f.outputs for f in folds]))).abs().numpy()
        covered = min(COVERAGE * (1 + 1 / len(multiples)), 1)  # as in conformal prediction
        levels = [covered, *(np.arange(SIMULATED_ERRORS // 2) + 0.5) / (SIMULATED_ERRORS // 2)]
        quantiles = np.quantile(multiples, levels, weights=weights, method="inverted_cdf")
        half_width, *errors = ((1 + FEW_ERRORS / len(multiples)) * quantiles).tolist()
        model.half_width = torch.tensor(NEW_DOMAIN * half_width)
        model.errors = torch.tensor([*errors, *(-error for error in errors)])
        model.line = model._best_line(folds, task, metric, weights)
        return model

    def widened(self, factor: float) -> Self:
        """The values stay as they are."""
        wider = {"errors": factor * self.errors, "half_width": factor * self.half_width}
        return type(self)(
            **self.state_dict() | wider | {"gives_means": self.gives_means / factor**2}
        )

    def _best_line(
        self, folds: Sequence[HeldOut], task: Regression, metric: ErrorMetric, weights: Floats
    ) -> Tensor:
        """A least-squares fit is neither the median nor the mean of an outcome that is often 0."""
        from scipy.optimize import minimize  # slow to import

        # Each fold's own offset says nothing of the target's.
        outputs = torch.cat([f.outputs + f.residuals.mean() * torch.tensor([1, 0]) for f in folds])
        truth = task.decode(torch.cat([fold.y for fold in folds])).numpy()

        def errors(line: Floats) -> Floats:
            self.line = torch.tensor(line)
            return self._value(outputs, task).numpy() - truth

        def loss(line: Floats) -> float:
            if metric.power == 1:
                return float(np.average(np.abs(errors(line)), weights=weights))
            return abs(float(np.average(errors(np.array([line[0], 1])), weights=weights)))

        plain = np.array([0.0, 1.0])
        best = minimize(loss, plain, method="Nelder-Mead", options=SEARCH).x
        best[1] = best[1] if metric.power == 1 else 1
        chance = LEAST_GAIN + 1 / len(truth) ** 0.5
        is_clear = loss(plain) - loss(best) > chance * np.average(
            np.abs(errors(plain)), weights=weights
        )
        return torch.tensor(best if is_clear and best[1] >= 0 else plain).float()

    def _value(self, outputs: Tensor, task: Regression) -> Tensor:
        variance = self.gives_means * self.sizes(outputs).square() * self.errors.square().mean()
        return task.decode(self.line[0] + self.line[1] * outputs[:, 0], variance)

    def sizes(self, outputs: Tensor) -> Tensor:
        return (self.noise.square() + outputs[:, 1].square()).sqrt()

    def forward(self, outputs: Tensor, task: Regression) -> Tensor:
        """Return each sample's value and the ends of its interval, [N, 3]."""
        centre, reach = outputs[:, 0], self.half_width * self.sizes(outputs)
        value = self._value(outputs, task)
        low, high = task.decode(centre - reach), task.decode(centre + reach)
        return torch.stack([value, low.minimum(value), high.maximum(value)], dim=1)

    def error(self, fold: HeldOut, task: Regression, metric: ErrorMetric) -> float:
        return metric.of_errors((task.decode(fold.y) - self._value(fold.outputs, task)).numpy())

    def expected_error(self, outputs: Tensor, task: Regression, metric: ErrorMetric) -> float:
        values = self._value(outputs[:SIMULATED_ROWS], task)
        return metric.of_errors((self.simulated(outputs, task) - values[:, None]).numpy())

    def simulated(self, outputs: Tensor, task: Regression) -> Tensor:
        """Return likely true values for each of the first samples."""
        outputs = outputs[:SIMULATED_ROWS]
        return task.decode(outputs[:, :1] + self.sizes(outputs)[:, None] * self.errors)
