"""Assessing a fitted regressor on the target: its intervals, its estimated error, its verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crma.data.adaptation import AdaptationData
from crma.data.finding import LEAST_ROWS, Finding, worst
from crma.data.purposes import CORRECT
from crma.diagnostics import distances
from crma.diagnostics.assessment import target_sample
from crma.diagnostics.estimate import (
    FOR_ENSEMBLES,
    OUT_OF_RANGE,
    STANDARD_ERRORS,
    UNVALIDATED,
    Estimate,
    FoldScore,
)
from crma.diagnostics.intervals import HeldOut, PredictionIntervals
from crma.diagnostics.novelty import NoveltyDetector
from crma.diagnostics.verdict import about_doubts, fold_summary, with_findings
from crma.io.summary import Verdict
from crma.methods.base import Classifier
from crma.modalities import Preprocessor
from crma.tasks.error_metrics import ErrorMetric
from crma.tasks.regression import Regression
from crma.training import inference

# The parts of half the estimate's interval, as logarithms of a factor.
LEAST_WIDTH, WIDTH_PER_SCATTER, DOUBT_WIDTH, MEASURED_WIDTH = 0.2, 1.8, 0.5, 0.1
ERROR_VARIATION = 0.9  # The standard deviation of absolute errors is about this times their mean.
UNSEEN_OFFSET = 0.3  # standard deviations of the outcome, where no fold had a new site's offset
LEAST_GAIN = 0.03  # of a constant's error. A smaller one in the folds may be luck.
OFFSET_DOUBT = 0.4  # The error of a predicted offset is about this share of it.
IF_WRONG = 1.5  # A shift that is wrong may be off by so many times its size.
CLEARLY_MORE = 1.25  # times an error
ASSUMES_A_WHOLE_SITE = (
    "the predictions were shifted to suit a site that differs as the sources do, which is wrong "
    "if the target is a special part of one or differs in another way"
)
TINY = 1e-300


@dataclass(frozen=True)
class RegressionAssessment:
    estimate: Estimate
    baseline: float  # the error of one answer for all
    metric: ErrorMetric
    signal: float
    distance: float
    folds: Sequence[FoldScore]
    findings: Sequence[Finding]
    calibrator: PredictionIntervals
    novelty: NoveltyDetector

    def verdict(self, noun: str, n_copies: int, n_samples: int) -> Verdict:
        estimate, shown = self.estimate, self.metric.shown
        may_be_useless = estimate.value >= (1 - LEAST_GAIN) * self.baseline
        sentences = [
            f"Estimated {self.metric.title} {shown(estimate.value)}, likely between "
            f"{shown(estimate.low)} and {shown(estimate.high)}. Giving every {noun} one typical "
            f"value would score an estimated {shown(self.baseline)}"
            f"{', so the model may be no better than that' * may_be_useless}."
        ]
        cautions = about_doubts(estimate, n_copies / n_samples, noun)
        is_doubtful = cautions or may_be_useless
        return Verdict(
            status=worst([*(f.status for f in self.findings), "doubtful" if is_doubtful else "ok"]),
            text=" ".join([*with_findings(sentences, self.findings), *cautions]),
            metric=self.metric.name,
            commonest_class=None,
            baseline=self.baseline,
            copies=n_copies,
            doubts=estimate.doubts,
            collapse=None,
            signal=self.signal,
            distance=self.distance,
            rehearsals=[*map(fold_summary, self.folds)],
        )


def as_probabilities(outputs: Tensor, task: Regression) -> Tensor:
    """Return each output's range as if it were a sure class, [N, K]."""
    ranges = torch.from_numpy(task.ranges(task.decode(outputs[:, 0]).numpy()))
    return functional.one_hot(ranges, len(task.classes)).float()


