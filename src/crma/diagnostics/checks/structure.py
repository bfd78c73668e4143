"""Whether the target's columns are still correlated as the sources' are."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crma.data.finding import LEAST_ROWS
from crma.diagnostics.checks.class_shares import weights_like_target
from crma.diagnostics.checks.variables import Matrix, Table, Variable, n_distinct, quantiles, ranks

STRONG, STANDARD_ERRORS = 0.2, 4.5  # A source correlation above both should show in the target.
LOST, INTACT = 0.3, 0.6  # shares of the sources' correlations that the target retains
MAX_ERROR = 0.17  # With a larger standard error, that share cannot tell lost from intact.
UNCORRELATED = 3  # times the mean squared correlation that independent columns show by chance
LOST_ERRORS, HOLDS_ERRORS = 3, 2  # standard errors, so that chance neither breaks nor keeps a link
MIN_SPREAD = 0.8  # of the sources'. In a target of mostly one class, a column is largely noise.
QUERY_ROWS, SEARCHED_ROWS = 300, 1800  # bound the time of the search for nearest neighbours
# A column is misplaced if its quantiles are this part of its range from the sources', and so many
# times nearer to the next column's. One such column may be chance, so several are needed.
UNLIKE, TIMES_NEARER, MIN_MISPLACED, MIN_MISPLACED_SHARE = 0.25, 3, 3, 0.6


def is_shuffled(table: Table, retained: float | None) -> bool:
    """Return whether the target has lost its correlations, beyond what class shares explain.

    Rows of one subject make chance correlations look strong. So the sources must show one
    another's, or where there is only one, the target must have none of its own.
    """
    if retained is None or retained > LOST:
        return False
    if len(table.sources) > 1:
        by_source = (retained_correlation(table.with_target(name)) for name in table.sources)
        shares = [share for share in by_source if share is not None]
        if not shares or np.median(shares) < INTACT:
            return False
    else:
        correlations = _rank_correlations(table.target[:, table.correlation_columns()])
        if np.nanmean(np.square(correlations)) * len(table.target) > UNCORRELATED:
            return False
    within = retained_correlation(table, within_classes=True)
    return (within is not None and within < LOST) or _is_as_far_as_shuffled(table)


@dataclass(frozen=True)
class Link:
    """The slope of the other variables' prediction of one variable, on that variable.

    The sources' slope is taken at the target's class shares, if that makes it less.
    """

    in_sources: float = 0
    in_target: float = 0
    error: float = math.inf  # of their difference

    @property
    def is_lost(self) -> bool:
        fall = self.in_sources - self.in_target
        return self.in_target < LOST * self.in_sources and fall > LOST_ERRORS * self.error

    @property
    def holds(self) -> bool:
        return self.in_target > max(self.in_sources / 2, HOLDS_ERRORS * self.error)


def link(table: Table, variable: Variable, *, through_label: bool = False) -> Link:
    """Return how well the other variables predict this one, or `Link()` if that is unknown.

    With `through_label`, the others predict only the variable's mean in each class, so that no
    other tie between them counts.
    """
    i = table.variables.index(variable)
    others = np.setdiff1d(table.correlation_columns(), i)
    others = others[n_distinct(table.target[:, others]) > 1]  # Constants predict nothing.
    if len(table.target) < LEAST_ROWS or not len(others):
        return Link()
    rows = np.random.default_rng(0).permutation(len(table.pooled))
    pooled = table.pooled[np.ix_(rows, [i, *others])]
    ordered = np.sort(pooled, axis=0)
    train, test = np.array_split(ranks(pooled, ordered), 2)
    if through_label:
        labels = table.pooled_labels[rows[: len(train)]]
        train[:, 0] = np.bincount(labels, train[:, 0])[labels] / np.bincount(labels)[labels]
    target = ranks(table.target[:, [i, *others]], ordered)
    x, penalty = train[:, 1:], np.eye(len(others)) * len(others) / 12  # A rank's variance is 1/12.
    weights = np.linalg.solve(x.T @ x + penalty, x.T @ train[:, 0])

    def slope(rows: Matrix, row_weights: NDArray[np.float64] | None = None) -> tuple[float, float]:
        covariance = np.cov(rows[:, 0], rows[:, 1:] @ weights, aweights=row_weights)
        error = np.sqrt(covariance[1, 1] / covariance[0, 0] / len(rows))
        return float(covariance[0, 1] / covariance[0, 0]), float(error)

    (in_sources, source_error), (in_target, target_error) = slope(test), slope(target)
    is_binary = n_distinct(pooled[:, :1])[0] == 2
    if is_binary or target[:, 0].std() > MIN_SPREAD * test[:, 0].std():
        at_its_shares, _ = slope(test, weights_like_target(table, i)[rows[len(train) :]])
        return Link(
            min(in_sources, at_its_shares), in_target, math.hypot(target_error, source_error)
        )
    return Link()


def retained_correlation(table: Table, *, within_classes: bool = False) -> float | None:
    """Return the share of the sources' correlations that the target has, or None if unknown."""
    columns = table.correlation_columns()
    sources = {n: m[:, columns] for n, m in table.sources.items() if len(m) >= LEAST_ROWS}
    if not sources or len(table.target) < LEAST_ROWS:
        return None
    labels = table.labels if within_classes else {}
    by_source = np.stack([_rank_correlations(m, labels.get(name)) for name, m in sources.items()])
    in_target, sizes = _rank_correlations(table.target[:, columns]), [*map(len, sources.values())]
    mean = np.average(np.nan_to_num(by_source), axis=0, weights=sizes)
    # Expect the weakest of the sources' correlations, or none where their signs differ.
    expected = np.sign(mean) * np.fmin.reduce(by_source * np.sign(mean)).clip(0)
    noise = STANDARD_ERRORS * np.sqrt(table.rows_per_subject / sum(sizes))
    strong = (abs(mean) > max(STRONG, noise)) & (abs(expected) > STRONG / 2) & ~np.isnan(in_target)
    weight = np.square(expected[strong]).sum()
    if weight * len(table.target) * MAX_ERROR**2 < 1:
        return None
    return float(in_target[strong] @ expected[strong] / weight)


