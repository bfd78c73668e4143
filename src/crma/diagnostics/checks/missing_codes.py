"""Numbers such as -999, which an export writes where a cell is empty."""

import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

from crma.data.finding import LEAST_ROWS, Finding
from crma.diagnostics.checks.variables import Matrix, Table, Variable, n_distinct, quantiles
from crma.errors import list_of
from crma.io.tables.cells import COMMON_CODES

# These are treated as codes only where they occur. Surveys use them for refusals and the like.
RARE = (-9998, -998, -997, -888, -777, -99.9, -98, -88, -77, -9, -8, -7, 777, 888, 997, 998, 9998)
# A code must lie this many ranges beyond a column's values. A short one is likelier to be real.
GAP, GAP_OF_SHORT_CODE = 0.5, 2
# A code has a meaning, such as "never", if it correlates with a class clearly and beyond chance.
MEANINGFUL, STANDARD_ERRORS = 0.1, 4
TARGET_EXCESS = 2  # But if it is this many times as common in the target, it means missing there.
# An unlisted code must recur this often in the target, and be this many times rarer in the sources.
MIN_REPEATS, MIN_SHARE, RARER_IN_SOURCES = 3, 0.02, 5
# A code that lies among a column's values must be this many times as common as its neighbours.
SPIKE, NEIGHBOURS = 5, 10
_LIKE_A_CODE = re.compile(r"0|9|-\d|-?(([6-9])\2+|9+\d|100+|255|3276[78]|65535|214748364[78])")


def find(table: Table) -> tuple[dict[Variable, list[float]], list[Finding]]:
    """Return each variable's codes, and empty their cells in `table`.

    The common codes are returned even where none occurs, so that new data is read the same way.
    """
    codes: dict[Variable, list[float]] = {}
    occurrences: dict[float, list[str]] = {}
    numeric = table.of_kind("number", "vector") & table.repairable

    def blank_out(code: NDArray[np.float64], columns: NDArray[np.bool_]) -> None:
        occurs = np.zeros_like(columns)
        for matrix in table.domains:
            mask = columns & is_code(matrix, code)
            matrix[mask], occurs = np.nan, occurs | mask.any(0)
        for i in np.flatnonzero(columns):
            codes.setdefault(table.variables[i], []).append(float(code[i]))
            if occurs[i]:
                occurrences.setdefault(float(code[i]), []).append(table.variables[i].name)

    pooled, labels = table.pooled, table.pooled_labels
    values = np.concatenate(table.domains)
    is_listed = np.isin(_float32(values), _float32(COMMON_CODES + RARE))
    present = set(_float32(values[is_listed]).tolist())
    values[is_listed] = np.nan
    low, high = quantiles(values, 0, 1)
    for code in (*COMMON_CODES, *(code for code in RARE if float(_float32(code)) in present)):
        gap = (high - low) * (GAP_OF_SHORT_CODE if abs(code) < 100 else GAP)
        beyond = (code < low - gap) | (code > high + gap) | ((code < 0) & (low >= 0))
        if code <= -99 and float(_float32(code)) in present:
            beyond |= _is_a_spike(table, code, numeric & ~beyond)
        columns = numeric & beyond & (high > low)
        if code in RARE:
            columns &= is_code(pooled, code).any(0) | is_code(table.target, code).any(0)
        for i in np.flatnonzero(columns & is_listed[: len(pooled)].any(0)):
            in_sources, in_target = is_code(pooled[:, i], code), is_code(table.target[:, i], code)
            as_common = in_target.mean() <= TARGET_EXCESS * in_sources.mean()
            columns[i] = not (as_common and _predicts_label(in_sources, labels))
        blank_out(np.full(len(columns), float(code)), columns)
    for extreme in (0, 1):  # An unlisted code can only be the target's minimum or maximum.
        (code,) = quantiles(table.target, extreme)
        blank_out(code, numeric & _stands_apart(table, code))
    return codes, [
        Finding(
            "missing code",
            f"{code:g} looks like a code for a missing value in {list_of(names)}, so it is taken "
            f"as an empty cell. To keep it, add --column '{names[0].partition('[')[0]}=number'.",
            columns=names,
        )
        for code, names in occurrences.items()
    ]


def is_code(matrix: Matrix, code: float | Matrix) -> NDArray[np.bool_]:
    return np.asarray(_float32(matrix) == _float32(code))


def _float32(numbers: ArrayLike) -> NDArray[np.float32]:
    """Codes are compared in single precision, in which a file may have held -999.9."""
    with np.errstate(over="ignore"):
        return np.asarray(numbers, np.float32)


def _predicts_label(mask: NDArray[np.bool_], labels: NDArray[np.int64]) -> bool:
    threshold = max(MEANINGFUL, STANDARD_ERRORS / np.sqrt(len(labels)))
    return bool(mask.sum() >= LEAST_ROWS and class_correlation(mask, labels) > threshold)


def class_correlation(mask: NDArray[np.bool_], labels: NDArray[np.int64]) -> float:
    """Return the strongest correlation of a boolean `mask` with membership of any one class."""
    shares, share = np.bincount(labels) / len(labels), mask.mean()
    covariance = np.bincount(labels, mask) / len(labels) - shares * share
    variances = shares * (1 - shares) * share * (1 - share)
    return float(np.max(abs(covariance) / np.sqrt(variances + 1e-12)))


def _is_a_spike(table: Table, code: float, columns: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the columns where, in some domain, a code is far commoner than the nearby values."""
    is_spike = np.zeros_like(columns)
    for matrix in table.domains:
        mask = is_code(matrix, code)
        repeats = mask.sum(0)
        for i in np.flatnonzero(columns & (repeats >= MIN_SHARE * len(matrix))):
            rest = matrix[~mask[:, i] & ~np.isnan(matrix[:, i]), i]
            numbers, counts = np.unique_counts(rest)
            nearby = counts[abs(numbers - code).argsort()[:NEIGHBOURS]]
            is_spike[i] |= len(nearby) == NEIGHBOURS and repeats[i] >= SPIKE * np.median(nearby)
    return is_spike


def _stands_apart(table: Table, code: Matrix) -> NDArray[np.bool_]:
    """Return the columns whose `code` recurs mainly in the target, far from the other values."""
    mask, pooled = table.target == code, table.pooled
    recurs = mask.sum(0) >= max(MIN_REPEATS, MIN_SHARE * len(mask))
    recurs &= (pooled == code).mean(0) < mask.mean(0) / RARER_IN_SOURCES
    for i in np.flatnonzero(recurs):
        recurs[i] = bool(_LIKE_A_CODE.fullmatch(f"{code[i]:.10g}"))
    if len(pooled) < LEAST_ROWS or not recurs.any():
        return np.zeros_like(recurs)
    rest = np.where(mask, np.nan, table.target)
    others = np.concatenate([np.where(pooled == code, np.nan, pooled), rest])
    low, lower, upper, high = quantiles(others, 0, 0.25, 0.75, 1)
    gap = np.maximum(low - code, code - high)
    is_continuous = n_distinct(others) > LEAST_ROWS
    usual_gap = np.where(is_continuous, upper - lower, high - low)
    far = (gap > np.where(usual_gap > 0, usual_gap, high - low)) | ((code < 0) & (low >= 0))
    far &= is_continuous | ~(pooled == code).any(0)  # Otherwise it is just a rare grade on a scale.
    return np.asarray(recurs & far & (n_distinct(rest) > 1))
