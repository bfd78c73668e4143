"""Columns that one domain measures or codes in another way than the others do."""

import numpy as np
from numpy.typing import NDArray

from crma.data.finding import LEAST_ROWS
from crma.diagnostics.checks.variables import Matrix, Table, Variable, distinct, quantiles

LEAST_RATIO = 1.5  # A mile is 1.6 kilometres, and most other pairs of units are further apart.
PLAIN_RATIO = 8  # Past this, even a column whose values spread widely is in other units.
APART, FAR_APART = 2.5, 8  # in standard deviations, of the logarithms and of the values
BEYOND_SOURCES = 1.5  # times the range of the other domains' medians
OUTSIDE = 0.25  # of the values, beyond nearly all of the others. Class shares cannot cause that.
MANY_COLUMNS, STANDS_OUT = 20, 3  # Among so many, a column must move so many times as far as most.
OUT_OF_RANGE = 1 / 3  # of the target's values, for a model to be extrapolating
IQR = 1.35  # A bell curve's interquartile range, in standard deviations.


class Scales:
    """Where each variable's values lie in each domain, as they are and as logarithms."""

    def __init__(self, table: Table) -> None:
        self.table, domains = table, [*table.sources.values(), table.target]
        self.of_values = np.stack([_quartiles(matrix) for matrix in domains], axis=1)
        self.of_sizes = np.stack([_quartiles(_log_sizes(matrix)) for matrix in domains], axis=1)

    def ratios(self, source: str | None = None) -> dict[Variable, float]:
        """Return the variables that are in other units in the target, or in that `source`.

        Each comes with the ratio of its typical size there to that elsewhere.
        """
        table, names = self.table, [*self.table.sources, None]
        own = table.sources[source] if source else table.target
        others = [name for name in table.sources if name != source]
        if len(own) < LEAST_ROWS or sum(len(table.sources[n]) for n in others) < LEAST_ROWS:
            return {}
        ratio, gap, spread = _gap(self.of_sizes, names.index(source))
        plain = gap > np.maximum(np.log(PLAIN_RATIO), spread)
        scaled = plain | (gap > np.maximum(np.log(LEAST_RATIO), APART * spread))
        shift, gap, spread = _gap(self.of_values, names.index(source))
        offset = (gap > FAR_APART * spread) & (spread > 0)
        labels = np.concatenate([table.labels[name] for name in others])
        odd = (scaled | offset) & table.of_kind("number", "vector") & table.repairable
        for at in np.flatnonzero(odd):
            column = own[:, [at]]
            pooled = np.concatenate([table.sources[name][:, [at]] for name in others])
            sizes, pooled_sizes = _log_sizes(column), _log_sizes(pooled)
            odd[at] = distinct(column)[0] > 1 and (
                (offset[at] and _outside(column, pooled) > 1 - OUTSIDE)
                or (scaled[at] and _outside(sizes, pooled_sizes) > OUTSIDE)
                or (plain[at] and _unlike_every_class(sizes, pooled_sizes, labels))
            )
        # Where a whole domain has drifted, the columns that moved most are no slip.
        moved = np.nan_to_num(abs(shift) / spread, posinf=0)
        if np.count_nonzero(~odd) >= MANY_COLUMNS:
            odd &= (moved > STANDS_OUT * np.quantile(moved[~odd], 0.9)) | (
                abs(ratio)
                > STANDS_OUT * np.quantile(np.nan_to_num(abs(ratio[~odd])), 0.9)
                + np.log(PLAIN_RATIO)
            )
        return {table.variables[at]: float(np.exp(ratio[at])) for at in np.flatnonzero(odd)}


def is_out_of_range(table: Table, at: int) -> bool:
    """Whether much of the target lies beyond the sources in a variable, as none of them does."""
    domains = [matrix[:, [at]] for matrix in table.sources.values()]
    if np.count_nonzero(~np.isnan(table.target[:, at])) < LEAST_ROWS:
        return False
    others = (np.concatenate(domains[:one] + domains[one + 1 :]) for one in range(len(domains)))
    shares = map(_outside, domains, others, strict=True) if len(domains) > 1 else ()
    outside = _outside(table.target[:, [at]], np.concatenate(domains))
    return outside > max(OUT_OF_RANGE, 2 * max(shares, default=0))


def unseen_shares(table: Table) -> dict[int, float]:
    """Return the part of the target's values that no source has, in categories and 0/1 codes."""
    pooled = table.pooled
    if min(len(table.target), len(pooled)) < LEAST_ROWS:
        return {}
    two_way = table.of_kind("number", "vector") & (distinct(pooled) == 2)
    two_way &= distinct(table.target) == 2
    shares = {}
    for at in np.flatnonzero((table.of_kind("category") | two_way) & table.repairable):
        filled = table.target[~np.isnan(table.target[:, at]), at]
        if len(filled) >= LEAST_ROWS / 2:
            unseen = float(np.isin(filled, pooled[:, at], invert=True).mean())
            # Against 0 and 1, the codes 1 and 2 share a number, but not its meaning.
            shares[int(at)] = 1 if two_way[at] and unseen > OUTSIDE / 2 else unseen
    return shares


def _log_sizes(matrix: Matrix) -> Matrix:
    return np.log(np.where(matrix == 0, np.nan, abs(matrix)))


def _gap(quartiles: Matrix, at: int) -> tuple[Matrix, Matrix, Matrix]:
    """Compare one domain's medians with the others', from `quartiles` [3, domains, variables].

    Returns each one's difference from their middle one, its distance from the nearest, and the
    usual standard deviation. The distance is 0 unless it far exceeds those between the others.
    """
    own, (lower, middle, upper) = quartiles[1, at], np.delete(quartiles, at, axis=1)
    least, typical, most = quantiles(middle, 0, 0.5, 1)
    gap = np.maximum(least - own, own - most)
    (spread,) = quantiles((upper - lower) / IQR, 0.5)
    return own - typical, np.where(gap > BEYOND_SOURCES * (most - least), gap, 0), spread


def _quartiles(matrix: Matrix) -> Matrix:
    enough = np.count_nonzero(~np.isnan(matrix), axis=0) >= LEAST_ROWS / 2
    return np.where(enough, quantiles(matrix, 0.25, 0.5, 0.75), np.nan)


def _outside(column: Matrix, others: Matrix) -> float:
    least, most = quantiles(others, 0.01, 0.99)
    filled = column[~np.isnan(column)]
    return float(((filled < least) | (filled > most)).sum() / max(len(filled), 1))


def _unlike_every_class(sizes: Matrix, others: Matrix, labels: NDArray[np.int64]) -> bool:
    """Whether the size is that of no class, as it would be if the domain had mostly that one."""
    medians = np.array([quantiles(others[labels == label], 0.5) for label in np.unique(labels)])
    return not (abs(medians - quantiles(sizes, 0.5)) < np.log(PLAIN_RATIO / 2)).any()
