"""Whether the target's columns still go together as the sources' do."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crma.data.finding import LEAST_ROWS
from crma.diagnostics.checks.variables import WIDEST_TABLE, Matrix, Table, distinct, quantiles

STRONG = 0.2  # a rank correlation in the sources that the target should show too
LOST, KEPT = 0.3, 0.6  # parts of those correlations
LARGEST_ERROR = 0.17  # of that part, for it to tell none from all
UNCORRELATED = 3  # times the mean squared correlation that independent columns show by chance
ROWS = 300  # whose distance to the sources is taken
# Distances between two columns' quantiles, as a part of their range.
UNLIKE, TIMES_NEARER = 0.25, 3


def is_shuffled(table: Table, kept: float | None) -> bool:
    """Whether the target has lost its correlations, beyond what class shares explain.

    Rows of one subject make chance correlations look strong. So the sources must show one
    another's, or where there is only one, the target must have none of its own.
    """
    if kept is None or kept > LOST:
        return False
    if len(table.sources) > 1:
        each = [kept_correlation(table.with_target(name)) for name in table.sources]
        told = [part for part in each if part is not None]
        if not told or np.median(told) < KEPT:
            return False
    else:
        found = _rank_correlations(table.target[:, _some_columns(table)])
        if np.nanmean(np.square(found)) * len(table.target) > UNCORRELATED:
            return False
    within = kept_correlation(table, within_classes=True)
    return (within is not None and within < LOST) or _is_as_far_as_shuffled(table)


@dataclass(frozen=True)
class Link:
    """The slope of the other variables' prediction of one variable, on that variable.

    For a variable that is the label by another name, class shares do not change the slope.
    """

    in_sources: float = 0
    in_target: float = 0
    error: float = math.inf  # of their difference

    @property
    def is_lost(self) -> bool:
        fall = self.in_sources - self.in_target
        return self.in_target < LOST * self.in_sources and fall > 3 * self.error

    @property
    def holds(self) -> bool:
        return self.in_target > max(self.in_sources / 2, 2 * self.error)


def link(table: Table, at: int, through_label: bool = False) -> Link:
    """Return how one variable goes with the others, which is not at all if that cannot be told.

    With `through_label`, the others predict only the variable's mean in each class, so that no
    other tie between them counts.
    """
    others = np.setdiff1d(_some_columns(table), at)
    if len(table.target) < LEAST_ROWS:
        return Link()
    others = others[distinct(table.target[:, others]) > 1]  # A constant goes with nothing.
    if not len(others):
        return Link()
    rows = np.random.default_rng(0).permutation(len(table.pooled))
    pooled = table.pooled[np.ix_(rows, [at, *others])]
    ordered = np.sort(pooled, axis=0)
    fitted, held = np.array_split(_ranks(pooled, ordered), 2)
    if through_label:
        labels = table.pooled_labels[rows[: len(fitted)]]
        fitted[:, 0] = np.bincount(labels, fitted[:, 0])[labels] / np.bincount(labels)[labels]
    target = _ranks(table.target[:, [at, *others]], ordered)
    x, penalty = fitted[:, 1:], np.eye(len(others)) * len(others) / 12
    weights = np.linalg.solve(x.T @ x + penalty, x.T @ fitted[:, 0])

    def slope(rows: Matrix) -> tuple[float, float]:
        own, predicted = rows[:, 0] - rows[:, 0].mean(), rows[:, 1:] @ weights
        return float(own @ predicted / (own @ own)), float(predicted.std() / np.linalg.norm(own))

    (usual, usual_error), (found, error) = slope(held), slope(target)
    # In a target of mostly one class, a measurement varies less, and mostly by its noise.
    comparable = distinct(pooled[:, :1])[0] == 2 or target[:, 0].std() > 0.8 * held[:, 0].std()
    return Link(usual, found, math.hypot(error, usual_error)) if comparable else Link()


def kept_correlation(table: Table, within_classes: bool = False) -> float | None:
    """Return the part of the sources' correlations that the target shows, if that can be told."""
    columns = _some_columns(table)
    sources = {n: m[:, columns] for n, m in table.sources.items() if len(m) >= LEAST_ROWS}
    if not sources or len(table.target) < LEAST_ROWS:
        return None
    classes = table.labels if within_classes else {}
    each = np.stack([_rank_correlations(m, classes.get(name)) for name, m in sources.items()])
    found, rows = _rank_correlations(table.target[:, columns]), [*map(len, sources.values())]
    mean = np.average(np.nan_to_num(each), axis=0, weights=rows)
    # What every source shows, which is nothing where their signs differ.
    expected = np.sign(mean) * np.fmin.reduce(each * np.sign(mean)).clip(0)
    strong = (abs(mean) > max(STRONG, 4.5 * np.sqrt(table.rows_of_a_subject / sum(rows)))) & (
        abs(expected) > STRONG / 2
    )
    strong &= ~np.isnan(found)
    weight = np.square(expected[strong]).sum()
    if weight * len(table.target) * LARGEST_ERROR**2 < 1:
        return None
    return float(found[strong] @ expected[strong] / weight)