def assess(
    regressor: Classifier,
    data: AdaptationData,
    held_out: Sequence[HeldOut],
    *,
    preprocessor: Preprocessor,
    metric: ErrorMetric,
    findings: Sequence[Finding],
    site_offset: float,
    assumed_shift: float,
) -> RegressionAssessment:
    """With target labels, the errors in `held_out` have been brought to the size of theirs.

    The predictions were moved by `assumed_shift`, of which the folds' trend gave `site_offset`.
    That is right for a whole site like the sources, and only labels can show that this is one.
    """
    task, values = data.task, target_sample(data)
    assert isinstance(task, Regression)
    batch_size, sketch = preprocessor.inference_batch_size, preprocessor.sketch
    outputs = torch.from_numpy(inference.probabilities(regressor, values, batch_size))
    n_labelled = sum(int((s.purposes != CORRECT).sum()) for s in data.sources)
    distance = distances.to_sources(data.without_target_labels(), sketch)
    y = torch.from_numpy(np.concatenate([s.outcomes[s.rows] for s in data.sources]))
    of_constant = torch.tensor(
        [task.encode(np.array(metric.best_constant(task.decode(y).numpy()))).item(), 0]
    )
    folds = held_out or [HeldOut("", False, 1, distance, of_constant.expand(len(y), 2), y)]
    weights = [fold.weight for fold in folds]

    usual = PredictionIntervals.fit(folds, task, metric)
    scores = [_scored(fold, usual, task, metric) for fold in folds]
    biases = np.log([(each.score + TINY) / (each.signal + TINY) for each in scores])
    bias = np.average(biases, weights=weights)
    scatter = np.average((biases - bias) ** 2, weights=weights) ** 0.5
    by_constant = [
        metric.of_errors((task.decode(f.y) - task.decode(of_constant[:1])).numpy()) for f in folds
    ]
    gain = (np.dot([each.score for each in scores], weights) + TINY) / (
        np.dot(by_constant, weights) + TINY
    )

    widening, doubts, noise = 1.0, [], float(usual.noise)
    excess = distance / (max(f.distance for f in folds) + 1e-6) / FOR_ENSEMBLES.out_of_range
    if not n_labelled and not any(fold.whole_source for fold in folds):
        widening, doubts = math.hypot(1, UNSEEN_OFFSET / noise), [UNVALIDATED]
    if not n_labelled and excess > 1:
        # The further off the target is, the nearer the errors come to the outcome's whole spread.
        widening = max(widening, min(excess**0.5, 2), (1 - 1 / excess) / noise)
        doubts.append(OUT_OF_RANGE)
    if sum(len(fold.y) for fold in held_out) < LEAST_ROWS:
        doubts.append("the model was tested on very few samples")
    if is_broken := worst(finding.status for finding in findings) == "unreliable":
        widening = max(widening, 1.5 / noise)
    if not n_labelled:
        widening = math.hypot(widening, OFFSET_DOUBT * site_offset / noise)
    intervals = usual.widened(widening)
    signal = intervals.expected_error(outputs, task, metric)
    unwidened = math.exp(bias) * usual.expected_error(outputs, task, metric)
    value, baseline = math.exp(bias) * signal, float(unwidened / gain)
    if n_labelled:  # The corrected model knows the target's own level and spread.
        truths = usual.simulated(outputs, task).numpy()
        baseline = math.exp(bias) * metric.of_errors(truths - metric.best_constant(truths))

    by_chance = STANDARD_ERRORS * ERROR_VARIATION * metric.power
    widths = [by_chance / len(data.target) ** 0.5, *[DOUBT_WIDTH] * (len(doubts) + is_broken)]
    widths += [by_chance / sum(len(fold.y) for fold in folds) ** 0.5]
    unlabelled = math.hypot(LEAST_WIDTH, WIDTH_PER_SCATTER * scatter)
    measured = math.hypot(MEASURED_WIDTH, by_chance / (n_labelled + 2) ** 0.5)
    factor = math.exp(math.hypot(*widths, measured if n_labelled else unlabelled))
    low, high = min(value, unwidened) / factor, value * factor
    if not n_labelled:
        undone = usual.simulated(outputs - torch.tensor([IF_WRONG * assumed_shift, 0]), task)
        otherwise = metric.of_errors((undone - usual(outputs[: len(undone)], task)[:, :1]).numpy())
        if otherwise > CLEARLY_MORE * unwidened and otherwise > high / CLEARLY_MORE:
            high = max(high, otherwise * math.exp(LEAST_WIDTH))
            doubts.append(ASSUMES_A_WHOLE_SITE)
    return RegressionAssessment(
        estimate=Estimate(value, low, high, doubts, max(excess, 1)),
        baseline=baseline,
        metric=metric,
        signal=signal,
        distance=distance,
        folds=scores if held_out else [],
        findings=findings,
        calibrator=intervals,
        novelty=NoveltyDetector.fit(data, values, as_probabilities(outputs, task), sketch),
    )


def _scored(
    fold: HeldOut, intervals: PredictionIntervals, task: Regression, metric: ErrorMetric
) -> FoldScore:
    """Its signal is the error that the intervals lead one to expect."""
    score = intervals.error(fold, task, metric)
    signal = intervals.expected_error(fold.outputs, task, metric)
    return FoldScore(fold.name, fold.whole_source, fold.weight, score, signal, fold.distance)
