"""Assessing a fitted classifier on the target, without the target's labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crma.config.settings import Settings
from crma.data.adaptation import AdaptationData
from crma.data.domain import row_hashes
from crma.data.finding import LEAST_ROWS, Finding, worst
from crma.diagnostics import decision_rule, distances
from crma.diagnostics.calibration import Calibrator
from crma.diagnostics.decision_rule import DecisionRule
from crma.diagnostics.estimate import (
    FITTED,
    FOR_ENSEMBLES,
    Estimate,
    FoldScore,
    NewGroup,
    Prospects,
    after_collapse,
    carried_over,
    estimate,
    towards_chance,
    with_new_classes,
)
from crma.diagnostics.measurement import HeldOutLabels, joined, measured_gain
from crma.diagnostics.novelty import NoveltyDetector
from crma.diagnostics.stability import stability
from crma.methods.base import Classifier
from crma.modalities import Preprocessor
from crma.tasks.classification import rare_classes
from crma.tasks.collapse import Collapse, is_one_label, suspected
from crma.tasks.metrics import Accuracy, Floats, Metric, threshold_weights
from crma.tasks.risk_metrics import Auc
from crma.training import inference

# Of the target: enough to measure a share to a point, or to three points where it costs more.
MOST_SAMPLES, PERTURBED_SAMPLES = 10_000, 1000
MOST_NUMBERS = 100_000_000  # in those samples
MEMORISED = 200  # A network is stable on fewer samples, whether it is right or not.


class Evidence(NamedTuple):
    """What is known of a model's score in one metric."""

    prospects: Prospects | None = None  # of an ensemble. A network's stability is measured instead.
    folds: Sequence[FoldScore] = ()


@dataclass(frozen=True)
class Assessment:
    estimate: Estimate  # in the metric
    accuracy: Estimate  # the same, unless the metric is no kind of accuracy
    auc: Estimate | None  # for two classes
    metric: Metric
    signal: float
    distance: float
    folds: Sequence[FoldScore]
    collapse: Collapse | None
    findings: Sequence[Finding]
    calibrator: Calibrator
    rule: DecisionRule
    novelty: NoveltyDetector
    new_groups: Sequence[NewGroup]
    gain: float | None  # that a correction by the target's labels is expected to bring


def target_sample(data: AdaptationData) -> NDArray[Any]:
    """Return the target's samples that a model is assessed on, in random order."""
    fitting_in = MOST_NUMBERS // math.prod(data.target.values.shape[1:])
    n_samples = min(MOST_SAMPLES, max(fitting_in, PERTURBED_SAMPLES))
    return data.target.random_values(n_samples, np.random.default_rng(0))


