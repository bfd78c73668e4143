"""Columns that predict the label in the sources for a reason that may not hold in the target."""

import re

import numpy as np
from numpy.typing import NDArray

from crma.data.finding import LEAST_ROWS
from crma.diagnostics.checks.class_shares import weights_like_target
from crma.diagnostics.checks.missing_codes import class_correlation
from crma.diagnostics.checks.variables import (
    NEARLY_ALL,
    Matrix,
    Table,
    Variable,
    differs,
    n_distinct,
    quantiles,
    varies,
)

DECISIVE, STRONG, MODERATE, WEAK = 0.85, 0.5, 0.3, 0.15  # levels of `strengths`
LAGS_PER_CLASS = 50  # Rows are compared a 50th of a class apart, as neighbours may share a subject.
MARKS_A_CLASS = 0.7  # a correlation with one class, which may be too rare to add much strength
SORTED = 0.85  # A column counts as sorted if this share of its steps agree.
MUCH_EMPTIER = 0.3  # the rise in the share of empty cells that makes a decisive column unsafe
VARIETY_DROP = 5  # A dead column has so many times fewer other values than the sources predict.
MAX_SUSPECTS = 3  # measurements, or columns beyond one for each class. More mean an easy task.
SHIFTED, KS_NOISE = 0.25, 2  # A shift's KS distance exceeds the first, and the second / sqrt(rows).
UNIX_2001, SPREADSHEET_1954, YYYYMMDD = 1e9, 20_000, (19_500_000, 21_000_000)  # plausible times
_TIME_NAME = re.compile(r"date|time|stamp|day|created|entered|recorded")


def strengths(table: Table) -> NDArray[np.float64]:
    """Return the share of the labels' Gini impurity that each variable removes within a source.

    Rows are sorted by the variable, and each label is compared with one a few places on. That
    needs no bins or model, and is 0 on average for noise.
    """
    removed, impurity = np.zeros(len(table.variables)), 1e-9
    for name, matrix in table.sources.items():
        rows = np.random.default_rng(0).permutation(len(matrix))  # breaks ties at random
        labels, counts = table.labels[name][rows], np.bincount(table.labels[name])
        if len(rows) > 1:
            ordered = labels[np.argsort(matrix[rows], axis=0, kind="stable")]
            lag = len(rows) // (LAGS_PER_CLASS * np.count_nonzero(counts)) + 1
            chance = (counts * (counts - 1)).sum() / (len(rows) * (len(rows) - 1))
            removed += len(rows) * ((ordered[lag:] == ordered[:-lag]).mean(0) - chance)
            impurity += len(rows) * (1 - chance)
    return removed / impurity * (impurity >= LEAST_ROWS)


def timestamps(table: Table) -> list[Variable]:
    """Return the variables that record when a row was entered, if that was class by class."""
    is_timestamp = (table.strength > STRONG) & table.repairable & table.of_kind("date", "number")
    for i in np.flatnonzero(is_timestamp):
        by_source = [matrix[:, i] for matrix in table.sources.values()]
        pooled, column = np.concatenate(by_source), table.variables[i].column
        steps = [np.diff(values) for values in by_source if len(values) > 1]
        is_sorted = all(max((step >= 0).mean(), (step <= 0).mean()) > SORTED for step in steps)
        is_counter = is_sorted and len(np.unique(pooled)) > NEARLY_ALL * max(map(len, by_source))
        is_decisive = table.strength[i] > DECISIVE
        if np.isnan(pooled).mean() > 1 - NEARLY_ALL:
            is_timestamp[i] = False
        elif column.kind == "date" or _is_time(column.key, pooled):
            is_timestamp[i] = is_sorted or is_decisive
        else:
            is_timestamp[i] = is_counter and is_decisive
    return table.where(is_timestamp)


def _is_time(key: str, numbers: NDArray[np.float64]) -> bool:
    """Return whether the numbers are Unix times, days such as 20240131, or a spreadsheet's days."""
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    is_yyyymmdd = low > YYYYMMDD[0] and high < YYYYMMDD[1]
    is_spreadsheet_day = _TIME_NAME.search(key) and low > SPREADSHEET_1954
    return bool(is_yyyymmdd or is_spreadsheet_day or low > max(UNIX_2001, high / 2))


