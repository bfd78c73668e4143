"""Fitting a `Correction`: Gaussian process regressions of a classifier's errors on the target.

Leaving one label out has a closed form, so the same labels can train the model and score it.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from crma.diagnostics.mixture import stacking_weights
from crma.tasks.metrics import Floats


class Prior(NamedTuple):
    """How a target may differ. All but the first are variances, as multiples of the noise's."""

    trust: float  # the factor on the uncorrected probabilities
    constant: float  # a change in the class shares
    confusion: float  # one class is taken for another
    linear: float
    even: float  # This and the next are the Gaussian kernels.
    stretched: float


PRIORS = (
    Prior(1, 0.01, 0.03, 0, 0, 0),
    Prior(1, 0.03, 0.1, 0.05, 0, 0.1),
    Prior(1, 0.03, 0.3, 0.1, 0.4, 0),
    Prior(1, 0.03, 0.3, 0.1, 0, 0.6),
    Prior(0.5, 0.03, 0.3, 1, 3, 0),
    Prior(0.5, 0.03, 0.3, 0.3, 0, 3),
)
# Of each prior's weight, times one label's squared error. Few labels leave the mild ones in charge.
PENALTIES = np.array([1, 1, 2, 2, 4, 4])
# Where one class is nearly all, its probability can hardly vary. Below this Gini impurity, the
# variances shrink, or each label of a rare class would raise the risks around it.
USUAL_IMPURITY = 0.4
LOCAL = Prior(1, 0, 0, 1, 3, 3)  # for labels that a user chose


class LeftOut(NamedTuple):
    """What would be, for each labelled sample, if its label were left out. Both are [N, K]."""

    scores: Tensor  # of that sample
    share_changes: Tensor  # of the target's mean scores


def fit(features: list[Tensor], truth: Tensor, target: list[Tensor]) -> tuple[Tensor, LeftOut]:
    """Return the weight of the `features`. `truth` is one-hot, and `target` has features too.

    What a prior does not trust is replaced by the target's predicted class shares.
    """
    shares, centre = target[1].mean(0), torch.cat([block.mean(0) for block in target]).double()
    blocks, truth = [block.double() for block in features], truth.double()
    kernels, design = torch.stack([block @ block.T for block in blocks]), torch.cat(blocks, dim=1)
    weights, errors, influences = [], [], []
    impurity = 1 - ((shares + truth.mean(0)) / 2).square().sum()
    shrinkage = min(float(impurity) / USUAL_IMPURITY, 1) ** 2
    for trust, *usual in PRIORS:
        variances = [shrinkage * variance for variance in usual]
        start = unchanged(features, trust).double()
        start[0] = (1 - trust) * shares
        covariance = (truth.new_tensor(variances)[:, None, None] * kernels).sum(0)
        precision = torch.linalg.inv(covariance + torch.eye(len(truth)))
        dual = precision @ (truth - design @ start)
        weights.append(start + _by_column(variances, features)[:, None] * (design.T @ dual))
        errors.append(dual / precision.diagonal()[:, None])
        influences.append(precision @ (design @ (_by_column(variances, features) * centre)))
    by_label = torch.stack(errors, dim=1)
    grams = (by_label @ by_label.mT).numpy()
    total, stacked = grams.sum(0), torch.stack(weights, dim=-1)
    # The labels that the model gets right anyway tell little about the priors.
    squares = grams[:, 0, 0] + 1e-9
    penalties = PENALTIES[: len(PRIORS)] * (squares**2).sum() / squares.sum() ** 2
    # A label has no say in the mixture that it scores, either.
    mixtures = torch.from_numpy(np.array([_mixture(total - gram, penalties) for gram in grams]))
    mixed = mixtures[:, :, None] * by_label
    changes = -(torch.stack(influences, dim=1)[:, :, None] * mixed).sum(1)
    left_out = LeftOut((truth - mixed.sum(1)).float(), changes.float())
    return (stacked @ torch.from_numpy(_mixture(total, penalties))).float(), left_out


def fit_locally(features: list[Tensor], errors: Tensor, sample_weight: Tensor) -> Tensor:
    """Return the weight to add, for a regression of the `errors` that leaves out the constants."""
    roots = _by_column([*LOCAL[1:]], features).sqrt()
    design = torch.cat(features, dim=1).double() * roots
    weighted = design * sample_weight[:, None]
    gram = weighted.T @ design + torch.eye(len(roots))
    return (roots[:, None] * torch.linalg.solve(gram, weighted.T @ errors.double())).float()


def unchanged(features: list[Tensor], trust: float = 1) -> Tensor:
    """Return the weight that gives the uncorrected probabilities, times `trust`."""
    n_classes = features[1].shape[1]
    weight = torch.zeros(sum(block.shape[1] for block in features), n_classes)
    weight[1 : 1 + n_classes] = trust * torch.eye(n_classes)
    return weight


def _by_column(variances: list[float], features: list[Tensor]) -> Tensor:
    widths = torch.tensor([block.shape[1] for block in features])
    return torch.tensor(variances, dtype=torch.float64).repeat_interleave(widths)


def _mixture(gram: Floats, penalties: Floats) -> Floats:
    shares = stacking_weights(np.asarray(gram / (gram.diagonal().min() + 1e-3)), penalties)
    return np.asarray(shares / shares.sum())
