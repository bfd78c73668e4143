"""Scoring a finished model against known labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from crma.data.raw import RawDomain
from crma.errors import CrmaError, list_of
from crma.io.predictions import Answer
from crma.progress import Reporter
from crma.tasks.classes import class_key
from crma.tasks.labels import match_class
from crma.tasks.metrics import Accuracy, BalancedAccuracy, binomial_interval


@dataclass(frozen=True)
class Scores:
    data: str  # what was scored
    samples: int
    accuracy: float
    low: float  # the ends of its 95% interval, if the samples are a random draw
    high: float
    balanced_accuracy: float  # the mean of the classes' accuracies
    commonest_class_accuracy: float  # of always answering the commonest class among these samples
    classes: dict[
        str, dict[str, float]
    ]  # each class's `samples`, `accuracy` (its recall) and `precision`
    confusion: dict[str, dict[str, int]]  # for each true class, how often each answer was given
    calibration: list[dict[str, float]]  # by tenths of `confidence`: `samples` and `accuracy`
    calibration_error: float  # the mean gap between those two
    unreadable: list[str]  # images that are in none of these figures
    trained_on: int = 0  # samples that are in none of them either
    of_target: bool = False  # whether these are known to be the run's own labels of its target


def score(
    answers: Sequence[Answer],
    classes: Sequence[str],
    truth: RawDomain,
    reporter: Reporter,
    trained_on: Sequence[int] = (),
) -> Scores:
    """Score the answers against the labels of `truth`, leaving out the rows `trained_on`."""
    spelling, left_out = {class_key(name): name for name in classes}, set(trained_on)

    @cache
    def class_of(label: str) -> str:
        meant = label if class_key(label) in spelling else match_class(label, classes)
        return spelling.setdefault(class_key(meant), label)

    confusion = defaultdict[str, Counter[str]](Counter)
    y_true, scored = list[str](), list[Answer]()
    for row, (answer, label) in enumerate(zip(answers, truth.labels or (), strict=True)):
        if answer.label and row not in left_out:
            confusion[class_of(label)][answer.label] += 1
            y_true.append(class_of(label))
            scored.append(answer)
    samples = {name: counts.total() for name, counts in confusion.items()}
    if not samples and not left_out:
        raise CrmaError(f"No image that {truth} labels could be read. Label others.")
    if not samples:
        raise CrmaError(
            f"The model was trained on every labelled sample in {truth}, so they cannot score it. "
            "Label others: `crma review` draws them."
        )
    unknown = [name for name in samples if name not in classes]
    if len(unknown) == len(samples):
        folder = truth.noun == "image"
        raise CrmaError(
            f"The {'folders' if folder else 'labels'} in {truth} ({list_of(unknown)}) are none of "
            f"the model's classes ({list_of(classes)}). "
            + (
                "Give the folder that directly holds the class folders."
                if folder
                else "Check --label, and spell them the same."
            )
        )
    if unknown:
        reporter.note(
            f"The model has no class {list_of(unknown)}, so those {truth.noun}s count as errors."
        )
    from sklearn.metrics import precision_recall_fscore_support  # slow to import

    index = {name: position for position, name in enumerate(dict.fromkeys([*samples, *classes]))}
    true = np.array([index[name] for name in y_true])
    predicted = np.array([index[answer.label] for answer in scored])
    precisions, recalls, *_ = precision_recall_fscore_support(
        true, predicted, labels=range(len(samples)), average=None, zero_division=0
    )
    bins = _calibration(np.array([answer.confidence for answer in scored]), true == predicted)
    gaps = (each["samples"] * abs(each["confidence"] - each["accuracy"]) for each in bins)
    low, high = binomial_interval(int((true == predicted).sum()), len(true))
    return Scores(
        data=str(truth),
        samples=len(true),
        accuracy=Accuracy().compute(true, predicted),
        low=low,
        high=high,
        balanced_accuracy=BalancedAccuracy().compute(true, predicted),
        commonest_class_accuracy=max(samples.values()) / len(true),
        classes={
            name: {"samples": size, "accuracy": float(recall), "precision": float(precision)}
            for (name, size), recall, precision in zip(
                samples.items(), recalls, precisions, strict=True
            )
        },
        confusion={name: dict(counts) for name, counts in confusion.items()},
        calibration=bins,
        calibration_error=sum(gaps) / len(true),
        unreadable=[name for name, a in zip(truth.ids, answers, strict=True) if not a.label],
        trained_on=len(left_out),
    )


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