def _is_as_far_as_shuffled(table: Table) -> bool:
    """Return whether the target is as far from the sources as if each column were shuffled.

    Other class shares change correlations too, but leave each row near some source row.
    """
    rng, columns = np.random.default_rng(0), table.correlation_columns()
    pooled, target = (rng.permutation(m[:, columns]) for m in (table.pooled, table.target))
    n_queries = min(QUERY_ROWS, len(pooled) // 3)
    ordered = np.sort(pooled, axis=0)
    parts = pooled[n_queries:SEARCHED_ROWS], pooled[:n_queries], target[:QUERY_ROWS]
    known, source, target = (ranks(part, ordered) for part in parts)

    def distance(rows: Matrix) -> float:
        squares = np.square(rows).sum(1)[:, None] + np.square(known).sum(1) - 2 * rows @ known.T
        return float(np.sqrt(squares.min(1).clip(0)).mean())

    baseline, observed = distance(source), distance(target)
    rise = distance(rng.permuted(source, axis=0)) - baseline
    is_far = observed > baseline + rise / 2
    return is_far and distance(rng.permuted(target, axis=0)) < observed + LOST * rise


def header_is_off(table: Table) -> bool:
    """Return whether the target's columns hold what the sources have under the next names."""
    table = table.subset(table.of_kind("number", "vector") & table.repairable)
    if len(table.target) < LEAST_ROWS or len(table.variables) < MIN_MISPLACED:
        return False
    levels = (0.05, 0.25, 0.5, 0.75, 0.95)
    target = quantiles(table.target, *levels)
    sources = np.stack([quantiles(matrix, *levels) for matrix in table.sources.values()])

    def distances(shift: int) -> NDArray[np.float64]:
        """Return each target column's distance to the nearest source's, `shift` places away."""
        shifted = np.roll(sources, shift, axis=2)
        span = np.maximum(shifted[:, -1], target[-1]) - np.minimum(shifted[:, 0], target[0])
        return np.asarray(np.fmin.reduce(abs(shifted - target).mean(1) / (span + 1e-300)))

    unshifted = distances(0)
    unlike = unshifted > UNLIKE
    misplaced = (unlike & (TIMES_NEARER * distances(shift) < unshifted) for shift in (-1, 1))
    n_misplaced = max(mask.sum() for mask in misplaced)
    return bool(n_misplaced >= max(MIN_MISPLACED, MIN_MISPLACED_SHARE * unlike.sum()))


def _rank_correlations(
    matrix: Matrix, labels: NDArray[np.int64] | None = None
) -> NDArray[np.float64]:
    """Return the Spearman correlation of each pair of columns, or NaN if one is constant."""
    ranked = ranks(matrix, np.sort(matrix, axis=0))
    for label in () if labels is None else np.unique(labels):
        ranked[labels == label] -= ranked[labels == label].mean(0)
    lengths = np.linalg.norm(ranked, axis=0)
    unit = ranked / np.where(lengths > 1e-9, lengths, np.nan)
    return np.asarray((unit.T @ unit)[np.triu_indices(matrix.shape[1], 1)])
