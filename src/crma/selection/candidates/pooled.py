"""The sources of one fold or run as one weighted matrix, with the fits that candidates share."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from crma.data.adaptation import AdaptationData
from crma.errors import CrmaError
from crma.model.fit_context import FitContext
from crma.nn.axes import principal_subspace
from crma.nn.shallow import Kernel, Linear
from crma.selection.candidates import logistic
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.ridge import RidgeStatistics
from crma.training import devices
from crma.training.inference import probabilities

TOLERANCE = 1e-3  # of rounding, in a model's probabilities
TARGET_ROWS = 5000  # The most that are adapted to. A graph of neighbours grows with the square.
COPIED_ROWS = 50_000  # Candidates that need a changed copy of the rows learn from no more.
N_COMPONENTS = 256  # A covariance of this size is quick to invert.
PCA_ROWS, POWER_ITERATIONS = 1500, 2
VARIANCE_PRIOR = 0.3  # draws a column's variance towards 1, so that a near constant stays small
CLASS_SIZE_PRIOR = 2.0  # samples, so that a class of one or two does not weigh too much
# A fold trains on a part of the rows. It grows with the data, since the best model may too.
FOLD_SHARE, LEAST_FOLD_ROWS, MOST_FOLD_ROWS, TRAINED_PER_SCORED = 8, 2000, 24_000, 4
# With more rows in a fold, and more weights in a linear model, a fold takes long and tells much.
LARGE_FOLD_ROWS, LARGE_MODEL = 10_000, 20_000


def spread(x: Tensor) -> Tensor:
    """Return each column's standard deviation within one domain."""
    return ((x.var(0, correction=0) + VARIANCE_PRIOR) / (1 + VARIANCE_PRIOR)).sqrt()


