"""Logistic regression on rows of length 1."""

import math
import warnings

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from crma.nn.heads import IMPOSSIBLE
from crma.nn.shallow import Linear, unit_normalised
from crma.training.adam import Adam

# Rows times width times classes. L-BFGS makes dozens of passes, and holds two copies of the rows.
MOST_FOR_EXACT = 1e9
# The gradient shrinks with the classes and the width, so a fixed tolerance could end a fit at once.
TOLERANCE, RELATIVE_TOLERANCE = 1e-3, 0.1
BATCH, PASSES, LEAST_STEPS, LEARNING_RATE = 1024, 3, 250, 0.5


def fit(
    x: Tensor,
    labels: Tensor,
    weights: Tensor,
    *,
    n_classes: int,
    seed: int,
    more_x: Tensor | None = None,
) -> Linear:
    """The penalty is scikit-learn's default up to ten classes. More need sharper borders.

    `more_x` rows follow those of `x`, which may be too large to copy.
    """
    weights = weights * max(n_classes / 10, 1)
    if more_x is not None or x.numel() * n_classes > MOST_FOR_EXACT:
        return by_batches(x, labels, weights, n_classes=n_classes, seed=seed, more_x=more_x)
    tolerance = min(TOLERANCE, RELATIVE_TOLERANCE / (n_classes * x.shape[1] ** 0.5))
    with warnings.catch_warnings(action="ignore"):  # of the last digits, or of many classes
        fitted = LogisticRegression(tol=tolerance).fit(
            unit_normalised(x).numpy(), labels.numpy(), weights.numpy()
        )
    weight = np.zeros((x.shape[1] + 1, n_classes))
    bias, known = np.full(n_classes, IMPOSSIBLE), fitted.classes_
    bias[known] = 0
    learnt = known[-len(fitted.coef_) :]  # of two classes, only the second has weights
    weight[:, learnt], bias[learnt] = fitted.coef_.T, fitted.intercept_
    return Linear(weight=weight, bias=bias)


@torch.no_grad()
def by_batches(
    x: Tensor,
    labels: Tensor,
    weights: Tensor,
    *,
    n_classes: int,
    seed: int,
    more_x: Tensor | None = None,
) -> Linear:
    """The same objective, lowered by Adam in a few passes."""
    weight = nn.Parameter(x.new_zeros(x.shape[1] + 1, n_classes))
    bias = nn.Parameter(torch.where(labels.bincount(minlength=n_classes) > 0, 0, IMPOSSIBLE).to(x))
    adam, rng = Adam({weight: 0, bias: 1}, weight_decay=0), torch.Generator().manual_seed(seed)
    size, more_x = len(labels), x[:0] if more_x is None else more_x
    steps, total = max(PASSES * size // BATCH, LEAST_STEPS), weights.sum()
    passes = range(-(-steps * BATCH // size))
    order = torch.cat([torch.randperm(size, generator=rng) for _ in passes])
    for step, drawn in zip(range(steps), order.split(BATCH), strict=False):
        first, later = drawn[drawn < len(x)], drawn[drawn >= len(x)]
        rows, unit = (
            torch.cat([first, later]),
            unit_normalised(torch.cat([x[first], more_x[later - len(x)]])),
        )
        gradient = torch.addmm(bias, unit, weight).softmax(1)
        gradient[torch.arange(len(rows)), labels[rows]] -= 1
        gradient *= weights[rows, None] * (size / len(rows) / total)
        weight.grad, bias.grad = unit.T @ gradient + weight / total, gradient.sum(0)
        rate = LEARNING_RATE * (1 + math.cos(math.pi * step / steps)) / 2
        adam.rates = [rate, rate / x.shape[1] ** 0.5]  # as a row's entries are that much below 1
        adam.step([weight, bias])
    return Linear(weight=weight.detach(), bias=bias.detach())
