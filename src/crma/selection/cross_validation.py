"""Every candidate's probabilities in every fold, and what follows from them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from crma.diagnostics.estimate import FoldScore
from crma.methods.ensemble import SMOOTHING
from crma.model.fit_context import FitContext
from crma.nn.temperature import temperature_scaled
from crma.selection import label_shift, weighting
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData, fold_rows
from crma.selection.folds import Fold, weighted_mean
from crma.selection.label_shift import Correction
from crma.tasks.metrics import BalancedAccuracy
from crma.training.inference import probabilities

ByFold = list[NDArray[Any]]  # the probabilities of each fold's held-out rows, [N, K]

HOPELESS = 0.1  # A candidate so far behind in a large first fold sits out the others.
BALANCE = 0.1  # Balanced accuracy's part in the objective, so that ignoring a class does not pay.
# In a fold, a network gets so many times fewer steps, at so many times the learning rate.
HASTE, LEAST_ROWS_A_STEP = 3, 20


def fold_context(context: FitContext, n_samples: int) -> FitContext:
    steps, rate = context.settings.steps or 0, context.settings.learning_rate or 0
    steps = min(steps // HASTE + 1, fold_rows(n_samples) // LEAST_ROWS_A_STEP)
    return context.for_trial(steps=steps, learning_rate=min(HASTE * rate, 1))


class CrossValidation:
    def __init__(
        self, candidates: Mapping[str, Candidate], folds: list[Fold], whole: PooledData
    ) -> None:
        self.candidates, self.folds, self.context = candidates, folds, whole.context
        self.metric = whole.context.metric
        self.class_priors: list[Tensor] = []  # of each fold
        self.dropped: dict[str, float] = {}  # with their scores in the first fold
        uncalibrated = self._run(whole)
        self.inverse_temperatures = {
            name: weighting.inverse_temperature(outputs, folds, self.metric) if folds else 1.0
            for name, outputs in uncalibrated.items()
        }
        self.outputs: dict[str, ByFold] = {
            name: [
                temperature_scaled(p, self.inverse_temperatures[name], SMOOTHING).numpy()
                for p in outputs
            ]
            for name, outputs in uncalibrated.items()
        }

    def _run(self, whole: PooledData) -> dict[str, list[Tensor]]:
        outputs: dict[str, list[Tensor]] = {name: [] for name in self.candidates}
        context, n_fits = fold_context(self.context, len(whole.x)), len(self.folds) * len(outputs)
        with self.context.reporter.task("Cross-validating", n_fits, counts=False) as advance:
            for fold in self.folds:
                pooled, held_out = PooledData(fold.data, context), fold.held_out.x
                self.class_priors.append(pooled.class_prior())
                for name, by_fold in outputs.items():
                    model = pooled.fit(self.candidates[name])
                    by_fold.append(torch.from_numpy(probabilities(model, held_out)))
                    advance(1)
                if whole.is_large and fold is self.folds[0]:
                    self.dropped = self._hopeless({n: p[0] for n, p in outputs.items()}, fold)
                    outputs = {n: p for n, p in outputs.items() if n not in self.dropped}
                    advance(len(self.dropped) * (len(self.folds) - 1))
        return outputs

    def _hopeless(self, outputs: dict[str, Tensor], fold: Fold) -> dict[str, float]:
        scores = {
            name: self.metric.score(fold.held_out.y, p.numpy()) for name, p in outputs.items()
        }
        least = max(scores.values()) - HOPELESS
        return {
            n: s for n, s in scores.items() if s < least and not self.candidates[n].is_reference
        }

    def scores(self, name: str) -> list[float]:
        if name in self.dropped:
            return [self.dropped[name]]
        by_fold = zip(self.folds, self.outputs[name], strict=True)
        return [self.metric.score(fold.held_out.y, outputs) for fold, outputs in by_fold]

    def weights(
        self, among: Sequence[str], prior_log_odds: Mapping[str, float]
    ) -> dict[str, float]:
        """Return the broadest ensemble that is not clearly beaten by a narrower one."""
        if not self.folds:
            candidates = {name: self.candidates[name] for name in among}
            safe = [n for n, c in candidates.items() if not (c.uses_target or c.needs_validation)]
            return dict.fromkeys(safe or among, 1 / len(safe or among))
        scores = np.array([self._objective_at_best_prior(self.outputs[name]) for name in among])
        ensembles = [
            {name: float(weight) for name, weight in zip(among, row, strict=True) if weight}
            for row in weighting.weightings(scores, [prior_log_odds[n] for n in among], self.folds)
        ]
        means = [
            weighted_mean(self._objective_at_best_prior(self._ensemble(e)), self.folds)
            for e in ensembles
        ]
        enough = max(means) - weighting.noise(self.folds)
        return next(e for e, mean in zip(ensembles, means, strict=True) if mean >= enough)

    def ranked_corrections(
        self, weights: Mapping[str, float], head_starts: Mapping[Correction, float]
    ) -> dict[Correction, ByFold]:
        """Return the corrections for label shift, best first, with the ensemble's outputs."""
        if not self.folds:
            return {Correction(): []}
        corrected: dict[Correction, ByFold] = {correction: [] for correction in head_starts}
        by_fold = zip(self.folds, self.class_priors, self._ensemble(weights), strict=True)
        for fold, prior, plain in by_fold:
            outputs = torch.from_numpy(plain)
            for correction, results in corrected.items():
                seen = outputs[: len(fold.data.target)]
                ratio = label_shift.class_prior_ratio(seen, prior, correction)
                results.append(nn.functional.normalize(outputs * ratio, p=1).numpy())
        means = {c: weighted_mean(self._objective(p), self.folds) for c, p in corrected.items()}
        return {
            c: corrected[c] for c in sorted(corrected, key=lambda c: -means[c] - head_starts[c])
        }

    def fold_scores(self, weights: Mapping[str, float], corrected: ByFold) -> list[FoldScore]:
        """The signal is the confidence before the correction, which would inflate it."""
        by_fold = zip(self.folds, self._ensemble(weights), corrected, strict=True)
        return [
            fold.scored(
                self.metric.score(fold.held_out.y, outputs),
                self.metric.expected_score(plain, outputs.argmax(1)),
                self.context.preprocessor.sketch,
            )
            for fold, plain, outputs in by_fold
        ]

    def _ensemble(self, weights: Mapping[str, float]) -> ByFold:
        weighted = ([weight * p for p in self.outputs[name]] for name, weight in weights.items())
        return [np.sum(parts, axis=0) for parts in zip(*weighted, strict=True)]

    def _objective_at_best_prior(self, outputs: ByFold) -> list[float]:
        """Return the objective that outputs promise, before their class prior is corrected."""
        return self._objective([*map(self.metric.with_best_prior, outputs)])

    def _objective(self, outputs: ByFold) -> list[float]:
        return [
            (1 - BALANCE) * self.metric.score(fold.held_out.y, p)
            + BALANCE * BalancedAccuracy().score(fold.held_out.y, p)
            for fold, p in zip(self.folds, outputs, strict=True)
        ]
