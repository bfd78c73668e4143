"""From the candidates' probabilities to one ensemble: its weights, its prior and its prospects."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crma.diagnostics.assessment import Evidence
from crma.diagnostics.estimate import FoldScore, Prospects
from crma.selection import label_shift
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData
from crma.selection.cross_validation import CrossValidation, Outputs
from crma.selection.folds import Fold, weighted_mean
from crma.selection.label_shift import Correction
from crma.selection.signals import (
    TargetGeometry,
    evenness,
    label_shift_of_sources,
    misfit_of_centring,
    scarcity,
)
from crma.selection.weighting import FITTED, Selector, Signals
from crma.tasks import collapse
from crma.tasks.metrics import BalancedAccuracy
from crma.tasks.risk_metrics import Auc

LEAST_TO_ADAPT = 20  # target rows
EMPTIED = 0.2  # Stricter than for a lone model, since another candidate can take this one's place.
# Balanced accuracy's part in choosing a prior, so that ignoring a class does not pay.
BALANCE = 0.1
STACKING_FLOOR = 0.05  # A candidate that the folds have no use for may still suit the target.
LOW_RISK = 0.25
CLEAR_MISFIT = 0.1  # Centring leaves the target about a tenth further from the classes.


@dataclass(frozen=True)
class Decision:
    weights: dict[str, float]
    correction: Correction
    class_prior_ratio: Tensor
    outputs: Tensor  # of the finished ensemble, on the target
    prospects: Prospects
    folds: list[FoldScore]
    risk_ratio: Tensor  # from those outputs to the probabilities at the target's class shares
    of_auc: Evidence  # for two classes


class Contest:
    """The candidates' results in the folds and on the target.

    `predict` returns a candidate's probabilities for the target, and fits it if need be.
    """

    def __init__(
        self,
        candidates: Mapping[str, Candidate],
        data: PooledData,
        validation: CrossValidation,
        predict: Callable[[str], Tensor],
    ) -> None:
        self.candidates, self.data, self.validation = candidates, data, validation
        self.predict, self.metric = predict, validation.metric
        self.adapts = len(data.target) >= LEAST_TO_ADAPT
        self.scores = {name: validation.scores(name) for name in candidates}
        self.collapsed: dict[str, collapse.Collapse] = {}
        self._outputs: Outputs = {}

    def on_target(self, name: str) -> Tensor:
        if name not in self._outputs:
            self._outputs |= self.validation.calibrated({name: self.predict(name)})
            labels, plain = (_label_counts(p) for p in (self._outputs[name], self._plain_outputs))
            emptied = EMPTIED if len(self.candidates) > 1 else collapse.EMPTIED
            if fell := collapse.between(labels, plain, self._source_counts, emptied=emptied):
                self.collapsed[name] = fell
        return self._outputs[name]

    def signals(self, selector: Selector = FITTED) -> dict[str, Signals]:
        """Return the signals of the candidates that are in the running."""
        folds, signals = self.validation.folds, {}
        is_shifted = any(fold.whole_source for fold in folds)
        for name, weight in self.validation.stacking_weights().items():
            score = weighted_mean(self.scores[name], folds)
            stacking = math.log(weight + STACKING_FLOOR)
            few = scarcity(self.data) * self.candidates[name].needs_few_samples
            signals[name] = Signals(score * is_shifted, score * (not is_shifted), stacking, few)
        promising = selector.weights(signals)
        signals = {
            n: s for n, s in signals.items() if n in promising or not self.candidates[n].is_slow
        }
        if not self.adapts:
            return signals
        for name in signals:
            outputs = self.on_target(name)
            signals[name] = signals[name]._replace(
                scatter=self._geometry.scatter(outputs.argmax(1)),
                evenness=evenness(_label_counts(outputs)),
            )
            if self.candidates[name].removes_offset:
                signals[name] = signals[name]._replace(
                    separation=self._geometry.separation,
                    misfit_of_centring=self._misfit,
                    label_shift_of_sources=label_shift_of_sources(self.data),
                )
        return {
            n: s
            for n, s in signals.items()
            if not (n in self.collapsed and self.candidates[n].uses_target)
        }

    def decide(self, selector: Selector = FITTED) -> Decision:
        weights = self._weights(selector)
        members = {name: self.on_target(name) for name in weights}
        plain, calibration = _mean(members, weights), self._calibration(weights)
        correction = self._correction(weights, calibration)
        ratio, at_target = (
            label_shift.class_prior_ratio(
                plain[: len(plain) * self.adapts], self.data.class_prior, c, calibration
            )
            for c in (correction, Correction(self._strength))
        )
        outputs = torch.nn.functional.normalize(plain * ratio, p=1)
        sketch, fold_scores, auc_scores = self.data.context.preprocessor.sketch, [], []
        for fold, held_out in zip(self.validation.folds, self.validation.outputs, strict=True):
            y, mean = fold.held_out.y, _mean(held_out, weights)
            corrected = self._corrected(fold, mean, correction, calibration)
            signal, agreement = self._prospects(held_out, weights, corrected)
            scored = fold.scored(self.metric.score(y, corrected.numpy()), signal, sketch, agreement)
            fold_scores.append(scored)
            if self.data.n_classes == 2 and y.min() < y.max():
                auc = Auc().score(y, mean.numpy())
                auc_scores.append(replace(scored, score=auc, signal=_expected_auc(mean)))
        prospects = self._prospects(members, weights, outputs)
        of_auc = (
            Evidence(prospects._replace(signal=_expected_auc(plain)), auc_scores)
            if auc_scores
            else Evidence()
        )
        return Decision(
            weights, correction, ratio, outputs, prospects, fold_scores, at_target / ratio, of_auc
        )

    def centring_misfits(self, name: str) -> bool:
        return self.candidates[name].removes_offset and self._misfit > CLEAR_MISFIT

    def _weights(self, selector: Selector) -> dict[str, float]:
        if len(self.candidates) > 1 and self.validation.folds:
            return selector.weights(self.signals(selector))
        safe = [n for n, c in self.candidates.items() if not (c.uses_target or c.needs_validation)]
        return dict.fromkeys(safe or self.candidates, 1 / len(safe or self.candidates))

    def _calibration(self, weights: Mapping[str, float]) -> Tensor:
        """Flattening a member's probabilities inflates a low risk. The folds show by how much."""
        folds, prior = self.validation.folds, self.data.class_prior
        if len(prior) > 2 or prior.min() > LOW_RISK or not folds:
            return torch.ones(len(prior))
        by_fold = [
            [
                _mean(outputs, weights).mean(0).numpy(),
                np.bincount(f.held_out.y, minlength=2) / len(f.held_out),
            ]
            for f, outputs in zip(folds, self.validation.outputs, strict=True)
        ]
        predicted, observed = torch.from_numpy(np.average(by_fold, 0, [f.weight for f in folds]))
        return label_shift.calibration_ratio(
            predicted, observed, sum(len(f.held_out) for f in folds)
        )

    def _correction(self, weights: Mapping[str, float], calibration: Tensor) -> Correction:
        handicaps = label_shift.corrections(self._source_counts, self.metric, self._strength)
        if len(handicaps) == 1 or not (folds := self.validation.folds):
            return min(handicaps, key=handicaps.__getitem__)

        def objective(correction: Correction) -> float:
            scores = []
            for fold, outputs in zip(folds, self.validation.outputs, strict=True):
                y, p = (
                    fold.held_out.y,
                    self._corrected(fold, _mean(outputs, weights), correction, calibration).numpy(),
                )
                scores.append(
                    (1 - BALANCE) * self.metric.score(y, p)
                    + BALANCE * BalancedAccuracy().score(y, p)
                )
            return weighted_mean(scores, folds) - handicaps[correction]

        return max(handicaps, key=objective)

    def _corrected(
        self, fold: Fold, outputs: Tensor, correction: Correction, calibration: Tensor
    ) -> Tensor:
        prior = torch.from_numpy(fold.data.smoothed_shares())
        seen = outputs[: len(fold.data.target) * self.adapts]
        return outputs * label_shift.class_prior_ratio(seen, prior, correction, calibration)

    def _prospects(
        self, members: Outputs, weights: Mapping[str, float], corrected: Tensor
    ) -> Prospects:
        """Return the signal, from the confidence before any correction, and the agreement."""
        plain, labels = _mean(members, weights), corrected.argmax(1)
        signal = self.metric.expected_score(plain.numpy(), self.metric.labels(corrected.numpy()))
        # Each member is corrected as the ensemble was.
        ratio = corrected / plain
        agreeing = {name: ((members[name] * ratio).argmax(1) == labels).float() for name in weights}
        return Prospects(signal, float(_mean(agreeing, weights).mean()))

    @cached_property
    def _strength(self) -> float:
        """How far to move towards the target's class shares."""
        adapts = self.adapts and len(self.candidates) > 1
        return label_shift.strength(self._misfit) if adapts else 0

    @cached_property
    def _geometry(self) -> TargetGeometry:
        return TargetGeometry(self.data)

    @cached_property
    def _misfit(self) -> float:
        return misfit_of_centring(self.data)

    @cached_property
    def _plain_outputs(self) -> Tensor:
        return self.data.on_target(self.data.kernel)

    @cached_property
    def _source_counts(self) -> NDArray[np.int64]:
        return self.data.adaptation.class_counts().sum(0)


def _mean(outputs: Outputs, weights: Mapping[str, float]) -> Tensor:
    return torch.stack([weight * outputs[name] for name, weight in weights.items()]).sum(0)


def _expected_auc(outputs: Tensor) -> float:
    return Auc().score_against(outputs.numpy(), outputs.numpy())


def _label_counts(outputs: Tensor) -> NDArray[np.int64]:
    return outputs.argmax(1).bincount(minlength=outputs.shape[1]).numpy()
