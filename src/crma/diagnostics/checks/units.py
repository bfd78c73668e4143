"""Columns that one domain measures or codes in another way than the others do."""

import numpy as np
from numpy.typing import NDArray

from crma.data.finding import LEAST_ROWS
from crma.diagnostics.checks.variables import Matrix, Table, Variable, n_distinct, quantiles

MIN_RATIO = 1.5  # A mile is 1.6 kilometres, and most other pairs of units are further apart.
OBVIOUS_RATIO = 8  # Past this, even a column whose values spread widely is in other units.
APART, FAR_APART = 2.5, 8  # standard deviations between medians, of logarithms and of values
BEYOND_SOURCES = 1.5  # times the range of the other domains' medians, which is ordinary shift
OUTSIDE = 0.25  # of the values, beyond nearly all of the others. Class shares cannot cause that.
TAIL = 0.01  # of the others' values at each end, which may be outliers
# A whole domain may drift. So among many columns, one must move 3 times as far as 90% of the rest.
MANY_COLUMNS, STANDS_OUT, BULK = 20, 3, 0.9
OUT_OF_RANGE = 1 / 3  # of the target's values, for a model to be extrapolating
IQR = 1.35  # A bell curve's interquartile range, in standard deviations.


class Scales:
    """The quartiles of each variable in each domain, of its values and of their logarithms."""

    def __init__(self, table: Table) -> None:
        self.table, logs = table, map(_log_magnitudes, table.domains)
        self.value_quartiles = np.stack([_quartiles(matrix) for matrix in table.domains], axis=1)
        self.log_quartiles = np.stack([_quartiles(matrix) for matrix in logs], axis=1)

    def ratios(self, source: str | None = None) -> dict[Variable, float]:
        """Return the variables that are in other units in the target, or in that `source`.

        Each comes with the ratio of its median magnitude there to that elsewhere.
        """
        table, names = self.table, [*self.table.sources, None]
        matrix = table.sources[source] if source else table.target
        others = [name for name in table.sources if name != source]
        if len(matrix) < LEAST_ROWS or sum(len(table.sources[n]) for n in others) < LEAST_ROWS:
            return {}
        log_ratio, gap, spread = _gap(self.log_quartiles, names.index(source))
        is_obvious = gap > np.maximum(np.log(OBVIOUS_RATIO), spread)
        is_scaled = is_obvious | (gap > np.maximum(np.log(MIN_RATIO), APART * spread))
        shift, gap, spread = _gap(self.value_quartiles, names.index(source))
        is_offset = (gap > FAR_APART * spread) & (spread > 0)
        labels = np.concatenate([table.labels[name] for name in others])
        differs = (is_scaled | is_offset) & table.of_kind("number", "vector") & table.repairable
        for i in np.flatnonzero(differs):
            column = matrix[:, [i]]
            pooled = np.concatenate([table.sources[name][:, [i]] for name in others])
            logs, pooled_logs = _log_magnitudes(column), _log_magnitudes(pooled)
            differs[i] = n_distinct(column)[0] > 1 and (
                (is_offset[i] and _share_outside(column, pooled) > 1 - OUTSIDE)
                or (is_scaled[i] and _share_outside(logs, pooled_logs) > OUTSIDE)
                or (is_obvious[i] and _unlike_every_class(logs, pooled_logs, labels))
            )
        if np.count_nonzero(~differs) >= MANY_COLUMNS:
            moved, scaled = np.nan_to_num(abs(shift) / spread, posinf=0), abs(log_ratio)
            usual_move = np.quantile(moved[~differs], BULK)
            usual_scale = np.quantile(np.nan_to_num(scaled[~differs]), BULK)
            moved_more = moved > STANDS_OUT * usual_move
            differs &= moved_more | (scaled > STANDS_OUT * usual_scale + np.log(OBVIOUS_RATIO))
        return {table.variables[i]: float(np.exp(log_ratio[i])) for i in np.flatnonzero(differs)}


def is_out_of_range(table: Table, variable: Variable) -> bool:
    """Return whether much of the target lies beyond the sources, far more than any source does."""
    i = table.variables.index(variable)
    domains = [matrix[:, [i]] for matrix in table.sources.values()]
    if np.count_nonzero(~np.isnan(table.target[:, i])) < LEAST_ROWS:
        return False
    others = (np.concatenate(domains[:m] + domains[m + 1 :]) for m in range(len(domains)))
    shares = map(_share_outside, domains, others, strict=True) if len(domains) > 1 else ()
    outside = _share_outside(table.target[:, [i]], np.concatenate(domains))
    return outside > max(OUT_OF_RANGE, 2 * max(shares, default=0))


def unseen_shares(table: Table) -> dict[Variable, float]:
    """Return the share of the target's values that no source has, in categories and 0/1 codes."""
    pooled = table.pooled
    if min(len(table.target), len(pooled)) < LEAST_ROWS:
        return {}
    is_binary = table.of_kind("number", "vector") & (n_distinct(pooled) == 2)
    is_binary &= n_distinct(table.target) == 2
    shares = {}
    for i in np.flatnonzero((table.of_kind("category") | is_binary) & table.repairable):
        filled = table.target[~np.isnan(table.target[:, i]), i]
        if len(filled) >= LEAST_ROWS / 2:
            unseen = float(np.isin(filled, pooled[:, i], invert=True).mean())
            # Against 0 and 1, the codes 1 and 2 share a number, but not its meaning.
            shares[table.variables[i]] = 1 if is_binary[i] and unseen > OUTSIDE / 2 else unseen
    return shares


def _log_magnitudes(matrix: Matrix) -> Matrix:
    return np.log(np.where(matrix == 0, np.nan, abs(matrix)))


def _gap(quartiles: Matrix, i: int) -> tuple[Matrix, Matrix, Matrix]:
    """Compare one domain's medians with the others', from `quartiles` [3, domains, variables].

    Return their difference from the others' median, their gap to the nearest other, and the
    typical standard deviation. The gap is 0 unless it far exceeds the range of the others.
    """
    medians, (lower, other_medians, upper) = quartiles[1, i], np.delete(quartiles, i, axis=1)
    low, typical, high = quantiles(other_medians, 0, 0.5, 1)
    gap = np.maximum(low - medians, medians - high)
    (spread,) = quantiles((upper - lower) / IQR, 0.5)
    return medians - typical, np.where(gap > BEYOND_SOURCES * (high - low), gap, 0), spread


def _quartiles(matrix: Matrix) -> Matrix:
    enough = np.count_nonzero(~np.isnan(matrix), axis=0) >= LEAST_ROWS / 2
    return np.where(enough, quantiles(matrix, 0.25, 0.5, 0.75), np.nan)


def _share_outside(column: Matrix, others: Matrix) -> float:
    low, high = quantiles(others, TAIL, 1 - TAIL)
    filled = column[~np.isnan(column)]
    return float(((filled < low) | (filled > high)).sum() / max(len(filled), 1))


def _unlike_every_class(logs: Matrix, others: Matrix, labels: NDArray[np.int64]) -> bool:
    """Return whether no class has this magnitude, which class shares could otherwise explain."""
    medians = np.array([quantiles(others[labels == label], 0.5) for label in np.unique(labels)])
    return not (abs(medians - quantiles(logs, 0.5)) < np.log(OBVIOUS_RATIO / 2)).any()
