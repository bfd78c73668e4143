"""Scoring a finished model against known labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from crma.data.classes import class_key
from crma.data.labels import matched
from crma.data.samples import Samples
from crma.errors import CrmaError, some
from crma.predictions import Answer
from crma.progress import Reporter

LEVEL = 0.95


@dataclass(frozen=True)
class Scores:
    data: str  # what was scored
    samples: int
    accuracy: float
    low: float  # the ends of its 95% interval, if the samples are a random draw
    high: float
    balanced_accuracy: float  # the mean of the classes' accuracies
    commonest_class_accuracy: float  # of always answering the commonest class among these samples
    classes: dict[str, dict[str, float]]  # each class's `samples`, `accuracy` and `precision`
    confusion: dict[str, dict[str, int]]  # for each true class, how often each answer was given
    calibration: list[dict[str, float]]  # by tenths of `confidence`: `samples` and `accuracy`
    calibration_error: float  # the mean gap between those two
    unreadable: list[str]  # images that are in none of these figures
    trained_on: int = 0  # samples that are in none of them either
    of_target: bool = False  # whether these are known to be the run's own labels of its target


def interval(right: int, samples: int) -> tuple[float, float]:
    """Clopper and Pearson's, which holds the truth at least as often as it says, for any size."""
    from scipy.special import betaincinv

    wrong, tail = samples - right, (1 - LEVEL) / 2
    low = float(betaincinv(right, wrong + 1, tail)) if right else 0.0
    return low, float(betaincinv(right + 1, wrong, 1 - tail)) if wrong else 1.0


def score(
    answers: Sequence[Answer],
    classes: Sequence[str],
    truth: Samples,
    reporter: Reporter,
    trained_on: Sequence[int] = (),
) -> Scores:
    spelling, left_out = {class_key(name): name for name in classes}, set(trained_on)
    confusion = defaultdict[str, Counter[str]](Counter)
    confidence, hits, keyed = list[float](), list[bool](), cache(class_key)
    as_class = cache(lambda label: label if keyed(label) in spelling else matched(label, classes))
    for row, (given, label) in enumerate(zip(answers, truth.labels or (), strict=True)):
        if given.label and row not in left_out:
            name = spelling.setdefault(keyed(as_class(label)), label)
            confusion[name][given.label] += 1
            confidence.append(given.confidence)
            hits.append(given.label == name)
    samples = Counter({name: row.total() for name, row in confusion.items()})
    right = Counter({name: row[name] for name, row in confusion.items()})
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
            f"The {'folders' if folder else 'labels'} in {truth} ({some(unknown)}) are none of the "
            f"model's classes ({some(classes)}). "
            + (
                "Give the folder that directly holds the class folders."
                if folder
                else "Check --label, and spell them the same."
            )
        )
    if unknown:
        reporter.note(
            f"The model has no class {some(unknown)}, so those {truth.noun}s count as errors."
        )
    answered = Counter[str]()
    for counts in confusion.values():
        answered.update(counts)
    each = {
        n: {
            "samples": size,
            "accuracy": right[n] / size,
            "precision": right[n] / (answered[n] or 1),
        }
        for n, size in samples.items()
    }
    bins = _calibration(np.array(confidence), np.array(hits))
    gaps = (one["samples"] * abs(one["confidence"] - one["accuracy"]) for one in bins)
    low, high = interval(right.total(), samples.total())
    return Scores(
        data=str(truth),
        samples=samples.total(),
        accuracy=right.total() / samples.total(),
        low=low,
        high=high,
        balanced_accuracy=fmean(one["accuracy"] for one in each.values()),
        commonest_class_accuracy=max(samples.values()) / samples.total(),
        classes=each,
        confusion={name: dict(counts) for name, counts in confusion.items()},
        calibration=bins,
        calibration_error=sum(gaps) / samples.total(),
        unreadable=[name for name, a in zip(truth.ids, answers, strict=True) if not a.label],
        trained_on=len(left_out),
    )


def _calibration(
    confidence: NDArray[np.float64], hits: NDArray[np.bool_]
) -> list[dict[str, float]]:
    tenths = np.minimum(confidence * 10, 9).astype(int)
    return [
        {
            "samples": int(own.sum()),
            "confidence": float(confidence[own].mean()),
            "accuracy": float(hits[own].mean()),
        }
        for own in (tenths == tenth for tenth in np.unique(tenths))
    ]
