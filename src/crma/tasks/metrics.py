"""The scores that models are selected by, and that a run estimates. Higher is better."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from crma.config.registry import METRICS
from crma.errors import CrmaError

Labels = NDArray[np.int64]  # indices of classes
Floats = NDArray[np.floating[Any]]

CONFIDENCE_LEVEL = 0.95


class Metric:
    """`class Mine(Metric, name="mine")` defines a score from 0 to 1, for `--metric mine`.

    It needs a `title` and `compute`. All else follows from those.
    """

    name: ClassVar[str]
    title: ClassVar[str]  # as it reads in "Estimated accuracy 80%"
    # Only then does it pay to favour the target's common classes, and only then is a sample's
    # confidence comparable with the score.
    is_mean_over_samples: ClassVar[bool] = False
    # How far the best class prior for the score usually lies from the true one towards uniform.
    uniformity: ClassVar[float] = 0.5
    # The measured score that heads the report, once the run has been scored.
    headline: ClassVar[str] = "accuracy"
    is_an_accuracy: ClassVar[bool] = True  # If not, a run estimates the plain accuracy too.
    task: ClassVar[str] = "classification"
    higher_is_better: ClassVar[bool] = True

    positive: int | None = None  # the positive class's index, if there are two classes

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            METRICS.add(name, cls, needs="title")
            cls.name = name

    def compute(self, y_true: Labels, y_pred: Labels, sample_weight: Floats | None = None) -> float:
        """Return the score, with the arguments of a function of `sklearn.metrics`."""
        raise NotImplementedError

    @staticmethod
    def shown(score: float) -> str:
        return f"{score:.0%}"

    @property
    def picks_threshold(self) -> bool:
        """Whether its `decision_weights` do all the favouring of a class that it needs."""
        return False

    def decision_weights(self, probabilities: Floats) -> Floats:
        """Return what to multiply a domain's probabilities by, before the highest is taken."""
        return np.ones(probabilities.shape[1], np.float32)

    def labels(self, probabilities: Floats) -> Labels:
        return (probabilities * self.decision_weights(probabilities)).argmax(1)

    def score(self, y_true: Labels, probabilities: Floats) -> float:
        return self._in_range(self.compute(y_true, self.labels(probabilities)))

    def score_against(self, truth: Floats, probabilities: Floats) -> float:
        """Return the score, if the classes were drawn from `truth` [N, K]."""
        return self.expected_score(truth, self.labels(probabilities))

    def expected_score(self, probabilities: Floats, y_pred: Labels) -> float:
        """Return the score of `y_pred`, if the classes were drawn from `probabilities` [N, K]."""
        n_classes = probabilities.shape[1]
        predicted, rows = np.unique(y_pred, return_inverse=True)
        confusion = np.zeros((len(predicted), n_classes))
        np.add.at(confusion, rows, probabilities)
        given, true = np.nonzero(confusion)
        return self._in_range(self.compute(true, predicted[given], confusion[given, true]))

    def baseline(self, class_shares: Floats) -> float:
        """Return the score of always giving the `constant_answer`."""
        answer = np.array([self.constant_answer(class_shares)])
        return self.expected_score(class_shares[None], answer)

    def constant_answer(self, class_shares: Floats) -> int:
        return int(class_shares.argmax())

    def chance(self, class_shares: Floats) -> float:
        """Return the score of a model that knows nothing."""
        return 1 / len(class_shares)

    def exponent_towards_uniform(self) -> float:
        return 0 if self.picks_threshold else self.uniformity

    def class_weight(self, class_shares: Floats) -> Floats:
        """Return how much each class's recall counts towards the score."""
        return class_shares

    def ceiling(self, predicted: NDArray[np.bool_], rare: NDArray[np.bool_]) -> float:
        """Return the best plausible score, given which classes are ever `predicted`."""
        return 1

    def effective_samples(self, n_target: int, source_counts: NDArray[np.int64]) -> float:
        """Return how many samples would measure an accuracy as precisely as this score is known."""
        return n_target

    def _in_range(self, score: float) -> float:
        if not 0 <= round(score, 9) <= 1:
            raise CrmaError(f"The metric {self.name} gave {score}. It must give from 0 to 1.")
        return float(score)


class Accuracy(Metric):
    name = title = "accuracy"
    is_mean_over_samples = True
    uniformity = 0

    def compute(self, y_true: Labels, y_pred: Labels, sample_weight: Floats | None = None) -> float:
        from sklearn.metrics import accuracy_score  # slow to import, and prediction does without

        return float(accuracy_score(y_true, y_pred, sample_weight=sample_weight))

    def expected_score(self, probabilities: Floats, y_pred: Labels) -> float:
        return float(probabilities[np.arange(len(y_pred)), y_pred].astype(np.float64).mean())


class BalancedAccuracy(Metric):
    """The mean of the classes' recalls."""

    name, title = "balanced", "balanced accuracy"
    headline = "balanced_accuracy"
    uniformity = 1

    def compute(self, y_true: Labels, y_pred: Labels, sample_weight: Floats | None = None) -> float:
        from sklearn.metrics import (
            recall_score,  # Unlike its balanced accuracy, this is not K by K.
        )

        present = np.unique(y_true)
        recalls = recall_score(
            y_true, y_pred, labels=present, average=None, sample_weight=sample_weight
        )
        return float(recalls.mean())

    def expected_score(self, probabilities: Floats, y_pred: Labels) -> float:
        """A class counts only if it is expected to have at least one sample."""
        correct = probabilities[np.arange(len(y_pred)), y_pred].astype(np.float64)
        sizes = probabilities.sum(0, dtype=np.float64)
        present = sizes >= min(1, sizes.max())
        return float((np.bincount(y_pred, correct, len(sizes))[present] / sizes[present]).mean())

    def baseline(self, class_shares: Floats) -> float:
        return 1 / len(class_shares)

    def class_weight(self, class_shares: Floats) -> Floats:
        return (class_shares > 0).astype(np.float64)

    def ceiling(self, predicted: NDArray[np.bool_], rare: NDArray[np.bool_]) -> float:
        """A common class that is never predicted may be absent, but a rare one is likely missed."""
        return float(predicted.sum() / (predicted | rare).sum())

    def effective_samples(self, n_target: int, source_counts: NDArray[np.int64]) -> float:
        """A rare class's recall rests on its few samples, in the target and in the sources."""
        counts = source_counts[source_counts > 0] * min(n_target / source_counts.sum(), 1)
        return float(len(counts) ** 2 / (1 / counts.clip(1)).sum())


def threshold_weights(threshold: float, positive: int) -> Floats:
    """Return the decision weights that predict the `positive` class above this risk."""
    return np.roll(np.array([1 - threshold, threshold], np.float32), positive)


def threshold_of(decision_weights: Any, positive: int | None) -> float | None:
    """The inverse of `threshold_weights`."""
    if positive is None:
        return None
    weights = np.broadcast_to(decision_weights, 2)
    return float(weights[1 - positive] / weights.sum())


def binomial_interval(successes: float, trials: float) -> tuple[float, float]:
    """Return the Clopper-Pearson interval, which keeps its level for any number of trials."""
    from scipy.special import betaincinv

    failures, tail = trials - successes, (1 - CONFIDENCE_LEVEL) / 2
    low = float(betaincinv(successes, failures + 1, tail)) if successes > 0 else 0.0
    return low, float(betaincinv(successes + 1, failures, 1 - tail)) if failures > 0 else 1.0
