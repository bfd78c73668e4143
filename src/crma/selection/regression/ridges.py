"""Ridge and kernel regressions: plain, centred, transported and reweighted."""

from typing import Any

import torch
from torch import Tensor

from crma.modalities import TablePreprocessor
from crma.nn.regressors import Constant, Ridge
from crma.selection.candidates.pooled import N_COMPONENTS, spread
from crma.selection.regression import least_squares
from crma.selection.regression.base import RegressionCandidate, RegressionData

N_FEATURES, WIDEST_KERNEL = 300, 2048  # random Fourier features, and the columns beside them
LEAST_SCALE = 0.05  # of a column's spread over all sources, so that a near constant stays small
LEAST_SHRINKAGE = 0.1  # of a domain's covariance
MOST_IMPORTANCE = 10  # times the mean weight, and the least is as many times smaller


class Median(RegressionCandidate):
    description = "the sources' median, whatever the sample"

    def fit(self, data: RegressionData) -> Constant:
        """The middle tenth is averaged, since the median itself is some sample's own value."""
        margin = max(int(0.45 * len(data.y)) - 1, 0)
        return Constant(bias=data.y.sort().values[margin : len(data.y) - margin].mean())


class RidgeRegression(RegressionCandidate):
    description = "a ridge regression on evened-out scales"

    def fit(self, data: RegressionData) -> Ridge:
        return Ridge(centre=0.0, scale=1.0, **data.ridge)


class LinearRegression(RegressionCandidate):
    description = "a ridge regression on the data's own scales"

    def applies(self, data: RegressionData) -> bool:
        return bool(_straightening(data))

    def fit(self, data: RegressionData) -> Ridge:
        model, task = Ridge(**_straightening(data)), data.task
        x, y = model.straightened(data.x), (task.mean + task.spread * data.y).sinh()
        scale = _scale(x)
        solution = least_squares.fit(x / scale, y, data.sample_weight)
        bend = [task.mean, task.spread]
        return Ridge(
            **model.state_dict() | solution | {"centre": 0.0, "scale": scale, "bend": bend}
        )


class KernelRegression(RegressionCandidate):
    description = "a kernel regression"
    widest = WIDEST_KERNEL

    def fit(self, data: RegressionData) -> Ridge:
        model = kernel(data)
        return _solved(model, model.features(data.x), data.y, self.weights(data))

    def weights(self, data: RegressionData) -> Tensor:
        return data.sample_weight


class ReweightedKernel(KernelRegression):
    description = "a kernel regression that favours the source samples most like the target"
    uses_target, widest = True, N_COMPONENTS

    def weights(self, data: RegressionData) -> Tensor:
        """The odds of being a target row are those of a linear discriminant."""
        gap, centred = data.target.mean(0) - data.x.mean(0), data.x - data.x.mean(0)
        covariance = (_covariance(data.x) + _covariance(data.target)) / 2
        odds = (centred @ torch.linalg.solve(covariance, gap)).softmax(0) * len(centred)
        weights = data.sample_weight * odds.clamp(1 / MOST_IMPORTANCE, MOST_IMPORTANCE)
        # Unequal weights are worth fewer samples.
        return weights * (data.sample_weight.mean() * weights.sum() / weights.square().sum())


class CentredRidge(RegressionCandidate):
    """It removes an instrument's offset and gain, and with them any true change in the outcome."""

    description = "a ridge regression with each domain centred and scaled"
    uses_target = removes_offset = True

    def fit(self, data: RegressionData) -> Ridge:
        model = Ridge(**_straightening(data))
        x, target = model.straightened(data.x), model.straightened(data.target)
        least = LEAST_SCALE * _scale(x)
        rows = [(part - part.mean(0)) / _scale(part).maximum(least) for part in x.split(data.sizes)]
        model.centre, model.scale = target.mean(0), _scale(target).maximum(least)
        return _solved(model, torch.cat(rows), _centred_outcomes(data), data.sample_weight)


class CentredKernel(RegressionCandidate):
    description = "a kernel regression with each domain centred and scaled"
    uses_target, removes_offset, widest = True, True, N_COMPONENTS

    def fit(self, data: RegressionData) -> Ridge:
        rows = [(part - part.mean(0)) / spread(part) for part in data.x.split(data.sizes)]
        model = kernel(data)
        model.centre, model.scale = data.target.mean(0), spread(data.target)
        features = model.expanded(torch.cat(rows))
        return _solved(model, features, _centred_outcomes(data), data.sample_weight)


class TransportedRidge(RegressionCandidate):
    description = "a ridge regression with each source given the target's mean and covariance"
    uses_target, removes_offset, widest = True, True, N_COMPONENTS

    def fit(self, data: RegressionData) -> Ridge:
        colouring = _power(_covariance(data.target), 0.5)
        rows = [
            (part - part.mean(0)) @ _power(_covariance(part), -0.5) @ colouring
            for part in data.x.split(data.sizes)
        ]
        model = Ridge(centre=data.target.mean(0), scale=1.0)
        return _solved(model, torch.cat(rows), _centred_outcomes(data), data.sample_weight)


def kernel(data: RegressionData) -> Ridge:
    """Return a model with random Fourier features, and no weights yet."""
    generator, reach = torch.Generator().manual_seed(data.seed), data.x.var(0, correction=0).sum()
    directions = torch.randn(data.width, N_FEATURES, generator=generator) / (reach + 1e-3).sqrt()
    phases = 2 * torch.pi * torch.rand(N_FEATURES, generator=generator)
    return Ridge(centre=0.0, scale=1.0, directions=directions, phases=phases)


def _solved(model: Ridge, features: Tensor, y: Tensor, weights: Tensor) -> Ridge:
    return Ridge(**model.state_dict() | least_squares.fit(features, y, weights))


def _straightening(data: RegressionData) -> dict[str, Any]:
    """Return what undoes the columns' asinh. An embedding has no scale of its own to restore."""
    table = data.context.preprocessor
    if not isinstance(table, TablePreprocessor) or table.encoders or not table.scaling:
        return {}
    return {"input_bend": [table.scaling.mean, table.scaling.spread]}


def _centred_outcomes(data: RegressionData) -> Tensor:
    """Return the outcomes with every source moved to their common mean."""
    mean = data.mean_outcome
    return torch.cat([part - part.mean() + mean for part in data.y.split(data.sizes)])


def _scale(x: Tensor) -> Tensor:
    """Return each column's standard deviation, or 1 for a constant."""
    deviations = x.std(0, correction=0)
    return torch.where(deviations > 1e-5 * x.abs().amax(0), deviations, 1)


def _covariance(x: Tensor) -> Tensor:
    """The fewer the rows, the more it is shrunk."""
    centred, width = x - x.mean(0), x.shape[1]
    covariance, shrinkage = centred.T @ centred / len(x), min(LEAST_SHRINKAGE + width / len(x), 1)
    floor = shrinkage * covariance.trace() / width + 1e-3
    return (1 - shrinkage) * covariance + floor * torch.eye(width)


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values**exponent @ vectors.T
