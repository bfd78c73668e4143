"""Scoring a finished classifier against known labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.data.raw import RawDomain
from crma.diagnostics import risk_scores
from crma.diagnostics.bootstrap import Measured
from crma.diagnostics.truth import Truth
from crma.errors import CrmaError, list_of
from crma.io.predictions import Answers
from crma.progress import Reporter
from crma.tasks.classes import class_key
from crma.tasks.labels import match_class
from crma.tasks.metrics import Accuracy, BalancedAccuracy, Floats, Labels
from crma.tasks.risk_metrics import auc_of_counts

Metrics = dict[str, Measured | None]  # None where the samples are too few to measure one
AUC_LEVELS = 1000  # for each of many classes


@dataclass(frozen=True)
class Scores:
    data: str  # what was scored
    samples: int
    accuracy: float
    low: float  # the ends of its 95% interval, if the samples are a random draw
    high: float
    balanced_accuracy: float  # the mean of the classes' accuracies
    commonest_class_accuracy: float  # of always answering the commonest class among these samples
    classes: dict[str, dict[str, float]]  # each one's `samples`, `accuracy` (recall), `precision`
    confusion: dict[str, dict[str, int]]  # for each true class, how often each answer was given
    calibration: list[dict[str, float]]  # by tenths of `confidence`: `samples` and `accuracy`
    calibration_error: float  # the mean gap between those two
    unreadable: list[str]  # images that are in none of these figures
    trained_on: int = 0  # samples that are in none of them either
    of_target: bool = False  # whether these are known to be the run's own labels of its target
    abstained: int = 0  # samples with no label, which are left out of the accuracy
    abstains_on_all: bool = False  # If so, these scores are of the labels that it withheld.
    subjects: int | None = None  # if the intervals allow for several samples of one subject
    metrics: Metrics = field(default_factory=dict)  # each with its 95% interval
    risk: dict[str, Any] | None = None  # for two classes: the mean risk, the true share, the curves
    by: str | None = None
    subgroups: dict[str, dict[str, Any]] = field(
        default_factory=dict
    )  # `samples`, `subjects`, `metrics`


def score(answers: Answers, truth: Truth, reporter: Reporter, auc: bool = False) -> Scores:
    """With more than two classes, the `auc` takes a while, and is measured only on request."""
    from sklearn.metrics import precision_recall_fscore_support  # slow to import

    is_readable = ~np.isnan(answers.confidence)
    readable = truth.rows(is_readable)
    names, y_true = _true_classes(truth.raw, readable, answers.classes, reporter)
    abstains_on_all = bool(answers.abstained[readable].all())
    if abstains_on_all and answers.probabilities.size:
        answers = replace(answers, abstained=np.zeros_like(answers.abstained))
    rows = readable[~answers.abstained[readable]]
    if not len(rows):
        raise CrmaError(
            f"The model abstains on every sample in {truth.raw}, so there is no label to score. "
            "To score the labels that it withheld, give a table of the samples with their true "
            "labels, and with no column crma_review."
        )
    true, predicted = y_true[rows], answers.label_indices[rows]
    confusion = defaultdict[str, dict[str, int]](dict)
    for (actual, given), n in Counter(zip(true.tolist(), predicted.tolist(), strict=True)).items():
        confusion[names[actual]][names[given]] = n
    precisions, recalls, _, sizes = precision_recall_fscore_support(
        true, predicted, labels=[*map(names.index, confusion)], average=None, zero_division=0
    )
    bins = _calibration(answers.confidence[rows].astype(np.float64), true == predicted)
    gaps = (each["samples"] * abs(each["confidence"] - each["accuracy"]) for each in bins)
    measure = _Measure(answers, y_true, truth, auc)
    metrics, bootstrap = measure.metrics(readable), truth.bootstrap(readable)
    assert metrics["accuracy"]
    return Scores(
        data=str(truth.raw),
        samples=len(true),
        accuracy=Accuracy().compute(true, predicted),
        low=metrics["accuracy"]["low"] or 0.0,
        high=metrics["accuracy"]["high"] or 1.0,
        balanced_accuracy=BalancedAccuracy().compute(true, predicted),
        commonest_class_accuracy=int(sizes.max()) / len(true),
        classes={
            name: {"samples": int(size), "accuracy": float(recall), "precision": float(precision)}
            for name, size, recall, precision in zip(
                confusion, sizes, recalls, precisions, strict=True
            )
        },
        confusion=dict(confusion),
        calibration=bins,
        calibration_error=sum(gaps) / len(true),
        unreadable=[truth.raw.ids[row] for row in np.flatnonzero(~is_readable)],
        trained_on=len(truth.trained_on),
        abstained=len(readable) - len(rows),
        abstains_on_all=abstains_on_all,
        subjects=bootstrap.n_subjects if bootstrap.is_grouped else None,
        metrics=metrics,
        risk=measure.risk(readable),
        by=truth.by,
        subgroups={
            name: truth.sizes(part) | {"metrics": measure.metrics(part)}
            for name, part in truth.split(readable)
        },
    )


class _Measure:
    def __init__(self, answers: Answers, y_true: Labels, truth: Truth, auc: bool) -> None:
        self.answers, self.y_true, self.truth, self.auc = answers, y_true, truth, auc
        self.y_pred, self.is_labelled = answers.label_indices, ~answers.abstained

    def metrics(self, rows: Labels) -> Metrics:
        positive, labelled = self.answers.positive_index, rows[self.is_labelled[rows]]
        metrics: Metrics = self._of_classes(labelled) if len(labelled) else {"accuracy": None}
        if positive is not None:
            (risks, truth), bootstrap = self._risks(rows), self.truth.bootstrap(rows)
            is_labelled, is_positive = self.is_labelled[rows], self.y_pred[rows] == positive
            flagged, cleared = is_labelled & is_positive, is_labelled & ~is_positive
            metrics |= risk_scores.of_labels(flagged, cleared, truth, bootstrap)
            metrics |= risk_scores.of_risks(risks, truth, bootstrap)
        elif self.auc:
            metrics["auc"] = self._mean_auc(rows)
        return metrics

    def _of_classes(self, rows: Labels) -> Metrics:
        true, predicted, everyone = self.y_true[rows], self.y_pred[rows], np.ones(len(rows), bool)
        bootstrap, n_classes = self.truth.bootstrap(rows), int(max(true.max(), predicted.max())) + 1
        sizes, given = (bootstrap.counts(y, n_classes) for y in (true, predicted))
        hits, present = bootstrap.counts(true, n_classes, true == predicted), sizes[0][sizes[0] > 0]
        # The rarest classes have the most say in how well a mean over classes is known.
        worth = len(present) ** 2 / (1 / present).sum() / len(rows)

        def mean(by_class: Floats) -> Measured | None:
            means = by_class.sum(1) / np.count_nonzero(sizes, axis=1)
            return bootstrap.bounded(means, everyone, worth)

        metrics = {
            "accuracy": bootstrap.share(true == predicted, everyone),
            "balanced_accuracy": mean(hits / sizes.clip(1)),
        }
        if self.answers.positive_index is None:
            metrics["f1"] = mean(2 * hits / (sizes + given).clip(1))
        return metrics

    def risk(self, rows: Labels) -> dict[str, Any] | None:
        if (threshold := self.answers.threshold) is None:
            return None
        risks, is_positive = self._risks(rows)
        return {
            "positive": self.answers.classes[self.answers.positive_index or 0],
            "threshold": round(threshold, 4),
            "mean_risk": float(risks.mean()),
            "share": float(is_positive.mean()),
            "curves": risk_scores.curves(risks, is_positive, threshold),
        }

    def _risks(self, rows: Labels) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        positive = self.answers.positive_index
        risks = self.answers.probabilities[rows, positive].astype(np.float64)
        return risks, self.y_true[rows] == positive

    def _mean_auc(self, rows: Labels) -> Measured | None:
        p, true = self.answers.probabilities[rows], self.y_true[rows]
        bootstrap, present = self.truth.bootstrap(rows), np.unique(true[true < p.shape[1]])
        if len(present) < 2:
            return None
        counts = (
            risk_scores.counts_by_level(p[:, k], true == k, bootstrap, AUC_LEVELS) for k in present
        )
        with np.errstate(invalid="ignore"):
            by_class = np.ma.masked_invalid([auc_of_counts(*sides) for sides in counts])
        return bootstrap.bounded(by_class.mean(0).filled(np.nan), np.ones(len(rows), bool), 2)


def _true_classes(
    raw: RawDomain, rows: Labels, classes: Sequence[str], reporter: Reporter
) -> tuple[list[str], Labels]:
    """Return the model's classes followed by any others, and each sample's place among them."""
    spelling, labels = {class_key(name): name for name in classes}, raw.labels or []
    meanings = {}
    for label in dict.fromkeys(labels[row] for row in rows):
        meant = label if class_key(label) in spelling else match_class(label, classes)
        meanings[label] = spelling.setdefault(class_key(meant), label)
    names = list(dict.fromkeys([*classes, *meanings.values()]))
    unknown = names[len(classes) :]
    if len(unknown) == len({*meanings.values()}):
        folder = raw.is_folder
        raise CrmaError(
            f"The {'folders' if folder else 'labels'} in {raw} ({list_of(unknown)}) are none of "
            f"the model's classes ({list_of(classes)}). "
            + (
                "Give the folder that directly holds the class folders."
                if folder
                else "Check --label, and spell them the same."
            )
        )
    if unknown:
        reporter.note(
            f"The model has no class {list_of(unknown)}, so those {raw.noun}s count as errors."
        )
    place = {name: index for index, name in enumerate(names)}
    return names, np.array([place.get(meanings.get(label, ""), 0) for label in labels])


def _calibration(
    confidence: NDArray[np.float64], hits: NDArray[np.bool_]
) -> list[dict[str, float]]:
    tenths = np.minimum(confidence * 10, 9).astype(int)
    return [
        {
            "samples": int(in_bin.sum()),
            "confidence": float(confidence[in_bin].mean()),
            "accuracy": float(hits[in_bin].mean()),
        }
        for in_bin in (tenths == tenth for tenth in np.unique(tenths))
    ]
