"""A finished run with its data still at hand, which is what findings are drawn from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from crma.data.adaptation import AdaptationData
from crma.data.domain import Indices
from crma.io.predictions import Predictions
from crma.io.summary import Summary
from crma.model.model import Model
from crma.nn.architecture import ADAPTER
from crma.training import inference

LOOKED_AT, LOOKED_AT_IF_COSTLY = 2000, 300  # target samples


@dataclass(frozen=True, eq=False)
class Evidence:
    model: Model
    summary: Summary
    data: AdaptationData
    predictions: Predictions  # for the target
    unadapted: nn.Module | None  # a classifier of the same inputs that never saw the target

    @cached_property
    def labels(self) -> Indices:
        """The class that each target sample was given."""
        return self.predictions.probabilities.argmax(1)

    @cached_property
    def shuffled(self) -> Indices:
        """The target's readable rows, in random order."""
        return np.random.default_rng(0).permutation(self.data.target.rows)

    @cached_property
    def rows(self) -> Indices:
        """The target's rows that figures are taken from."""
        light = self.model.spec.architecture.name in (ADAPTER, "compact")
        return self.shuffled[: LOOKED_AT if light else LOOKED_AT_IF_COSTLY]

    @cached_property
    def values(self) -> NDArray[Any]:
        return self.data.target.values[self.rows]

    @cached_property
    def earlier(self) -> Indices | None:
        """The classes that the unadapted model gives those rows."""
        if self.unadapted is None:
            return None
        return self.outputs(self.unadapted, self.unadapted, self.values).argmax(1)

    def commonest(self, most: int) -> list[int]:
        """The classes that most of the target was given."""
        counts = np.bincount(self.labels[self.shuffled])
        return [int(k) for k in np.argsort(-counts, kind="stable")[:most] if counts[k]]

    def outputs(
        self, owner: nn.Module, function: Callable[[Tensor], Tensor], values: NDArray[Any]
    ) -> NDArray[np.float32]:
        return inference.outputs(
            owner, function, values, self.model.spec.preprocessor.inference_batch_size
        )
