"""The time column of a long recording: recognising it, reading it and finding its gaps."""

import re
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.exceptions import PolarsError

from crma.data.raw import RawDomain, column_key
from crma.errors import CrmaError
from crma.io.tables import cells, dates

_NAME = re.compile(
    r"(^|[^a-z])(time|timestamps?|datetime|date|elapsed|unix)($|[^a-z])"
    r"|^(t|ts|sec(ond)?s?|ms|millis\w*)( ?[(\[].*)?$"
)
NEARLY_ALL, PEEK, LEAST_STEPS = 0.9, 200, 10
GAP = 3.5  # usual steps. A sensor's clock jitters, and may drop a sample or two.
_DURATION = (
    r"^(?:(?<days>\d+) days? )?(?:(?<hours>\d+):)?(?<minutes>\d+):(?<seconds>\d\d)"
    r"(?:[.,:](?<fraction>\d+))?$"
)
_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def words_of(name: str) -> str:
    """Return a column's name in lower case, with `TimeMs` as two words."""
    return column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def is_clock(table: RawDomain, key: str, *, is_numeric: bool) -> bool:
    """Numbers that keep rising are one whatever their name, since they give the order."""
    if not is_numeric:
        first = table.columns[key].drop_nulls().head(PEEK).cast(pl.String)
        is_dated = dates.share_of_dates(first) >= NEARLY_ALL
        return len(first) > 0 and (is_dated or first.str.contains(_DURATION).all())
    steps, is_named = (
        np.diff(cells.numbers(table, key)),
        bool(_NAME.search(words_of(table.name(key)))),
    )
    n_up, n_down = int((steps > 0).sum()), int((steps < 0).sum())
    if is_named and _is_backwards(steps):
        raise _runs_backwards(table, key)
    return n_up >= NEARLY_ALL * (n_up + n_down) and (is_named or n_up >= LEAST_STEPS)


def times(table: RawDomain, key: str, *, is_numeric: bool) -> NDArray[np.float64]:
    """Return a clock's numbers, or its dates in seconds."""
    if is_numeric:
        return cells.numbers(table, key)
    text = table.columns[key].cast(pl.String)
    if text.drop_nulls().head(PEEK).str.contains(_DURATION).all():
        parts = text.str.extract_groups(_DURATION).struct.unnest()
        seconds = sum(
            parts[name].cast(float).fill_null(0) * size for name, size in _SECONDS.items()
        )
        fraction = ("0." + parts["fraction"].fill_null("0")).cast(float)
        return np.where(parts["seconds"].is_null(), np.nan, fraction + seconds)
    if text.drop_nulls().head(PEEK).str.contains(r"^\d{4}-").all():
        with suppress(PolarsError):  # This keeps the fractions of a second, and is far quicker.
            return text.str.to_datetime(time_zone="UTC").dt.epoch("us").to_numpy() / 1e6
    return dates.days(table, key) * 86_400


def gaps(
    table: RawDomain, key: str, moments: NDArray[np.float64], window: int
) -> NDArray[np.bool_]:
    """Return whether time jumps or goes back between each row of one domain and the next."""
    if _is_backwards(steps := np.diff(moments)):
        raise _runs_backwards(table, key)
    if not len(forward := steps[steps > 0]):
        return steps < 0
    longest = GAP * np.median(forward)
    if np.count_nonzero(forward > longest) * window > len(steps):  # The rows arrive in bursts.
        longest = GAP * np.median(forward[forward > longest])
    return (steps < 0) | (steps > longest)


def _is_backwards(steps: NDArray[np.float64]) -> bool:
    n_down = int((steps < 0).sum())
    return n_down > max(NEARLY_ALL * (n_down + int((steps > 0).sum())), LEAST_STEPS)


def _runs_backwards(table: RawDomain, key: str) -> CrmaError:
    return CrmaError(
        f"The column {table.name(key)} of {table.origin} runs backwards. Sort the rows by "
        f"recording, and then by time. If it is a channel, add --column '{table.name(key)}=number'."
    )