def fold_rows(n_samples: int) -> int:
    """Return the most rows that a fold trains on."""
    return min(max(n_samples // FOLD_SHARE, LEAST_FOLD_ROWS), MOST_FOLD_ROWS)


class PooledData:
    """`x` [N, D], `y` and `sample_weight` are the sources, one after another.

    Each source is weighted by the square root of its sample count, and so is each class within
    it. The target's own labelled rows weigh as much as the largest source. `target` has no labels.
    """

    def __init__(
        self, adaptation: AdaptationData, context: FitContext, *, is_fold: bool = False
    ) -> None:
        self.is_fold = is_fold
        self.adaptation, self.context, self.seed = adaptation, context, context.settings.seed
        self.n_classes, sources = adaptation.n_classes, adaptation.sources
        self.sizes = [len(source) for source in sources]
        self.x = torch.empty(sum(self.sizes), adaptation.target.values.shape[1])
        for source, place in zip(sources, self.x.split(self.sizes), strict=True):
            np.take(source.values, source.rows, axis=0, out=place.numpy(), mode="clip")
        self.y = torch.from_numpy(np.concatenate([source.y for source in sources]))
        self.target = self.target_rows(TARGET_ROWS)
        source_weights = [(max(self.sizes) if s.from_target else len(s)) ** 0.5 for s in sources]
        # The weights add up to the subjects, so that repeated rows do not weaken the penalties.
        self.n_subjects = len(np.unique(np.concatenate([source.subjects for source in sources])))
        if not context.preprocessor.has_repeating_subjects:
            self.n_subjects = len(self.x)
        self._unit_weight = self.n_subjects / sum(source_weights)
        by_source = zip(self.y.split(self.sizes), source_weights, strict=True)
        self.sample_weight = torch.cat([self.weights_of(y, total) for y, total in by_source])
        self.models: dict[Candidate, nn.Module] = {}

    def fit(self, candidate: Candidate) -> nn.Module:
        """Return the candidate's model for this data, which is fitted only once."""
        if candidate not in self.models:
            seeded = devices.deterministic(torch.device("cpu"), self.seed)
            with nullcontext() if candidate.is_thread_safe else seeded, torch.enable_grad():
                model = candidate.fit(self)
            candidate.member_spec(model, self)  # A model that cannot be saved is refused at once.
            outputs = probabilities(model, self.target[:2].numpy())
            is_distribution = (
                outputs.min() >= -TOLERANCE and abs(outputs.sum(-1) - 1).max() < TOLERANCE
            )
            if outputs.shape[1:] != (self.n_classes,) or not is_distribution:
                raise CrmaError(
                    f"The model of {type(candidate).__name__} must give probabilities [N, "
                    f"{self.n_classes}] whose rows add up to 1. End its `forward` with a softmax."
                )
            self.models[candidate] = model
        return self.models[candidate]

    def target_rows(self, most: int) -> Tensor:
        rng = np.random.default_rng(self.seed)
        return torch.from_numpy(self.adaptation.target.random_values(most, rng))

    def weights_of(self, y: Tensor, domain_weight: float | None = None) -> Tensor:
        """Return the sample weights of one domain with the labels `y`."""
        weights = (y.bincount()[y] + CLASS_SIZE_PRIOR).rsqrt()
        return weights * (self._unit_weight * (domain_weight or len(y) ** 0.5) / weights.sum())

    @cached_property
    def row_weight(self) -> Tensor:
        """Each row's weight by its source alone, which keeps the class shares. They add up to 1."""
        totals = torch.stack([part.sum() for part in self.sample_weight.split(self.sizes)])
        sizes = torch.tensor(self.sizes)
        return (totals / totals.sum() / sizes).repeat_interleave(sizes)

    @cached_property
    def class_prior(self) -> Tensor:
        """The sources' class shares, which every candidate's probabilities assume."""
        return self._shares(self.row_weight * self.sample_weight.sum())

    def with_class_prior[Model: (Linear, Kernel)](self, model: Model) -> Model:
        """Return a model that was fitted with `sample_weight`, corrected to `class_prior`."""
        correction = (self.class_prior / self._shares(self.sample_weight)).log()
        return type(model)(**model.state_dict() | {"bias": model.bias + correction})

    def _shares(self, weights: Tensor) -> Tensor:
        totals = self.y.bincount(weights, self.n_classes) + 1
        return (totals / totals.sum()).float()

    def on_target(self, model: nn.Module) -> Tensor:
        return torch.from_numpy(probabilities(model, self.target.numpy()))

    @property
    def is_large(self) -> bool:
        n_samples, width = self.x.shape
        return fold_rows(n_samples) >= LARGE_FOLD_ROWS and width * self.n_classes > LARGE_MODEL

    @cached_property
    def sample(self) -> PooledData:
        """The same data with few enough rows to copy."""
        if len(self.x) <= COPIED_ROWS:
            return self
        rng, from_each = np.random.default_rng(self.seed), COPIED_ROWS // len(self.sizes)
        sources = [source.subsample(from_each, rng) for source in self.adaptation.sources]
        return PooledData(
            replace(self.adaptation, sources=sources), self.context, is_fold=self.is_fold
        )

    @cached_property
    def projection(self) -> Tensor:
        """The principal axes of the sources and the target, or empty if the rows are narrow."""
        if self.x.shape[1] <= N_COMPONENTS:
            return torch.empty(0)
        x = torch.cat([each[:: len(each) // PCA_ROWS + 1] for each in (self.x, self.target)])
        x, generator = x - x.mean(0), torch.Generator().manual_seed(self.seed)
        return principal_subspace(x, N_COMPONENTS, generator, POWER_ITERATIONS)

    def project(self, x: Tensor) -> Tensor:
        return x @ self.projection if self.projection.numel() else x

    @cached_property
    def linear(self) -> Linear:
        fitted = logistic.fit(
            self.x, self.y, self.sample_weight, n_classes=self.n_classes, seed=self.seed
        )
        return self.with_class_prior(fitted)

    @cached_property
    def kernel(self) -> Kernel:
        return self.with_class_prior(self.ridge.solution)

    @cached_property
    def empty_ridge(self) -> RidgeStatistics:
        return RidgeStatistics.empty(self.x.shape[1], self.n_classes, self.seed)

    @cached_property
    def ridge(self) -> RidgeStatistics:
        return self.empty_ridge.plus(self.x, self.y, self.sample_weight)

    @cached_property
    def centred_ridge(self) -> RidgeStatistics:
        """The same with each source centred and scaled on its own."""
        return self.stressed_ridge(1)

    def stressed_ridge(self, stress: Tensor | float) -> RidgeStatistics:
        """Return `centred_ridge` with a factor on each column, once that is scaled."""
        ridge = self.empty_ridge
        by_source = (each.split(self.sizes) for each in (self.x, self.y, self.sample_weight))
        for x, y, weights in zip(*by_source, strict=True):
            ridge = ridge.plus(x, y, weights, centre=x.mean(0), scale=spread(x) / stress)
        return ridge
