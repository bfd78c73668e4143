"""What a regression's candidate is, and the data that it is fitted on."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from crma.data.adaptation import AdaptationData
from crma.model.fit_context import FitContext
from crma.model.spec import MemberSpec
from crma.selection.candidates.pooled import COPIED_ROWS, TARGET_ROWS
from crma.selection.regression import least_squares
from crma.tasks.regression import Regression

MOST_NUMBERS, LEAST_ROWS = 30_000_000, 2000  # in the pooled rows, which candidates copy


class RegressionData:
    """`x` [N, D] and the encoded outcomes `y` are the sources', one after another.

    Each source is weighted by the square root of its sample count. A network needs none of these.
    """

    def __init__(self, adaptation: AdaptationData, context: FitContext, is_fold: bool) -> None:
        assert isinstance(adaptation.task, Regression)
        self.adaptation, self.context, self.is_fold = adaptation, context, is_fold
        self.task, self.seed = adaptation.task, context.settings.seed
        self.width = int(np.prod(adaptation.target.values.shape[1:]))
        most = min(max(MOST_NUMBERS // self.width, LEAST_ROWS), COPIED_ROWS)
        share, rng = most / sum(map(len, adaptation.sources)), np.random.default_rng(self.seed)
        even = most // len(adaptation.sources)
        self.sources = [
            s.subsample(max(int(share * len(s)), even), rng) for s in adaptation.sources
        ]
        self.sizes = [*map(len, self.sources)]

    @cached_property
    def x(self) -> Tensor:
        return torch.from_numpy(np.concatenate([source.x for source in self.sources]))

    @cached_property
    def y(self) -> Tensor:
        return torch.from_numpy(np.concatenate([s.outcomes[s.rows] for s in self.sources]))

    @cached_property
    def sample_weight(self) -> Tensor:
        """They add up to the subjects, so that repeated rows do not weaken a penalty."""
        sizes = torch.tensor(self.sizes)
        weights = sizes.rsqrt().repeat_interleave(sizes)
        n_subjects = len(np.unique(np.concatenate([source.subjects for source in self.sources])))
        if not self.context.preprocessor.has_repeating_subjects:
            n_subjects = len(weights)
        return weights * (max(n_subjects, min(len(weights), 200)) / weights.sum())

    @property
    def mean_outcome(self) -> Tensor:
        return self.sample_weight @ self.y / self.sample_weight.sum()

    @cached_property
    def target(self) -> Tensor:
        rng = np.random.default_rng(self.seed)
        return torch.from_numpy(self.adaptation.target.random_values(TARGET_ROWS, rng))

    @cached_property
    def ridge(self) -> dict[str, Any]:
        """The `weight` and `bias` of a ridge regression on the rows as they are."""
        return least_squares.fit(self.x, self.y, self.sample_weight)


class RegressionCandidate:
    description: ClassVar[str]
    uses_target: ClassVar[bool] = False
    is_thread_safe: ClassVar[bool] = True  # It draws no global random numbers.
    removes_offset: ClassVar[bool] = False  # It gives the target the sources' mean outcome.
    widest: ClassVar[float] = np.inf  # It would take too long on rows of more numbers.

    def applies(self, data: RegressionData) -> bool:
        return data.width <= self.widest

    def fit(self, data: RegressionData) -> nn.Module:
        """Return a module from samples to encoded outcomes, [N, 1]."""
        raise NotImplementedError

    def member_spec(self, model: nn.Module, data: RegressionData) -> MemberSpec:
        return MemberSpec(str(model.kind))
