"""Scoring a finished model against known labels."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from crma.data.classes import class_key
from crma.data.samples import Samples
from crma.errors import CrmaError, some
from crma.predictions import Predictions
from crma.progress import Reporter


@dataclass(frozen=True)
class Scores:
    data: str  # what was scored
    samples: int
    accuracy: float
    balanced_accuracy: float  # the mean of the classes' accuracies
    classes: dict[str, dict[str, float]]  # each class's `samples` and `accuracy`
    unreadable: list[str]  # images that are in none of these figures


def score(predictions: Predictions, truth: Samples, reporter: Reporter) -> Scores:
    spelling = {class_key(name): name for name in predictions.classes}
    samples: Counter[str] = Counter()
    right: Counter[str] = Counter()
    for given, label in zip(predictions.labels.tolist(), truth.labels or (), strict=True):
        if given:
            name = spelling.setdefault(class_key(label), label)
            samples[name] += 1
            right[name] += given == name
    unknown = [name for name in samples if name not in predictions.classes]
    if len(unknown) == len(samples):
        folder = truth.noun == "image"
        raise CrmaError(
            f"The {'folders' if folder else 'labels'} in {truth} ({some(unknown)}) are none of the "
            f"model's classes ({some(predictions.classes)}). "
            + (
                "Give the folder that directly holds the class folders."
                if folder
                else "Check --label, and spell them the same (1 is not 1.0)."
            )
        )
    if unknown:
        reporter.note(
            f"The model has no class {some(unknown)}, so those {truth.noun}s count as errors."
        )
    classes = {n: {"samples": samples[n], "accuracy": right[n] / samples[n]} for n in samples}
    return Scores(
        data=str(truth),
        samples=samples.total(),
        accuracy=right.total() / samples.total(),
        balanced_accuracy=fmean(each["accuracy"] for each in classes.values()),
        classes=classes,
        unreadable=list(predictions.unreadable),
    )
