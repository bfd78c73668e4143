"""Regression: how a number becomes a model's output, and how an output becomes a number again."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Numbers = NDArray[np.float64]

KNEES = (1000, 4, 2, 1, 0.5)  # times the typical distance from the median. The first bends nothing.
SLIGHT_SKEW = 0.5
N_RANGES, LEAST_FARTHEST, HEADROOM = 5, 12, 1.5
DIGITS = 4  # that are written, from the first one of the typical distance


@dataclass(frozen=True)
class Regression:
    """The task of predicting a number y. A model learns asinh((y - origin) / knee), standardised.

    That is a straight line within the knee and a logarithm beyond, so it evens out a skewed
    outcome. The checks of the data and the report treat a few ranges of y as classes.
    """

    name: ClassVar[str] = "regression"
    default_metric: ClassVar[str] = "mae"
    n_outputs: ClassVar[int] = 1
    positive_index: ClassVar[None] = None

    origin: float
    knee: float
    mean: float
    spread: float
    is_never_negative: bool
    farthest: float  # that an output counts as, in standard deviations, which keeps it finite
    edges: list[float]  # between the ranges
    decimals: int  # that predictions are written with

    @classmethod
    def fit(cls, y: Numbers) -> Self:
        """`y` must vary. No sample's own value is kept, as a saved model must hold none."""
        median = float(np.median(y))
        typical = float(np.median(np.abs(y - median)[y != median]))
        places = -math.floor(math.log10(typical))
        typical, median = round(typical, places), round(median, places)
        # An outcome that is never negative most often varies by factors.
        origin = 0.0 if y.min() >= 0 and median < 100 * typical else median
        knees = [typical * factor for factor in KNEES]
        knee = min(knees, key=lambda k: max(abs(_skew(np.asinh((y - origin) / k))), SLIGHT_SKEW))
        bent = np.asinh((y - origin) / knee)
        task = cls(
            origin=origin,
            knee=knee,
            mean=float(bent.mean()),
            spread=float(bent.std()),
            is_never_negative=True,
            farthest=LEAST_FARTHEST,
            edges=[],
            decimals=max(places + DIGITS - 1, 0),
        )
        return replace(task, edges=_edges(y, places + 1)).allowing(y)

    def allowing(self, y: Numbers) -> Self:
        """Return the task with bounds that leave room for these outcomes."""
        return replace(
            self,
            is_never_negative=self.is_never_negative and bool(y.min() >= 0),
            farthest=max(self.farthest, math.ceil(HEADROOM * np.abs(self.encode(y)).max())),
        )

    @property
    def classes(self) -> list[str]:
        """The names of the ranges."""
        edges = [f"{edge:z.15g}" for edge in self.edges]
        between = [f"{low} to {high}" for low, high in pairwise(edges)]
        return [f"up to {edges[0]}", *between, f"over {edges[-1]}"]

    def ranges(self, y: Numbers) -> NDArray[np.int64]:
        return np.searchsorted(self.edges, y)

    def encode(self, y: Numbers) -> NDArray[np.float32]:
        return ((np.asinh((y - self.origin) / self.knee) - self.mean) / self.spread).astype("f")

    def decode(self, outputs: Tensor, variance: Tensor | None = None) -> Tensor:
        """Return the numbers in float64. With the `variance` of its error, each is a mean.

        Constants are tensors here, as an exporter would round plain numbers to float32.
        """
        outputs = outputs.double().clamp(-self.farthest, self.farthest)
        origin, knee, mean, spread = outputs.new_tensor(
            [self.origin, self.knee, self.mean, self.spread]
        )
        growth = (mean + spread * outputs).exp()
        offset = knee * (growth - 1 / growth) / 2
        if variance is not None:
            offset = offset * ((spread * spread * variance.double()).clamp_max(4) / 2).exp()
        return (origin + offset).clamp_min(0) if self.is_never_negative else origin + offset

    def learnt_outputs(self, source_counts: list[list[int]]) -> NDArray[np.bool_]:
        return np.ones((len(source_counts), 1), bool)


def _skew(x: Numbers) -> float:
    return float((((x - x.mean()) / x.std()) ** 3).mean())


def _edges(y: Numbers, places: int) -> list[float]:
    """Return round numbers that split `y` into ranges of like size, of which none is empty."""
    quantiles = np.quantile(y, np.arange(1, N_RANGES) / N_RANGES)
    rounded = np.unique([round(q, places) for q in quantiles.tolist()])
    at_or_below, first = np.unique(np.sort(y).searchsorted(rounded, "right"), return_index=True)
    edges = rounded[first[(at_or_below > 0) & (at_or_below < len(y))]].tolist()
    return edges or [float(y.min() + y.max()) / 2]
