"""What the unlabelled target itself says about each candidate, which no fold can show."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import entr
from torch import Tensor

from crma.selection.candidates.discriminant import summarised
from crma.selection.candidates.pooled import PooledData, spread
from crma.selection.candidates.ridge import misfit

ROWS, LEAST_SHRINKAGE = 1000, 0.1
LEAST_SEPARATION = 0.1  # keeps a logarithm finite where the classes do not differ at all
AMPLE_SUBJECTS = 2000  # With so many, the folds can tell the candidates apart.


class TargetGeometry:
    """The target on the sources' discriminant axes, where each class has a spread of about 1."""

    def __init__(self, data: PooledData) -> None:
        data = data.sample
        _, moments, shrinkage = summarised(data.project(data.x), data, LEAST_SHRINKAGE)
        means = moments.means()
        whitening = torch.linalg.inv(torch.linalg.cholesky(moments.covariance(shrinkage))).T
        weighted_means = (means @ whitening) * moments.weights.sqrt()[:, None]
        _, sizes, axes = torch.linalg.svd(weighted_means, full_matrices=False)
        axes = whitening @ axes[: data.n_classes - 1].T
        self.target, self.means = data.project(data.target[:ROWS]).double() @ axes, means @ axes
        # How far apart the classes lie in the sources, as a logarithm.
        self.separation = math.log(float(sizes.square().sum()) + LEAST_SEPARATION)

    def scatter(self, labels: Tensor) -> float:
        """Return the log variance of the rows around their labels' means, whatever their offset.

        Labels that split a cluster, or that join two, leave more of it than the true ones do.
        """
        residuals = self.target - self.means[labels[:ROWS]]
        return math.log(float(residuals.var(0, correction=0).mean()) + 1e-6)


def evenness(label_counts: NDArray[np.int64]) -> float:
    """Return the labels' entropy, from 0 for one class to 1 for equal ones."""
    return float(entr(label_counts / label_counts.sum()).sum() / math.log(len(label_counts)))


def scarcity(data: PooledData) -> float:
    """Return the log of how many times too few the sources' subjects are, or 0."""
    return max(math.log(AMPLE_SUBJECTS / data.n_subjects), 0)


def label_shift_of_sources(data: PooledData) -> float:
    """Return the mean total variation between each source's class shares and their average."""
    counts = data.adaptation.class_counts()
    shares = counts / counts.sum(1, keepdims=True)
    return float(np.abs(shares - shares.mean(0)).sum(1).mean() / 2)


def misfit_of_centring(data: PooledData) -> float:
    """Return the log of how much further from the classes centring leaves the target.

    It moves an offset target towards them, and one with other class shares away from them.
    """
    centred = (data.target - data.target.mean(0)) / spread(data.target)
    after, before = (
        misfit(data.centred_ridge.solution, centred),
        misfit(data.ridge.solution, data.target),
    )
    return math.log((max(after, 0) + 1e-6) / (max(before, 0) + 1e-6))
