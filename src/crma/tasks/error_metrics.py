"""The scores of a regression. They are in the outcome's own units, and lower is better."""

import math

import numpy as np

from crma.tasks.metrics import Floats, Metric


class ErrorMetric(Metric):
    task = "regression"
    is_mean_over_samples, is_an_accuracy, higher_is_better = True, False, False
    power: float  # of each error, in the mean

    @staticmethod
    def shown(score: float) -> str:
        """Return three significant digits, with no exponent at usual sizes."""
        if not score or not 1e-4 <= abs(score) < 1e12:
            return f"{score:z.3g}"
        places = 2 - math.floor(math.log10(abs(score)))
        return f"{round(score, places):,.{max(places, 0)}f}"

    def best_constant(self, y: Floats) -> float:
        return float(np.median(y) if self.power == 1 else y.mean())

    def of_errors(self, errors: Floats) -> float:
        return float(np.mean(np.abs(errors) ** self.power) ** (1 / self.power))


class MeanAbsoluteError(ErrorMetric):
    name = headline = "mae"
    title, power = "mean absolute error", 1


class RootMeanSquaredError(ErrorMetric):
    name = headline = "rmse"
    title, power = "root mean squared error", 2
