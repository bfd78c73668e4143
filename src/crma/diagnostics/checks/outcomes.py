"""Faults in the number that a regression is to predict."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crma.data.finding import LEAST_ROWS, Finding
from crma.data.raw import RawDomain
from crma.diagnostics.checks.columns import leak
from crma.diagnostics.checks.leaks import MAX_SUSPECTS
from crma.io.tables import cells
from crma.io.tables.kinds import ColumnSpec

OTHER_UNITS = 8  # times the usual source's size, in both the mean and the spread
GIVES_AWAY, MOST_ROWS = 0.995, 2000  # a rank correlation with the outcome, in every source


def check(
    sources: Mapping[str, RawDomain], columns: Sequence[ColumnSpec], named: Collection[str]
) -> list[Finding]:
    """The columns that another check has `named` are passed over."""
    outcomes = {n: s.outcomes for n, s in sources.items() if s.outcomes is not None}
    numbers = [c for c in columns if c.kind == "number" and c.name not in named]
    sampled = [
        source.thinned(MOST_ROWS) for source in sources.values() if len(source) >= LEAST_ROWS
    ]
    return [*_in_other_units(outcomes), *_leaks(sampled, numbers)]


def _in_other_units(outcomes: Mapping[str, NDArray[np.float64]]) -> list[Finding]:
    sizes = {
        n: (np.abs(y).mean(), y.std())
        for n, y in outcomes.items()
        if len(y) >= LEAST_ROWS and np.ptp(y)
    }
    if len(sizes) < 2:
        return []
    logarithms = np.log([*sizes.values()])
    # Of two sources, either may be the odd one.
    gaps = logarithms - (np.median(logarithms, axis=0) if len(sizes) > 2 else logarithms[0])
    return [
        Finding(
            "outcome's units",
            f"The labels of {name} are about {np.exp(abs(gap[0])):,.0f} times "
            f"{'larger' if gap[0] > 0 else 'smaller'} than the other sources'. If they are in "
            "other units, convert them.",
            "doubtful",
            source=name,
        )
        for name, gap in zip(sizes, gaps, strict=True)
        if abs(gap).min() > np.log(OTHER_UNITS)
    ]


def _leaks(sources: Sequence[RawDomain], columns: Sequence[ColumnSpec]) -> list[Finding]:
    def gives_away(source: RawDomain, column: ColumnSpec) -> bool:
        if not isinstance(source.columns.get(column.key), pl.Series):
            return False
        pairs = pl.DataFrame({"x": cells.numbers(source, column.key), "y": source.outcomes})
        pairs = pairs.drop_nans()
        correlation = pairs.select(pl.corr("x", "y", method="spearman")).item()
        return len(pairs) >= LEAST_ROWS and abs(correlation or 0) > GIVES_AWAY

    names = [c.name for c in columns if sources and all(gives_away(s, c) for s in sources)]
    return (
        [leak(names, has_shifted=False)]
        if 0 < len(names) < min(len(columns), MAX_SUSPECTS + 1)
        else []
    )
