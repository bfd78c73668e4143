"""The time column of a long recording: recognising it, reading it and finding its gaps."""

import re
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.exceptions import PolarsError

from crma.data.raw import RawDomain
from crma.errors import CrmaError
from crma.io.tables import cells, dates

_NAME = re.compile(
    r"(^|[^a-z])(time|timestamps?|datetime|date|elapsed)($|[^a-z])"
    r"|^(t|ts|sec(ond)?s?|ms|millis\w*)( ?[(\[].*)?$"
)
NEARLY_ALL, PEEK, LEAST_STEPS = 0.9, 200, 20
GAP = 3.5  # usual steps. A sensor's clock jitters, and may drop a sample or two.
_TIME_OF_DAY = r"^\d\d?:\d\d:\d\d(\.\d+)?$"


def is_clock(table: RawDomain, key: str, *, is_numeric: bool) -> bool:
    """A column of numbers must be named as a time, or else rise at nearly every row."""
    if not is_numeric:
        first = table.columns[key].drop_nulls().head(PEEK).cast(pl.String)
        is_dated = dates.share_of_dates(first) >= NEARLY_ALL
        return len(first) > 0 and (is_dated or first.str.contains(_TIME_OF_DAY).all())
    steps, is_named = np.diff(cells.numbers(table, key)), bool(_NAME.search(key))
    if not len(steps := steps[np.isfinite(steps)]):
        return is_named
    if is_named and (steps >= 0).mean() < NEARLY_ALL < (steps <= 0).mean():
        raise _runs_backwards(table, key)
    if is_named:
        return bool((steps >= 0).mean() > NEARLY_ALL)
    usual = np.median(steps)
    return bool(usual > 0 and (abs(steps - usual) < usual / 2).mean() > NEARLY_ALL)


def times(table: RawDomain, key: str, *, is_numeric: bool) -> NDArray[np.float64]:
    """Return a clock's numbers, or its dates in seconds."""
    if is_numeric:
        return cells.numbers(table, key)
    text = table.columns[key].cast(pl.String)
    if text.drop_nulls().head(PEEK).str.contains(_TIME_OF_DAY).all():
        return text.str.to_time("%H:%M:%S%.f", strict=False).to_physical().to_numpy() / 1e9
    if text.drop_nulls().head(PEEK).str.contains(r"^\d{4}-").all():
        with suppress(PolarsError):  # This keeps the fractions of a second, and is far quicker.
            return text.str.to_datetime(time_zone="UTC").dt.epoch("us").to_numpy() / 1e6
    return dates.days(table, key) * 86_400


def gaps(table: RawDomain, key: str, moments: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return whether time jumps or goes back between each row and the next."""
    steps = np.diff(moments)
    if (steps < 0).sum() > max(NEARLY_ALL * (steps != 0).sum(), LEAST_STEPS):
        raise _runs_backwards(table, key)
    forward = steps[steps > 0]
    return (steps < 0) | (steps > GAP * (np.median(forward) if len(forward) else np.inf))


def _runs_backwards(table: RawDomain, key: str) -> CrmaError:
    return CrmaError(
        f"The column {table.name(key)} of {table.origin} runs backwards. Sort the rows by "
        "recording, and then by time."
    )
