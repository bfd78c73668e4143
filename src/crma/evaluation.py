"""Scoring a finished model against known labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from crma.data.classes import class_key
from crma.data.samples import Samples
from crma.errors import CrmaError, some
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
    classes: dict[str, dict[str, float]]  # each class's `samples` and `accuracy`
    unreadable: list[str]  # images that are in none of these figures
    trained_on: int = 0  # samples that are in none of them either


def interval(right: int, samples: int) -> tuple[float, float]:
    """Clopper and Pearson's, which holds the truth at least as often as it says, for any size."""
    from scipy.special import betaincinv

    wrong, tail = samples - right, (1 - LEVEL) / 2
    low = float(betaincinv(right, wrong + 1, tail)) if right else 0.0
    return low, float(betaincinv(right + 1, wrong, 1 - tail)) if wrong else 1.0


def score(
    answers: Sequence[str],
    classes: Sequence[str],
    truth: Samples,
    reporter: Reporter,
    trained_on: Sequence[int] = (),
) -> Scores:
    """`answers` has a label for each sample, which is empty if it could not be read."""
    spelling, left_out = {class_key(name): name for name in classes}, set(trained_on)
    samples: Counter[str] = Counter()
    right: Counter[str] = Counter()
    for row, (given, label) in enumerate(zip(answers, truth.labels or (), strict=True)):
        if given and row not in left_out:
            name = spelling.setdefault(class_key(label), label)
            samples[name] += 1
            right[name] += given == name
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
                else "Check --label, and spell them the same (1 is not 1.0)."
            )
        )
    if unknown:
        reporter.note(
            f"The model has no class {some(unknown)}, so those {truth.noun}s count as errors."
        )
    each = {n: {"samples": samples[n], "accuracy": right[n] / samples[n]} for n in samples}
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
        unreadable=[name for name, given in zip(truth.ids, answers, strict=True) if not given],
        trained_on=len(left_out),
    )
