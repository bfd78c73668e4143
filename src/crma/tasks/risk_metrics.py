"""The metrics for a model whose point is to find one class: AUC and F1."""

import numpy as np
from numpy.typing import NDArray

from crma.tasks.metrics import BalancedAccuracy, Floats, Labels, Metric, threshold_weights


def auc_of_counts(positives: Floats, negatives: Floats) -> Floats:
    """Return the area under the ROC curve, from each side's counts at rising scores, [..., S]."""
    below = negatives.cumsum(-1) - negatives / 2
    return (positives * below).sum(-1) / (positives.sum(-1) * negatives.sum(-1))


class Auc(BalancedAccuracy):
    """With more than two classes, it is the mean of each one's AUC against the rest.

    It judges no labels, so those are the ones that balanced accuracy would give.
    """

    name, title = "auc", "AUC"
    headline = "auc"
    is_an_accuracy = False

    @staticmethod
    def shown(score: float) -> str:
        return f"{score:.2f}"

    def score(self, y_true: Labels, probabilities: Floats) -> float:
        is_class = y_true[:, None] == np.arange(probabilities.shape[1])
        return self.score_against(is_class.astype(np.float32), probabilities)

    def expected_score(self, probabilities: Floats, y_pred: Labels) -> float:
        return self.score_against(probabilities, probabilities)

    def score_against(self, truth: Floats, probabilities: Floats) -> float:
        # A ratio to the rest keeps its order where a probability rounds to 1.
        total = probabilities.sum(1, np.float64, keepdims=True)
        rest = probabilities[:, ::-1] if truth.shape[1] == 2 else total - probabilities
        odds = probabilities.astype(np.float64) / rest.clip(1e-30)
        by_class = []
        for k in np.flatnonzero((truth.sum(0) > 0) & (truth.min(0) < 1)):
            places = np.unique_inverse(odds[:, k]).inverse_indices
            sides = (np.bincount(places, side) for side in (truth[:, k], 1 - truth[:, k]))
            by_class.append(auc_of_counts(*sides))
        return float(np.mean(by_class or 0.5))

    def baseline(self, class_shares: Floats) -> float:
        return 0.5

    def chance(self, class_shares: Floats) -> float:
        return 0.5

    def ceiling(self, predicted: NDArray[np.bool_], rare: NDArray[np.bool_]) -> float:
        return 1


class F1(Metric):
    """That of the positive class or, with more than two, the mean of all classes' F1."""

    name, title = "f1", "F1"
    headline = "f1"
    is_an_accuracy = False
    effective_samples = BalancedAccuracy.effective_samples

    @property
    def picks_threshold(self) -> bool:
        return self.positive is not None

    def compute(self, y_true: Labels, y_pred: Labels, sample_weight: Floats | None = None) -> float:
        from sklearn.metrics import f1_score  # slow to import

        labels = np.unique(y_true) if self.positive is None else [self.positive]
        options = {"average": "macro", "sample_weight": sample_weight, "zero_division": 0}
        return float(f1_score(y_true, y_pred, labels=labels, **options))

    def decision_weights(self, probabilities: Floats) -> Floats:
        """The best threshold is half the best expected F1 (Lipton et al., 2014)."""
        if self.positive is None:
            return super().decision_weights(probabilities)
        risks = np.sort(probabilities[:, self.positive] / probabilities.sum(1, np.float64))[::-1]
        expected = 2 * risks.cumsum() / (np.arange(1, len(risks) + 1) + risks.sum())
        return threshold_weights(expected.max() / 2, self.positive)

    def constant_answer(self, class_shares: Floats) -> int:
        return super().constant_answer(class_shares) if self.positive is None else self.positive

    def chance(self, class_shares: Floats) -> float:
        return self.baseline(class_shares)