def dead_in_target(table: Table) -> dict[Variable, str]:
    """Return the variables that a model would learn to use, but that the target does not vary in.

    Each comes with its state in the target: `nearly empty`, `often empty` or `constant`.
    """
    target, pooled, labels = table.target, table.pooled, table.pooled_labels
    if len(target) < LEAST_ROWS / 2:
        return {}
    target_empty, source_empty = np.isnan(target).mean(0), np.isnan(pooled).mean(0)
    (median,) = quantiles(target, 0.5)
    target_differs, source_differs = differs(target, median), differs(pooled, median)
    dead = {}
    for i in np.flatnonzero(table.repairable & ~varies(target)):
        is_empty = target_empty[i] > 0.5
        like_target = np.isnan(pooled[:, i]) if is_empty else pooled[:, i] == median[i]
        varied = ~like_target if is_empty else source_differs[:, i]
        least = VARIETY_DROP * max(int(target_differs[:, i].sum()), 1) / len(target)
        if (
            varied.mean() >= least
            and (table.strength[i] > WEAK or class_correlation(like_target, labels) > MARKS_A_CLASS)
            and np.average(varied, weights=weights_like_target(table, int(i))) >= least
        ):
            dead[table.variables[i]] = "nearly empty" if is_empty else "constant"
    nearly_empty = (target_empty >= NEARLY_ALL) & (source_empty < 0.5)
    often_empty = (table.strength > DECISIVE) & (target_empty > source_empty + MUCH_EMPTIER)
    for mask, state in ((nearly_empty, "nearly empty"), (often_empty, "often empty")):
        dead = dict.fromkeys(table.where(mask & table.repairable), state) | dead
    return dead


def suspects(table: Table) -> list[Variable]:
    """Return the few columns that give the label away. If many do, the task is simply easy."""
    pooled, labels, strength = table.pooled, table.pooled_labels, table.strength
    n_classes, n_values = len(np.unique(labels)), n_distinct(pooled)
    # An honest measurement can be decisive too, so it must be stronger than a code to be suspect.
    is_code = (n_values <= _max_code_values(table)) & (strength > DECISIVE)
    for i in np.flatnonzero((n_values == 2) & (strength > 0.5 / n_classes)):  # one class's flag
        is_set = pooled[:, i] == np.nanmax(pooled[:, i])
        is_code[i] |= class_correlation(is_set, labels) > NEARLY_ALL
    is_measurement = ~is_code & (strength > NEARLY_ALL)
    are_few = is_measurement.sum() <= min(MAX_SUSPECTS, len(strength) / 2)
    is_suspect = is_code | (is_measurement & are_few)
    if is_suspect.all() or is_suspect.sum() > n_classes + MAX_SUSPECTS:
        return []
    return table.where(is_suspect & table.repairable & ~table.of_kind("vector"))


def has_few_values(table: Table, variable: Variable) -> bool:
    """Return whether a variable has about one value for each class, as a code for it would."""
    values = table.pooled[:, [table.variables.index(variable)]]
    return bool(n_distinct(values)[0] <= _max_code_values(table))


def _max_code_values(table: Table) -> int:
    return 2 * len(np.unique(table.pooled_labels))


def has_shifted(table: Table, variable: Variable) -> bool:
    """Return whether a variable's distribution in the target is far from that in every source."""
    i = table.variables.index(variable)
    target = np.sort(table.target[:, i])

    def ks_distance(matrix: Matrix) -> float:
        source = np.sort(matrix[:, i])
        both = np.concatenate([source, target])
        cdfs = [side.searchsorted(both, "right") / len(side) for side in (source, target)]
        return float(abs(cdfs[0] - cdfs[1]).max())

    threshold = max(SHIFTED, KS_NOISE / np.sqrt(len(target)))
    return min(map(ks_distance, table.sources.values())) > threshold