def _is_as_far_as_shuffled(table: Table) -> bool:
    """Whether the target is as far from the sources as if each column were in an order of its own.

    Other class shares change correlations too, but leave each row near some source row.
    """
    rng, columns = np.random.default_rng(0), _some_columns(table)
    pooled, target = (rng.permutation(m[:, columns]) for m in (table.pooled, table.target))
    held = min(ROWS, len(pooled) // 3)
    ordered = np.sort(pooled, axis=0)
    known, source, target = (
        _ranks(part, ordered) for part in (pooled[held : 6 * ROWS], pooled[:held], target[:ROWS])
    )

    def distance(rows: Matrix) -> float:
        squares = np.square(rows).sum(1)[:, None] + np.square(known).sum(1) - 2 * rows @ known.T
        return float(np.sqrt(squares.min(1).clip(0)).mean())

    usual, found = distance(source), distance(target)
    rise = distance(rng.permuted(source, axis=0)) - usual
    return found > usual + rise / 2 and distance(rng.permuted(target, axis=0)) < found + LOST * rise


def header_is_off(table: Table) -> bool:
    """Whether the target's columns hold what the sources have under the neighbouring names."""
    table = table.only(table.of_kind("number", "vector") & table.repairable)
    if len(table.target) < LEAST_ROWS or len(table.variables) < 3:
        return False
    shares = (0.05, 0.25, 0.5, 0.75, 0.95)
    target = quantiles(table.target, *shares)
    sources = np.stack([quantiles(matrix, *shares) for matrix in table.sources.values()])

    def distances(shift: int) -> NDArray[np.float64]:
        """From each of the target's columns to the nearest source's column so many places on."""
        shifted = np.roll(sources, shift, axis=2)
        whole = np.maximum(shifted[:, -1], target[-1]) - np.minimum(shifted[:, 0], target[0])
        return np.asarray(np.fmin.reduce(abs(shifted - target).mean(1) / (whole + 1e-300)))

    own = distances(0)
    unlike = own > UNLIKE
    fits = max(int((unlike & (TIMES_NEARER * distances(side) < own)).sum()) for side in (-1, 1))
    return bool(fits >= 3 and fits >= 0.6 * unlike.sum())


def _some_columns(table: Table) -> NDArray[np.int64]:
    """Return the places of a bounded number of variables, whatever the table's width."""
    return np.flatnonzero(~table.of_kind("date"))[:WIDEST_TABLE]


def _ranks(matrix: Matrix, ordered: Matrix) -> Matrix:
    """Return each cell's place in its column of `ordered`, from -0.5 to 0.5, and 0 if empty."""
    ranks = np.zeros_like(matrix)
    for at, (cells, known) in enumerate(zip(matrix.T, ordered.T, strict=True)):
        places = known.searchsorted(cells, "left") + known.searchsorted(cells, "right")
        filled = int(np.count_nonzero(~np.isnan(known)))
        ranks[:, at] = places / (2 * max(filled, 1)) - 0.5
    return np.where(np.isnan(matrix), 0, ranks)


def _rank_correlations(
    matrix: Matrix, labels: NDArray[np.int64] | None = None
) -> NDArray[np.float64]:
    """Return that of each pair of columns, and NaN if one of them is constant."""
    ranks = _ranks(matrix, np.sort(matrix, axis=0))
    for label in () if labels is None else np.unique(labels):
        ranks[labels == label] -= ranks[labels == label].mean(0)
    lengths = np.linalg.norm(ranks, axis=0)
    unit = ranks / np.where(lengths > 1e-9, lengths, np.nan)
    return np.asarray((unit.T @ unit)[np.triu_indices(matrix.shape[1], 1)])
