"""The part of a run's summary that says what to expect of its predictions."""

from typing import Any

import numpy as np

from crma.config.settings import Settings
from crma.data.adaptation import AdaptationData
from crma.diagnostics import prevalence
from crma.diagnostics.assessment import Assessment
from crma.diagnostics.decision_rule import Rates, expected_rates
from crma.diagnostics.estimate import Estimate
from crma.diagnostics.regression_assessment import RegressionAssessment
from crma.diagnostics.verdict import verdict
from crma.io.predictions import NumericPredictions, Predictions
from crma.io.summary import Abstention, GroupSummary, Interval, Outlook, RuleSummary, ValuesSummary
from crma.tasks.metrics import threshold_of
from crma.tasks.regression import Regression


def of_classes(
    assessment: Assessment,
    predictions: Predictions,
    data: AdaptationData,
    settings: Settings,
    n_copies: int,
    *,
    own: Predictions,
) -> Outlook:
    """`n_copies` of the target's samples are in a source too.

    The model's `own` predictions lack any labels that the user gave.
    """
    readable = predictions.is_readable
    is_out_of_range = assessment.estimate.excess > 1 or bool(assessment.collapse)
    shares = prevalence.class_shares(
        predictions.probabilities[readable],
        data.without_target_labels().class_counts(),
        is_out_of_range=is_out_of_range,
    )
    judged = verdict(assessment, predictions, data.target.raw.noun, n_copies)
    if judged["status"] == "unreliable":
        shares[:, 1:] = 0, 1
    by_class = zip(predictions.classes, shares.round(4).tolist(), strict=True)
    return Outlook(
        estimate=_rounded(assessment.estimate),
        estimated_accuracy=_rounded(assessment.accuracy),
        estimated_auc=_rounded(assessment.auc) if assessment.auc else None,
        class_shares={n: Interval(value=x, low=low, high=high) for n, (x, low, high) in by_class},
        decision_rule=_rule(assessment, own, settings),
        predicted_values=None,
        new_groups=[
            GroupSummary(share=round(g.share, 4), taken_for=predictions.classes[g.taken_for])
            for g in assessment.new_groups
        ],
        verdict=judged,
        predicted=predictions.counts(),
    )


def of_numbers(
    assessment: RegressionAssessment,
    predictions: NumericPredictions,
    data: AdaptationData,
    n_copies: int,
) -> Outlook:
    task, estimate, readable = data.task, assessment.estimate, predictions.is_labelled
    assert isinstance(task, Regression)
    values = predictions.values[readable]
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95]).round(task.decimals).tolist()
    width = round(float(np.median(np.diff(predictions.intervals[readable]))), task.decimals)
    counts = np.bincount(task.ranges(values), minlength=data.n_classes).tolist()
    return Outlook(
        estimate=Interval(value=estimate.value, low=estimate.low, high=estimate.high),
        estimated_accuracy=None,
        estimated_auc=None,
        class_shares=None,
        decision_rule=None,
        predicted_values=ValuesSummary(median=median, low=low, high=high, interval_width=width),
        new_groups=[],
        verdict=assessment.verdict(data.target.raw.noun, n_copies, len(values)),
        predicted=dict(zip(task.classes, counts, strict=True)),
    )


def _rounded(estimate: Estimate) -> Interval:
    value, low, high = (round(x, 4) for x in (estimate.value, estimate.low, estimate.high))
    return Interval(value=value, low=low, high=high)


def _rule(assessment: Assessment, predictions: Predictions, settings: Settings) -> RuleSummary:
    weights, positive = np.asarray(predictions.decision_weights), assessment.metric.positive
    readable, threshold = predictions.is_readable, threshold_of(weights, positive)
    rates: dict[str, Any] = dict.fromkeys(Rates._fields)
    if (risk := predictions.risk) is not None:
        is_positive = predictions.label_indices == positive
        flagged, cleared = (
            (predictions.is_labelled & side)[readable].astype(np.float64)
            for side in (is_positive, ~is_positive)
        )
        rates = {
            n: round(x, 4)
            for n, x in expected_rates(risk[readable], flagged, cleared)._asdict().items()
        }
    kind: Any = "likeliest" if np.allclose(weights, weights.max(), rtol=1e-3, atol=0) else "metric"
    abstention = None
    if settings.abstain:
        abstention = Abstention(
            accuracy=settings.abstain,
            least_confidence=round(predictions.least_confidence, 4),
            share=round(float(predictions.is_labelled[readable].mean()), 4),
        )
    return RuleSummary(
        kind="threshold" if settings.threshold else "sensitivity" if settings.sensitivity else kind,
        positive=predictions.positive,
        threshold=threshold and round(threshold, 4),
        sensitivity=rates["sensitivity"],
        specificity=rates["specificity"],
        precision=rates["precision"],
        abstention=abstention,
    )
