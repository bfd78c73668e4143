"""Every candidate's probabilities in every fold, and what follows from them."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from crma.diagnostics.mixture import stacking_weights
from crma.methods.ensemble import SMOOTHING
from crma.model.fit_context import FitContext
from crma.nn.temperature import temperature_scaled
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData, fold_rows
from crma.selection.folds import Fold, weighted_mean
from crma.selection.parallel import in_parallel
from crma.tasks.metrics import Metric
from crma.training.inference import probabilities

Outputs = dict[str, Tensor]  # each candidate's probabilities for the same rows, [N, K]

HOPELESS = 0.05  # A candidate so far behind in a large first fold sits out the others.
# In a fold, a network gets so many times fewer steps, at so many times the learning rate.
FEWER_STEPS, HIGHER_RATE, LEAST_ROWS_A_STEP = 3, 2, 20
LOG_TEMPERATURE_BOUNDS, TOLERANCE = (-1.5, 2), 0.1
STACKING_PENALTY = 0.02  # It shares the weight among like candidates.


def fold_context(context: FitContext, n_samples: int) -> FitContext:
    steps, rate = context.settings.steps or 0, context.settings.learning_rate or 0
    steps = min(steps // FEWER_STEPS + 1, fold_rows(n_samples) // LEAST_ROWS_A_STEP)
    return context.for_trial(steps=steps, learning_rate=min(HIGHER_RATE * rate, 1))


def fold_outputs(
    candidates: Mapping[str, Candidate], folds: list[Fold], whole: PooledData
) -> list[Outputs]:
    """Fit the candidates in each fold. On large data, some sit out all folds but the first."""
    context, outputs = fold_context(whole.context, len(whole.x)), list[Outputs]()
    pooled = (PooledData(fold.data, context, is_fold=True) for fold in folds)
    with whole.context.reporter.task("Cross-validating", len(folds), counts=False) as advance:
        ready = pooled if whole.is_large else _fitted_in_parallel([*pooled], whole, candidates)
        for fold, data in zip(folds, ready, strict=True):
            x = fold.held_out.x
            outputs.append(
                {n: torch.from_numpy(probabilities(data.fit(c), x)) for n, c in candidates.items()}
            )
            if whole.is_large and fold is folds[0]:
                scores = {
                    n: context.metric.score(fold.held_out.y, p.numpy())
                    for n, p in outputs[0].items()
                }
                least = max(scores.values()) - HOPELESS
                candidates = {
                    n: c for n, c in candidates.items() if scores[n] >= least or c.is_reference
                }
            advance(1)
    return outputs


def _fitted_in_parallel(
    folds: list[PooledData], whole: PooledData, candidates: Mapping[str, Candidate]
) -> list[PooledData]:
    """Return the folds, with the candidates that allow it already fitted, a thread to a fold."""

    def fit(data: PooledData) -> None:
        for candidate in candidates.values():
            if candidate.is_thread_safe and not (candidate.is_slow and data is whole):
                data.fit(candidate)

    in_parallel(fit, [whole, *folds])
    return folds


class CrossValidation:
    """The candidates that took part in every fold, with their probabilities calibrated."""

    def __init__(self, folds: list[Fold], outputs: list[Outputs], metric: Metric) -> None:
        self.folds, self.metric, self._uncalibrated = folds, metric, outputs
        self.inverse_temperatures = {
            n: self._inverse_temperature(n) for n in (outputs[-1] if folds else ())
        }
        self.outputs = [
            self.calibrated({n: by_name[n] for n in outputs[-1]}) for by_name in outputs
        ]

    def calibrated(self, outputs: Outputs) -> Outputs:
        return {
            name: temperature_scaled(p, self.inverse_temperatures.get(name, 1), SMOOTHING)
            for name, p in outputs.items()
        }

    def scores(self, name: str) -> list[float]:
        """Return the candidate's score in each fold that it took part in."""
        return [
            self.score_at_usual_prior(fold, self.calibrated({name: outputs[name]})[name])
            for fold, outputs in zip(self.folds, self._uncalibrated, strict=True)
            if name in outputs
        ]

    def score_at_usual_prior(self, fold: Fold, outputs: Tensor) -> float:
        corrected = outputs / outputs.mean(0) ** self.metric.exponent_towards_uniform()
        return self.metric.score(fold.held_out.y, corrected.numpy())

    def stacking_weights(self) -> dict[str, float]:
        """Return the weights of the mean that has the best Brier score in the folds."""
        by_fold = []
        for fold, outputs in zip(self.folds, self.outputs, strict=True):
            errors = torch.stack([*outputs.values()])
            errors[:, torch.arange(len(fold.held_out)), fold.held_out.y] -= 1
            errors = errors.flatten(1).double()
            by_fold.append((errors @ errors.T).numpy() / len(fold.held_out))
        gram = np.average(by_fold, axis=0, weights=[fold.weight for fold in self.folds])
        weights = stacking_weights(gram, STACKING_PENALTY * gram.diagonal().mean())
        return dict(zip(self.outputs[0], weights.tolist(), strict=True))

    def _inverse_temperature(self, name: str) -> float:
        """Return the inverse temperature that minimises the Brier score on the held-out folds."""

        def brier(logarithm: float) -> float:
            by_fold = []
            for fold, outputs in zip(self.folds, self._uncalibrated, strict=True):
                scaled = temperature_scaled(outputs[name], np.exp(logarithm), SMOOTHING)
                true = scaled[torch.arange(len(scaled)), fold.held_out.y]
                by_fold.append(float((scaled.square().sum(1) - 2 * true).mean()))
            return weighted_mean(by_fold, self.folds)

        best = minimize_scalar(brier, bounds=LOG_TEMPERATURE_BOUNDS, options={"xatol": TOLERANCE})
        return float(np.exp(best.x))
