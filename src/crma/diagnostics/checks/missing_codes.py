"""Numbers such as -999, which an export writes where a cell is empty."""

import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

from crma.data.finding import LEAST_ROWS, Finding
from crma.diagnostics.checks.variables import Matrix, Table, Variable, distinct, quantiles
from crma.errors import some

USUAL = (-99_999, -9999, -999.9, -999, -99, 99, 999, 999.9, 9999, 99_999)
# These are codes only if they are seen. Surveys use them for refusals, and the like.
RARER = (-9998, -998, -997, -888, -777, -99.9, -98, -88, -77, -9, -8, -7, 777, 888, 997, 998, 9998)
# How far beyond a column's other values such a number must lie, as a part of their range.
GAP, GAP_OF_99 = 0.5, 2
TELLS_LABEL = 0.1  # A code that correlates so much with a class has a meaning, such as "never".
LEAST_REPEATS, LEAST_SHARE = 3, 0.02  # of any other number, to be taken for a code
# A code that lies among a column's values must be so many times as common as its neighbours.
SPIKE, NEIGHBOURS = 5, 10
_LIKE_A_CODE = re.compile(r"0|9|-\d|-?(([6-9])\2+|9+\d|100+|255|3276[78]|65535|214748364[78])")


def find(table: Table) -> tuple[dict[Variable, list[float]], list[Finding]]:
    """Return each variable's codes, and empty their cells in `table`.

    The usual codes are listed even where none is seen, so that new data is read the same way.
    """
    codes: dict[Variable, list[float]] = {}
    seen: dict[float, list[str]] = {}
    numeric = table.of_kind("number", "vector") & table.repairable

    def take(code: NDArray[np.float64], columns: NDArray[np.bool_]) -> None:
        met = np.zeros_like(columns)
        for matrix in (*table.sources.values(), table.target):
            cells = columns & is_code(matrix, code)
            matrix[cells], met = np.nan, met | cells.any(0)
        for at in np.flatnonzero(columns):
            codes.setdefault(table.variables[at], []).append(float(code[at]))
            if met[at]:
                seen.setdefault(float(code[at]), []).append(table.variables[at].name)

    pooled, labels = table.pooled, table.pooled_labels
    both = np.concatenate([pooled, table.target])
    is_usual = np.isin(_single(both), _single(USUAL + RARER))
    both[is_usual] = np.nan
    least, most = quantiles(both, 0, 1)
    seen_at_all = set(_single(np.concatenate([pooled, table.target])[is_usual]).tolist())
    for code in (*USUAL, *(code for code in RARER if float(_single(code)) in seen_at_all)):
        gap = (most - least) * (GAP_OF_99 if abs(code) < 100 else GAP)
        beyond = (code < least - gap) | (code > most + gap) | ((code < 0) & (least >= 0))
        if code <= -99 and float(_single(code)) in seen_at_all:
            beyond |= _is_a_spike(table, code, numeric & ~beyond)
        columns = numeric & beyond & (most > least)
        if code in RARER:
            columns &= is_code(pooled, code).any(0) | is_code(table.target, code).any(0)
        for at in np.flatnonzero(columns & is_usual[: len(pooled)].any(0)):
            in_sources, in_target = is_code(pooled[:, at], code), is_code(table.target[:, at], code)
            as_common = in_target.mean() <= 2 * in_sources.mean()
            columns[at] = not (as_common and _tells_label(in_sources, labels))
        take(np.full(len(columns), float(code)), columns)
    for end in (0, 1):
        (code,) = quantiles(table.target, end)
        take(code, numeric & _stands_apart(table, code))
    return codes, [
        Finding(
            "missing code",
            f"{code:g} looks like a code for a missing value in {some(names)}, so it is taken as "
            f"an empty cell. To keep it, add --column '{names[0].partition('[')[0]}=number'.",
            columns=names,
        )
        for code, names in seen.items()
    ]


def is_code(matrix: Matrix, code: float | Matrix) -> NDArray[np.bool_]:
    return np.asarray(_single(matrix) == _single(code))


def _single(numbers: ArrayLike) -> NDArray[np.float32]:
    """Codes are compared in single precision, in which a file may have held -999.9."""
    with np.errstate(over="ignore"):
        return np.asarray(numbers, np.float32)


def _tells_label(cells: NDArray[np.bool_], labels: NDArray[np.int64]) -> bool:
    least = max(TELLS_LABEL, 4 / np.sqrt(len(labels)))
    return bool(cells.sum() >= LEAST_ROWS and class_correlation(cells, labels) > least)


def class_correlation(cells: NDArray[np.bool_], labels: NDArray[np.int64]) -> float:
    """Return the strongest correlation of a yes or no with being of any one class."""
    shares, share = np.bincount(labels) / len(labels), cells.mean()
    covariance = np.bincount(labels, cells) / len(labels) - shares * share
    return float(
        np.max(abs(covariance) / np.sqrt(shares * (1 - shares) * share * (1 - share) + 1e-12))
    )


def _is_a_spike(table: Table, code: float, columns: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether a code recurs in some domain far more often than the values beside it do."""
    found = np.zeros_like(columns)
    for matrix in (*table.sources.values(), table.target):
        cells = is_code(matrix, code)
        repeats = cells.sum(0)
        for at in np.flatnonzero(columns & (repeats >= LEAST_SHARE * len(matrix))):
            rest = matrix[~cells[:, at] & ~np.isnan(matrix[:, at]), at]
            numbers, counts = np.unique_counts(rest)
            beside = counts[abs(numbers - code).argsort()[:NEIGHBOURS]]
            found[at] |= len(beside) == NEIGHBOURS and repeats[at] >= SPIKE * np.median(beside)
    return found


def _stands_apart(table: Table, code: Matrix) -> NDArray[np.bool_]:
    """Whether a likely code recurs mainly in the target, far from its column's other values."""
    cells, pooled = table.target == code, table.pooled
    recurs = cells.sum(0) >= max(LEAST_REPEATS, LEAST_SHARE * len(cells))
    recurs &= (pooled == code).mean(0) < cells.mean(0) / 5
    for at in np.flatnonzero(recurs):
        recurs[at] = bool(_LIKE_A_CODE.fullmatch(f"{code[at]:.10g}"))
    if len(pooled) < LEAST_ROWS or not recurs.any():
        return np.zeros_like(recurs)
    rest = np.where(cells, np.nan, table.target)
    others = np.concatenate([np.where(pooled == code, np.nan, pooled), rest])
    least, lower, upper, most = quantiles(others, 0, 0.25, 0.75, 1)
    gap = np.maximum(least - code, code - most)
    usual_gap = np.where(distinct(others) > LEAST_ROWS, upper - lower, most - least)
    far = (gap > np.where(usual_gap > 0, usual_gap, most - least)) | ((code < 0) & (least >= 0))
    far &= (distinct(others) > LEAST_ROWS) | ~(pooled == code).any(0)  # or it is just a rare grade
    return np.asarray(recurs & far & (distinct(rest) > 1))
