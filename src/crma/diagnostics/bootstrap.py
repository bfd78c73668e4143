"""Confidence intervals for measured scores, by resampling whole subjects."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from crma.tasks.metrics import CONFIDENCE_LEVEL, Floats, binomial_interval

RESAMPLES = 400
MOST_UNITS = 2000  # More subjects are drawn in random bundles, which vary just as much.


class Measured(TypedDict):
    value: float
    low: float | None  # The ends are None where there are too few subjects to tell.
    high: float | None


class Bootstrap:
    """Its results have a row for the samples as they are, and then one for each resample."""

    def __init__(self, n_samples: int, groups: Sequence[str] | None = None) -> None:
        """A sample that names no group is a subject of its own."""
        rng, subjects = np.random.default_rng(0), np.arange(n_samples)
        if groups is not None:
            names = np.char.lower(np.char.strip(np.array(groups, str)))
            named = n_samples + np.unique_inverse(names).inverse_indices
            subjects = np.unique_inverse(np.where(names == "", subjects, named)).inverse_indices
        self.subjects, self.n_subjects = subjects, int(subjects.max()) + 1
        self.is_grouped, n_units = self.n_subjects < n_samples, min(self.n_subjects, MOST_UNITS)
        self.units = rng.permutation(self.n_subjects)[subjects] % n_units
        self._rng, self._n_units = rng, n_units

    @cached_property
    def draws(self) -> Floats:
        """How often each unit is drawn. Counting the subjects needs none of this."""
        shares = np.full(self._n_units, 1 / self._n_units)
        drawn = self._rng.multinomial(self._n_units, shares, RESAMPLES)
        return np.vstack([np.ones(self._n_units), drawn])

    def sums(self, values: NDArray[Any]) -> Floats:
        return self.draws @ np.bincount(self.units, values, self.draws.shape[1])

    def counts(self, cells: NDArray[Any], n_cells: int, where: Any = slice(None)) -> Floats:
        """Return how many of the samples `where` lie in each cell, [1 + RESAMPLES, n_cells]."""
        from scipy.sparse import csr_array

        places = self.units[where], cells[where]
        return self.draws @ csr_array(
            (np.ones(len(places[0])), places), (len(self.draws.T), n_cells)
        )

    def mean(self, values: NDArray[Any]) -> Floats:
        return self.sums(values) / self.sums(np.ones(len(values)))

    def interval(self, scores: Floats, least: float = -np.inf) -> Measured | None:
        """Return the score with Student's interval, or None where it cannot be measured."""
        value, half = float(scores[0]), self._quantile() * self._error(scores)
        if not np.isfinite(value + half):
            return Measured(value=value, low=None, high=None) if np.isfinite(value) else None
        return Measured(value=value, low=max(value - half, least), high=value + half)

    def positive(self, scores: Floats) -> Measured | None:
        """The same for a size, such as an error, which is uncertain by a factor."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ends = self.interval(np.log(scores))
        if ends is None or ends["low"] is None or ends["high"] is None:
            return (
                Measured(value=float(scores[0]), low=None, high=None)
                if np.isfinite(scores[0])
                else None
            )
        return Measured(value=float(scores[0]), low=_exp(ends["low"]), high=_exp(ends["high"]))

    def share(self, hits: NDArray[np.bool_], among: NDArray[np.bool_]) -> Measured | None:
        """Return the share of hits. Without groups, its interval is Clopper and Pearson's."""
        with np.errstate(invalid="ignore"):
            shares = self.sums(hits & among) / self.sums(among)
        return self.bounded(shares, among, is_binomial=not self.is_grouped)

    def bounded(
        self, scores: Floats, among: NDArray[np.bool_], worth: float = 1, is_binomial: bool = False
    ) -> Measured | None:
        """Return a score from 0 to 1, as if it were a share of as many trials as vary that much.

        This is Korn and Graubard's (1998) interval, which stays wide when few samples are all
        right. Each sample `among` those that the score rests on is `worth` so many trials at most.
        """
        from scipy.special import ndtri

        value, n_trials = float(scores[0]), worth * np.count_nonzero(among)
        if not (n_trials and np.isfinite(value)):
            return None
        if not is_binomial:
            n_subjects, error = len(np.unique(self.subjects[among])), self._error(scores)
            error *= self._quantile(n_subjects) / ndtri((1 + CONFIDENCE_LEVEL) / 2)
            by_variance = value * (1 - value) / error**2 if error > 1e-9 else 0
            n_trials = min(n_trials, max(by_variance, n_subjects * (1 if by_variance else worth)))
        low, high = binomial_interval(value * n_trials, n_trials)
        return Measured(value=value, low=low, high=high)

    def _error(self, scores: Floats) -> float:
        finite = scores[1:][np.isfinite(scores[1:])]
        if self.n_subjects < 2 or len(finite) < RESAMPLES / 2:
            return np.nan
        return float(finite.std() * (self.n_subjects / (self.n_subjects - 1)) ** 0.5)

    def _quantile(self, n_subjects: int | None = None) -> float:
        from scipy.special import stdtrit

        return float(stdtrit((n_subjects or self.n_subjects) - 1, (1 + CONFIDENCE_LEVEL) / 2))


def _exp(logarithm: float) -> float:
    return float(np.exp(min(logarithm, 700)))
