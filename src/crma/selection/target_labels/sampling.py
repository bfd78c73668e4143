"""Telling whether labels of no stated purpose were chosen for what they say.

Such labels are no sample of the target, and would teach that all of it is like them.
"""

import torch
from scipy.special import bdtr, chdtrc
from torch import Tensor

NEARLY_ALL = 0.85  # of some labels. If more differ from the predictions, they were chosen for it.
SIGNIFICANCE = 0.002
LEAST_DISTANCE = 0.15  # in total variation. A slighter skew does little harm.
LEAST_OF_ONE_CLASS, MOST_OF_TARGET = 20, 0.75  # A poor model cannot show more than that.
LEAST_EXPECTED = 5  # labels of a class. Any sample lacks some of many classes.
DOUBTED = 2  # standard errors. Samples that the model doubts more were picked by their features.


def sign_of_choice(outputs: Tensor, y: Tensor, on_target: Tensor) -> str | None:
    """Return what shows it, if anything does. The probabilities are from before any label."""
    (confidence, predicted), n_classes = outputs.max(1), outputs.shape[1]
    n_known = int((on_target.amax(0) > 0).sum())
    if (predicted != y).float().mean() > max(NEARLY_ALL, 1 - 0.5 / n_known):
        return "nearly all differ from the predictions"

    # Whatever the true shares are, a fair sample is predicted as the whole target is.
    usual, labels = on_target.max(1)
    shares = labels.bincount(minlength=n_classes) / len(labels)
    counts, expected = predicted.bincount(minlength=n_classes), len(y) * shares
    if len(y) >= LEAST_OF_ONE_CLASS and (y == y[0]).all() and shares[y[0]] < MOST_OF_TARGET:
        return "are all of one class"
    if (counts - expected).abs().sum() / 2 < LEAST_DISTANCE * len(y):
        return None
    is_lacking = (y.bincount(minlength=n_classes) == 0) & (expected >= LEAST_EXPECTED)
    n_there, share = int(counts[is_lacking].sum()), min(float(shares[is_lacking].sum()), 1)
    is_avoided = n_there < share * len(y) / 2 and bdtr(n_there, len(y), share) < SIGNIFICANCE
    chi_square = float(((counts - expected).square() / (expected + 1)).sum())
    is_skewed = chdtrc(n_known - 1, chi_square) < SIGNIFICANCE
    is_doubted = torch.mean(usual.mean() - confidence) > DOUBTED * usual.std() / len(y) ** 0.5
    is_by_class = is_avoided or (is_skewed and not is_doubted)
    return "seem to have been chosen by class" if is_by_class else None