class Assessor:
    """`risk_ratio` [K] takes from the classifier's outputs what only serves the metric."""

    def __init__(
        self,
        classifier: Classifier,
        data: AdaptationData,
        *,
        preprocessor: Preprocessor,
        metric: Metric,
        risk_ratio: Tensor | None = None,
        findings: Sequence[Finding] = (),
        labels: HeldOutLabels | None = None,
    ) -> None:
        self.classifier, self.data, self.preprocessor = classifier, data, preprocessor
        self.metric, self.findings, self.held_out = metric, findings, labels
        self.risk_ratio = torch.ones(data.n_classes) if risk_ratio is None else risk_ratio
        self.status = worst(finding.status for finding in findings)
        self.values, batch_size = target_sample(data), preprocessor.inference_batch_size
        self.outputs = inference.probabilities(classifier, self.values, batch_size)
        self.labels = metric.labels(self.outputs)
        self.label_counts = np.bincount(self.labels, minlength=data.n_classes)
        self.source_counts = data.class_counts().sum(0)
        self.distance = distances.to_sources(data.without_target_labels(), preprocessor.sketch)

    def assess(self, evidence: Evidence, of_auc: Evidence, settings: Settings) -> Assessment:
        metric, outputs = self.metric, torch.from_numpy(self.outputs)
        prospects = self._prospects(evidence)
        estimated = self._estimate(metric, prospects, evidence)
        if collapse := self._collapse(estimated, evidence.folds):
            estimated = after_collapse(estimated, collapse, metric)
        novelty = NoveltyDetector.fit(self.data, self.values, outputs, self.preprocessor.sketch)
        groups = self._new_groups(novelty)
        unmeasured = with_new_classes(estimated, groups)
        estimated = self._measured(unmeasured, metric)
        is_in_doubt = bool(collapse) or estimated.excess > 1 or not evidence.prospects
        if self.held_out and self.held_out.settle_doubts and metric.is_mean_over_samples:
            is_in_doubt = True  # The labels know better than the folds how sure to be.
        calibrator = self._calibrator(estimated.value, is_in_doubt)
        risks = calibrator(outputs).numpy()
        weights = self._decision_weights(calibrator, risks, settings)
        labels, promised = (risks * weights).argmax(1), metric.expected_score(risks, self.labels)

        def of_final_labels(other: Metric) -> Estimate:
            if self.held_out and other.is_an_accuracy:
                return self._measured_by_rule(unmeasured, other, calibrator, weights)
            return carried_over(estimated, promised, other.expected_score(risks, labels))

        accuracy, least_confidence = of_final_labels(Accuracy()), 0.0
        if settings.abstain:
            confidence = risks[np.arange(len(risks)), labels]
            least_confidence = decision_rule.least_confidence_for(
                settings.abstain, confidence, accuracy.value, accuracy.low
            )
        in_metric = of_final_labels(metric) if settings.sets_threshold else estimated
        auc = in_metric if isinstance(metric, Auc) else None
        if metric.positive is not None and not (auc or collapse):
            expected = Prospects(Auc().expected_score(risks, labels))
            auc = self._measured(self._estimate(Auc(), of_auc.prospects or expected, of_auc), Auc())
        return Assessment(
            estimate=in_metric,
            accuracy=in_metric if metric.is_an_accuracy else accuracy,
            auc=auc,
            metric=metric,
            signal=prospects.signal,
            distance=self.distance,
            folds=evidence.folds,
            collapse=collapse,
            findings=self.findings,
            calibrator=calibrator,
            rule=DecisionRule(decision_weights=weights, least_confidence=least_confidence),
            novelty=novelty,
            new_groups=groups,
            gain=self._gain(risks),
        )

    def _new_groups(self, novelty: NoveltyDetector) -> list[NewGroup]:
        if not len(chances := novelty.groups.chances.tolist()):
            return []
        members = novelty.groups(self.preprocessor.sketch(self.values)).numpy()
        labels = (self.labels[members == index] for index in range(len(chances)))
        return [
            NewGroup(len(y) / len(members), chance, int(np.bincount(y).argmax()))
            for y, chance in zip(labels, chances, strict=True)
        ]

    def _measured(self, estimated: Estimate, metric: Metric) -> Estimate:
        if not self.held_out:
            return estimated
        ratio, rest = self.risk_ratio.numpy(), self._is_unlabelled
        return joined(
            estimated, self.held_out, self.outputs, rest=rest, risk_ratio=ratio, metric=metric
        )

    def _measured_by_rule(
        self, unmeasured: Estimate, other: Metric, calibrator: Calibrator, weights: Floats
    ) -> Estimate:
        """Return the `other` score of the labels that the decision `weights` give."""

        def decided(outputs: Floats) -> Floats:
            return np.asarray(calibrator(torch.from_numpy(outputs)).numpy() * weights)

        assert self.held_out
        before, final = self.held_out.uncorrected, decided(self.outputs)
        before = self.outputs if before is None else before
        scores = (metric.score_against(final / weights, before) for metric in (self.metric, other))
        return joined(
            carried_over(unmeasured, *scores),
            replace(self.held_out, outputs=decided(self.held_out.outputs), uncorrected=before),
            final,
            rest=self._is_unlabelled,
            risk_ratio=1 / weights,
            metric=other,
        )

    @cached_property
    def _is_unlabelled(self) -> NDArray[np.bool_]:
        """Which of `values` the estimate is for. If next to none is left, it is for new samples."""
        labelled = self.data.target_labels
        assert labelled
        is_unlabelled = ~np.isin(row_hashes(self.values), row_hashes(labelled.x))
        return is_unlabelled | (is_unlabelled.sum() < LEAST_ROWS)

    def _gain(self, risks: Floats) -> float | None:
        if not self.held_out or (before := self.held_out.uncorrected) is None:
            return None
        now, earlier = (self.metric.score_against(risks, each) for each in (self.outputs, before))
        return measured_gain(now - earlier, self.held_out, self.metric)

    def _prospects(self, evidence: Evidence) -> Prospects:
        ceiling = self.metric.ceiling(self.label_counts > 0, rare_classes(self.source_counts))
        if evidence.prospects:
            return evidence.prospects._replace(signal=min(evidence.prospects.signal, ceiling))
        first = self.values[:PERTURBED_SAMPLES], self.outputs[:PERTURBED_SAMPLES]
        signal = stability(
            self.classifier, *first, preprocessor=self.preprocessor, metric=self.metric
        )
        if len(self.values) < MEMORISED and evidence.folds:
            signal = min(signal, fmean(fold.signal for fold in evidence.folds))
        return Prospects(min(signal, ceiling))

    def _estimate(self, metric: Metric, prospects: Prospects, evidence: Evidence) -> Estimate:
        data = self.data
        usual = estimate(
            prospects,
            self.distance,
            metric.effective_samples(len(data.target), self.source_counts),
            evidence.folds,
            constants=FOR_ENSEMBLES if evidence.prospects else FITTED,
            between_sources=math.inf if evidence.folds else self._between_sources,
        )
        return towards_chance(usual, metric.chance(data.smoothed_shares()), self.status)

    @cached_property
    def _between_sources(self) -> float:
        return distances.between_sources(
            self.data.without_target_labels(), self.preprocessor.sketch
        )

    def _collapse(self, estimated: Estimate, folds: Sequence[FoldScore]) -> Collapse | None:
        """With no doubts, the model was seen to bear such a shift, and missing classes are real.

        But one label for nearly all is suspect on any target that is further off than the folds.
        """
        is_measured = self.held_out and self.held_out.settle_doubts
        if self.classifier.collapse or self.status == "unreliable" or is_measured:
            return self.classifier.collapse
        is_beyond = self.distance > max((fold.distance for fold in folds), default=math.inf)
        if estimated.doubts or (is_beyond and is_one_label(self.label_counts)):
            return suspected(self.label_counts, self.source_counts)
        return None

    def _calibrator(self, estimated: float, is_in_doubt: bool) -> Calibrator:
        """Scale the confidence to the estimate, which moves the mean probabilities a little.

        So risks are left as the folds calibrated them, unless the estimate `is_in_doubt`.
        """
        metric, ratio = self.metric, self.risk_ratio
        favours_classes = not metric.is_mean_over_samples or bool(ratio.max() > 1.001 * ratio.min())
        if self.status == "unreliable":
            metric, ratio, favours_classes = Accuracy(), torch.ones(self.data.n_classes), False
        elif not is_in_doubt and (favours_classes or metric.positive is not None):
            return Calibrator(inverse_temperature=1.0, class_prior_ratio=ratio)
        return Calibrator.fit(
            torch.from_numpy(self.outputs),
            ratio,
            keeps_shares=favours_classes,  # Otherwise the label must stay the likeliest class.
            expected_score=lambda risks: metric.expected_score(risks.numpy(), self.labels),
            estimate=estimated,
        )

    def _decision_weights(
        self, calibrator: Calibrator, risks: Floats, settings: Settings
    ) -> Floats:
        """Without a threshold from the user, they give the labels that the outputs gave."""
        if (positive := self.metric.positive) is not None and settings.sets_threshold:
            threshold = settings.threshold or decision_rule.threshold_for(
                settings.sensitivity or 1, risks[:, positive]
            )
            return threshold_weights(threshold, positive)
        weights = self.metric.decision_weights(self.outputs) ** float(
            calibrator.inverse_temperature
        )
        return np.asarray(weights / calibrator.class_prior_ratio.numpy(), np.float32)
