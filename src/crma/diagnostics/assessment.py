"""Assessing a fitted classifier on the target, without the target's labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch

from crma.data.adaptation import AdaptationData
from crma.data.finding import Finding, worst
from crma.diagnostics import distances
from crma.diagnostics.calibration import Calibrator
from crma.diagnostics.estimate import (
    FITTED,
    FOR_ENSEMBLES,
    Estimate,
    FoldScore,
    Prospects,
    after_collapse,
    estimate,
    towards_chance,
)
from crma.diagnostics.novelty import NoveltyDetector
from crma.diagnostics.stability import stability
from crma.methods.base import Classifier
from crma.methods.ensemble import WeightedEnsemble
from crma.modalities import Preprocessor
from crma.tasks.classification import rare_classes
from crma.tasks.collapse import Collapse, suspected
from crma.tasks.metrics import Metric
from crma.training import inference

# Of the target: enough to measure a share to a point, or to three points where it costs more.
MOST_SAMPLES, PERTURBED_SAMPLES = 10_000, 1000
MOST_NUMBERS = 100_000_000  # in those samples
NEARLY_ALL = 0.98
MEMORISED = 200  # A network is stable on fewer samples, whether it is right or not.


@dataclass(frozen=True)
class Assessment:
    estimate: Estimate
    metric: Metric
    signal: float
    distance: float
    folds: Sequence[FoldScore]
    collapse: Collapse | None
    findings: Sequence[Finding]
    calibrator: Calibrator
    novelty: NoveltyDetector


def assess(
    classifier: Classifier,
    data: AdaptationData,
    *,
    preprocessor: Preprocessor,
    metric: Metric,
    folds: Sequence[FoldScore] = (),
    prospects: Prospects | None = None,
    findings: Sequence[Finding] = (),
) -> Assessment:
    """Without an ensemble's `prospects`, the classifier's stability is measured."""
    fitting_in = MOST_NUMBERS // math.prod(data.target.values.shape[1:])
    n_samples = min(MOST_SAMPLES, max(fitting_in, PERTURBED_SAMPLES))
    values = data.target.random_values(n_samples, np.random.default_rng(0))
    probabilities = inference.probabilities(classifier, values, preprocessor.inference_batch_size)
    constants = FOR_ENSEMBLES if prospects else FITTED
    if prospects:
        signal, agreement = prospects
    else:
        agreement = 1
        first = values[:PERTURBED_SAMPLES], probabilities[:PERTURBED_SAMPLES]
        signal = stability(classifier, *first, preprocessor=preprocessor, metric=metric)
        if len(values) < MEMORISED and folds:
            signal = min(signal, fmean(fold.signal for fold in folds))
    label_counts = np.bincount(probabilities.argmax(1), minlength=data.n_classes)
    source_counts = data.class_counts().sum(0)
    signal = min(signal, metric.ceiling(label_counts > 0, rare_classes(source_counts)))

    distance = distances.to_sources(data, preprocessor.sketch)
    usual = math.inf if folds else distances.between_sources(data, preprocessor.sketch)
    status, collapse = worst(finding.status for finding in findings), classifier.collapse
    estimated = estimate(
        Prospects(signal, agreement),
        distance,
        metric.effective_samples(len(data.target), source_counts),
        folds,
        constants=constants,
        between_sources=usual,
    )
    estimated = towards_chance(estimated, data.n_classes, status)
    # With no doubts, the model was seen to bear so large a shift, and missing classes are real.
    # But one label for nearly all is suspect on any target that is further off than the folds were.
    is_one_label = label_counts.max() >= NEARLY_ALL * label_counts.sum()
    is_suspect = is_one_label and distance > max((f.distance for f in folds), default=math.inf)
    if not collapse and status != "unreliable" and (estimated.doubts or is_suspect):
        collapse = suspected(label_counts, source_counts)
    if collapse:
        estimated = after_collapse(estimated, collapse, metric)

    outputs = torch.from_numpy(probabilities)
    if metric.is_mean_over_samples or status == "unreliable":
        calibrator = Calibrator.fit(outputs, estimated.value)
    else:  # An ensemble's prior then serves the metric, and is no belief about the class shares.
        weights = classifier.class_prior_ratio if isinstance(classifier, WeightedEnsemble) else 1.0
        calibrator = Calibrator(
            inverse_temperature=1.0, decision_weights=torch.as_tensor(weights).cpu().clone()
        )
    return Assessment(
        estimate=estimated,
        metric=metric,
        signal=signal,
        distance=distance,
        folds=folds,
        collapse=collapse,
        findings=findings,
        calibrator=calibrator,
        novelty=NoveltyDetector.fit(data, values, outputs, preprocessor.sketch),
    )
