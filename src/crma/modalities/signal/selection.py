"""Choosing an alignment and families of features, by quick ridge regressions on held-out sources.

Only the sources' labels are used. The choice is coarse, so it hardly flatters the later folds.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from crma.data.raw import RawDomain
from crma.tasks.classes import class_key

N_FOLDS = 4
PENALTIES = (0.3, 5)  # where a family's variances add up to 1
LEAST_SHARE = 0.06  # of the stacked prediction. A family with less is left out.
# In samples. Few cannot tell the families apart, and random kernels suit most signals.
PRIOR = {"kernels": 80, "statistics": 10, "bands": 10}
LEAST_GAIN = 0.02  # of the error, that a more involved alignment must bring
SKEW = 2  # A class's weight in a source is as low as e to minus this.
MOST_OUTPUTS = 64  # More classes are projected to so many.


class Stack(NamedTuple):
    errors: Tensor  # each sample's squared error
    shares: dict[str, float]  # of each family


class Trial:
    """The `sources` are the sampled signals' own rows."""

    def __init__(self, sources: Sequence[RawDomain]) -> None:
        self.sizes = [len(source) for source in sources]
        keys = [class_key(label) for source in sources for label in source.labels or ()]
        self.classes = torch.from_numpy(np.unique(keys, return_inverse=True)[1])
        self.y = torch.nn.functional.one_hot(self.classes).float()
        if sources[0].outcomes is not None:
            ranks = np.hstack([np.asarray(s.outcomes) for s in sources]).argsort().argsort()
            self.y = torch.from_numpy(ranks / len(ranks)).float()[:, None]
        elif (n_classes := self.y.shape[1]) > MOST_OUTPUTS:
            rng = torch.Generator().manual_seed(0)
            self.y = self.y @ torch.randn(n_classes, MOST_OUTPUTS, generator=rng)
        units = np.repeat(np.arange(len(sources)), self.sizes)
        if len(sources) == 1:
            units = np.unique(sources[0].groups or np.arange(len(keys)), return_inverse=True)[1]
        self.folds = torch.from_numpy(units % N_FOLDS)

    def skewed_weights(self) -> list[Tensor]:
        """Return sample weights that give each source other class shares, as a target may have.

        An alignment that is estimated under them wins only if it can bear that.
        """
        rng, n_classes = torch.Generator().manual_seed(0), int(self.classes.max()) + 1
        return [
            (-SKEW * torch.rand(n_classes, generator=rng)).exp()[classes]
            for classes in self.classes.split(self.sizes)
        ]

    def stacked(self, features: Mapping[str, Tensor]) -> Stack:
        """Return how the families do together, by non-negative least squares on their outputs."""
        outputs = [(name, each) for name, x in features.items() for each in self._held_out(x)]
        design = torch.stack([each.flatten() for _, each in outputs], 1).double()
        truth = self.y - self.y.mean(0)
        weights = torch.from_numpy(nnls(design.numpy(), truth.flatten().double().numpy())[0])
        sizes, shares = weights * design.norm(dim=0), dict.fromkeys(features, 0.0)
        for (name, _), size in zip(outputs, sizes / (sizes.sum() + 1e-9), strict=True):
            shares[name] += float(size)
        return Stack(((design @ weights).view_as(truth) - truth).square().sum(1), shares)

    def _held_out(self, x: Tensor) -> Iterator[Tensor]:
        """`auto` can centre each domain, so the features are tried in that way too."""
        x = x.nan_to_num(0, 0, 0)
        x = ((x - x.mean(0)) / (x.std(0, correction=0) + 1e-6)).clamp(-6, 6) / math.sqrt(x.shape[1])
        yield from self._ridge(x)
        if len(self.sizes) > 1:
            yield from self._ridge(torch.cat([part - part.mean(0) for part in x.split(self.sizes)]))

    def _ridge(self, x: Tensor) -> Tensor:
        outputs = torch.zeros(len(PENALTIES), *self.y.shape)
        for fold in self.folds.unique() if self.folds.any() else ():
            is_held = self.folds == fold
            centre, y = x[~is_held].mean(0), self.y[~is_held] - self.y[~is_held].mean(0)
            scale = relevance(x[~is_held] - centre, y)
            train, test = ((x[rows] - centre) * scale for rows in (~is_held, is_held))
            gram, sums = train.T @ train, train.T @ y
            for output, penalty in zip(outputs, PENALTIES, strict=True):
                factor = torch.linalg.cholesky(gram + penalty * torch.eye(len(gram)))
                output[is_held] = test @ torch.cholesky_solve(sums, factor)
        return outputs


def relevance(x: Tensor, y: Tensor) -> Tensor:
    """Return a factor for each centred column that grows with how well it predicts `y`."""
    explained = (y.T @ x).square().div(y.square().sum(0)[:, None] + 1e-6).sum(0)
    explained = explained / (x.square().sum(0) + 1e-9) + 1e-9
    return (explained / explained.mean()).sqrt()


def simplest_of_the_best(errors: Mapping[str, Tensor]) -> str:
    """Return the first choice, unless a later one beats it clearly and beyond chance."""
    best, *others = errors
    for name in others:
        gains = errors[best] - errors[name]
        least = max(LEAST_GAIN * errors[best].mean(), 2 * gains.std() / len(gains) ** 0.5)
        best = name if gains.mean() > least else best
    return best


def worthwhile(shares: Mapping[str, float], n_samples: int) -> dict[str, float]:
    """Return the families to keep, with shares that add up to 1."""
    shares = {name: n_samples * share + PRIOR.get(name, 0) for name, share in shares.items()}
    least = LEAST_SHARE * sum(shares.values())
    kept = {name: share + least for name, share in shares.items() if share >= least}
    return {name: share / sum(kept.values()) for name, share in kept.items()}
