"""A finished run together with its data, from which the report's findings are computed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from crma.data.adaptation import AdaptationData
from crma.data.domain import Indices
from crma.io.predictions import AnyPredictions, Predictions
from crma.io.summary import Summary
from crma.modalities import Preprocessor
from crma.model.model import Model
from crma.nn.architecture import ADAPTER
from crma.training import inference

MOST_ROWS, MOST_ROWS_IF_SLOW = 2000, 300  # These give shares to about 1 and 3 points, in seconds.


@dataclass(frozen=True, eq=False)
class FinishedRun:
    model: Model
    summary: Summary
    data: AdaptationData
    predictions: AnyPredictions  # for the target
    unadapted: nn.Module | None  # a classifier of the same inputs that never saw the target

    @property
    def preprocessor(self) -> Preprocessor:
        return self.model.spec.preprocessor

    @cached_property
    def labels(self) -> Indices:
        """Return the class that each target sample was given, or the range of its value."""
        if isinstance(self.predictions, Predictions):
            return self.predictions.label_indices
        assert self.model.spec.regression
        return self.model.spec.regression.ranges(self.predictions.values)

    @cached_property
    def shuffled(self) -> Indices:
        """Return the target's readable rows, in random order."""
        return np.random.default_rng(0).permutation(self.data.target.rows)

    @cached_property
    def rows(self) -> Indices:
        """Return the target's rows that the figures are computed on."""
        is_fast = self.model.spec.architecture.name in (ADAPTER, "compact")
        return self.shuffled[: MOST_ROWS if is_fast else MOST_ROWS_IF_SLOW]

    @cached_property
    def values(self) -> NDArray[Any]:
        return self.data.target.values[self.rows]

    @cached_property
    def unadapted_labels(self) -> Indices | None:
        """Return the classes that the unadapted model gives those rows."""
        if self.unadapted is None:
            return None
        return self.outputs(self.unadapted, self.unadapted, self.values).argmax(1)

    def commonest(self, most: int) -> list[int]:
        """Return the most often predicted classes, the commonest first."""
        counts = np.bincount(self.labels[self.shuffled])
        return [int(k) for k in np.argsort(-counts, kind="stable")[:most] if counts[k]]

    def outputs(
        self, owner: nn.Module, function: Callable[[Tensor], Tensor], values: NDArray[Any]
    ) -> NDArray[np.float32]:
        batch_size = self.preprocessor.inference_batch_size
        return inference.outputs(owner, function, values, batch_size)
