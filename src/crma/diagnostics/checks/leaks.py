"""Columns that tell the label in the sources for a reason that may not hold at the target."""

import re

import numpy as np
from numpy.typing import NDArray

from crma.data.finding import LEAST_ROWS
from crma.diagnostics.checks.missing_codes import class_correlation
from crma.diagnostics.checks.variables import Matrix, Table, distinct, quantiles

# These are strengths: the part of the uncertainty about the label that one column removes.
GIVES_AWAY, STRONG, LEANED_ON, TELLING = 0.85, 0.5, 0.3, 0.15
MOVED = 0.25  # the share of the rows that must differ, for a distribution to have moved
TELLS_A_CLASS = 0.7  # a correlation with one class, which may be too rare to add much strength
NEARLY_ALL = 0.95
MUCH_EMPTIER = 0.3  # as a share of the rows
EPOCH = 1e9  # A count of seconds since 1970 has been above this since 2001.
_TIME_NAME = re.compile(r"date|time|stamp|day|created|entered|recorded")


def strengths(table: Table) -> NDArray[np.float64]:
    """Return the part of the labels' Gini impurity that each variable removes within a source.

    Rows are sorted by the variable, and each label is compared with one a few places on. That
    takes no bins or model, and is 0 on average for noise.
    """
    gained, possible = np.zeros(len(table.variables)), 1e-9
    for name, matrix in table.sources.items():
        rows = np.random.default_rng(0).permutation(len(matrix))  # breaks ties at random
        labels, counts = table.labels[name][rows], np.bincount(table.labels[name])
        if len(rows) > 1:
            ordered = labels[np.argsort(matrix[rows], axis=0, kind="stable")]
            # Direct neighbours may be samples of one hour or of one subject.
            lag = len(rows) // (50 * np.count_nonzero(counts)) + 1
            chance = (counts * (counts - 1)).sum() / (len(rows) * (len(rows) - 1))
            gained += len(rows) * ((ordered[lag:] == ordered[:-lag]).mean(0) - chance)
            possible += len(rows) * (1 - chance)
    return gained / possible * (possible >= LEAST_ROWS)


def timestamps(table: Table, strength: NDArray[np.float64]) -> list[int]:
    """Return the variables that say when a row was entered, where that was class by class."""
    found = []
    for at in np.flatnonzero((strength > STRONG) & table.repairable):
        columns = [matrix[:, at] for matrix in table.sources.values()]
        pooled, kind = np.concatenate(columns), table.variables[at].use.kind
        if kind not in ("date", "number") or np.isnan(pooled).mean() > 1 - NEARLY_ALL:
            continue
        steps = [np.diff(column) for column in columns if len(column) > 1]
        rising = all(max((step >= 0).mean(), (step <= 0).mean()) > GIVES_AWAY for step in steps)
        is_time = kind == "date" or _is_time(table.variables[at].use.key, pooled)
        counts_up = rising and len(np.unique(pooled)) > NEARLY_ALL * max(map(len, columns))
        certain = strength[at] > GIVES_AWAY
        if (is_time and (rising or certain)) or (counts_up and certain):
            found.append(int(at))
    return found


def _is_time(key: str, numbers: NDArray[np.float64]) -> bool:
    """Whether numbers are seconds since 1970, days such as 20240131, or a spreadsheet's days."""
    least, most = np.nanmin(numbers), np.nanmax(numbers)
    named = bool(_TIME_NAME.search(key))
    in_days = (least > 19_500_000 and most < 21_000_000) or (named and least > 20_000)
    return bool(in_days or EPOCH < least > most / 2)


def dead_at_target(table: Table, strength: NDArray[np.float64]) -> dict[int, str]:
    """Return the variables that the sources would teach a model to use, and the target cannot.

    Each comes with what it is at the target: `nearly empty`, `often empty` or `constant`.
    """
    target, pooled, labels = table.target, table.pooled, table.pooled_labels
    if len(target) < LEAST_ROWS / 2:
        return {}
    empty, was_empty = np.isnan(target).mean(0), np.isnan(pooled).mean(0)
    (value,) = quantiles(target, 0.5)
    same = (target == value) | np.isnan(target)
    was_same = (pooled == value) | np.isnan(pooled)
    found = {}
    for at in np.flatnonzero(table.repairable & (same.mean(0) >= NEARLY_ALL)):
        is_empty = empty[at] > 0.5
        cells = np.isnan(pooled[:, at]) if is_empty else pooled[:, at] == value[at]
        varied = (~was_same[:, at]).mean() if not is_empty else 1 - was_empty[at]
        # The target must have far fewer other values than the sources would lead one to expect.
        if varied * len(target) < 5 * max((~same[:, at]).sum(), 1):
            continue
        if strength[at] > TELLING or class_correlation(cells, labels) > TELLS_A_CLASS:
            found[int(at)] = "nearly empty" if is_empty else "constant"
    emptier = (empty >= NEARLY_ALL) & (was_empty < 0.5)
    gappy = (strength > GIVES_AWAY) & (empty > was_empty + MUCH_EMPTIER)
    for columns, state in ((emptier, "nearly empty"), (gappy, "often empty")):
        found = dict.fromkeys(np.flatnonzero(columns & table.repairable).tolist(), state) | found
    return found


def suspects(table: Table, strength: NDArray[np.float64]) -> list[int]:
    """Return the few columns that give the label away. If many do, the task is simply easy."""
    pooled, labels = table.pooled, table.pooled_labels
    classes, values = len(np.unique(labels)), distinct(pooled)
    # A good measurement can come close to that. A code with a value for each class seldom does.
    codes = (values <= _most_values_of_a_code(table)) & (strength > GIVES_AWAY)
    for at in np.flatnonzero((values == 2) & (strength > 0.5 / classes)):  # one class's own column
        codes[at] |= (
            class_correlation(pooled[:, at] == np.nanmax(pooled[:, at]), labels) > NEARLY_ALL
        )
    measures = ~codes & (strength > NEARLY_ALL)
    giving = codes | (measures & (measures.sum() <= min(3, len(strength) / 2)))
    if giving.all() or giving.sum() > classes + 3:
        return []
    return np.flatnonzero(giving & table.repairable & ~table.of_kind("vector")).tolist()


def has_few_values(table: Table, at: int) -> bool:
    """Whether a variable has about a value for each class, as a code for the label would."""
    return bool(distinct(table.pooled[:, [at]])[0] <= _most_values_of_a_code(table))


def _most_values_of_a_code(table: Table) -> int:
    return 2 * len(np.unique(table.pooled_labels))


def has_moved(table: Table, at: int) -> bool:
    """Whether a variable's distribution in the target is far from that in every source."""
    target = np.sort(table.target[:, at])

    def distance(matrix: Matrix) -> float:
        """Kolmogorov and Smirnov's."""
        source = np.sort(matrix[:, at])
        both = np.concatenate([source, target])
        below = [side.searchsorted(both, "right") / len(side) for side in (source, target)]
        return float(abs(below[0] - below[1]).max())

    return min(map(distance, table.sources.values())) > max(MOVED, 2 / np.sqrt(len(target)))
