"""Parsing cells as dates and times."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crma.data.raw import RawDomain
from crma.errors import CrmaError
from crma.io.tables import cells

SERIAL_OF_1970 = 25_569  # the number that spreadsheets give to 1 January 1970
PIVOT_YEAR = 69  # As in POSIX, two-digit years below this are in the 2000s.
_DAY_AND_MONTH = r"^\s*(\d\d?)[-/.](\d\d?)[-/.](?:\d\d|\d{4})(?:\s|$)"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_TIME = (
    r"(?:,?[ t]+(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,]\d+)?)?\s*(?<half>[ap]m)?"
    r"\s*(?:z|utc|[-+]\d\d(?::?\d\d)?)?)?$"
)
_YEAR, _DAY = r"(?<year>\d{4}|\d\d)", r"(?<day>\d\d?)(?:st|nd|rd|th)?"
_UNAMBIGUOUS = (
    r"^(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)",
    rf"^{_DAY}\.?[- ]{_MONTH},?[- ]{_YEAR}",
    rf"^{_MONTH} {_DAY},? {_YEAR}",
)
_BY_ORDER = {
    "day-first": rf"^(?<day>\d\d?)[-/.](?<month>\d\d?)[-/.]{_YEAR}",
    "month-first": rf"^(?<month>\d\d?)[-/.](?<day>\d\d?)[-/.]{_YEAR}",
}


def infer_order(file_cells: pl.Series) -> str | None:
    """Return `day-first` or `month-first`, or None if no date in the file shows which."""
    dates = file_cells.filter(file_cells.str.contains(_DAY_AND_MONTH))
    days, months = ((dates.str.extract(_DAY_AND_MONTH, n).cast(int) > 12).sum() for n in (1, 2))
    return None if days == months else "day-first" if days > months else "month-first"


def share_of_dates(column: pl.Series) -> float:
    """Return the share of a column's filled cells that look like dates."""
    text = cells.normalise(column, cells.EMPTY_NUMBER).drop_nulls()
    either = _parse(text, "day-first").fill_null(_parse(text, "month-first"))
    return 1 - either.null_count() / len(text) if len(text) else 0


def _parse_serial(text: pl.Series) -> pl.Series:
    """Parse dates that were saved as numbers: a spreadsheet's days, or pandas' milliseconds."""
    serial = text.str.extract(r"^\d{5}([.,]\d+)?$", 0).str.replace(",", ".")
    days = serial.cast(pl.Float64, strict=False) - SERIAL_OF_1970
    milliseconds = text.str.extract(r"^\d{12,13}$", 0).cast(pl.Float64, strict=False)
    return days.fill_null(milliseconds / 86_400_000)


def days(table: RawDomain, key: str) -> NDArray[np.float64]:
    """Return the days since 1970, with NaN for empty cells. Time zones are ignored."""
    text = cells.normalise(table.columns[key], cells.EMPTY_NUMBER)
    by_order = {order: _parse(text, order) for order in _BY_ORDER}
    file_order = table.cell_format.dates
    best = min(by_order, key=lambda order: (by_order[order].null_count(), order != file_order))
    if (invalid := by_order[best].is_null() & text.is_not_null()).any():
        raise cells.bad_cell_error(table, key, invalid, "date")
    first, second = by_order.values()
    if file_order is None and first.null_count() == second.null_count() and (first != second).any():
        row = int((first != second).arg_true()[0])
        raise CrmaError(
            f"{table.location(row)}: {text[row]} in the column {table.name(key)} may have the "
            "day or the month first. Add --dates day-first or --dates month-first."
        )
    return by_order[best].to_numpy()


def _parse(text: pl.Series, order: str) -> pl.Series:
    part = pl.col
    year, hour = part("year").cast(int), part("hour").cast(int)
    year = (
        pl.when(year >= 100).then(year).otherwise(year + 1900 + 100 * (year < PIVOT_YEAR).cast(int))
    )
    month = part("month").replace({name: str(n) for n, name in enumerate(_MONTHS, 1)})
    from_am_pm = hour % 12 + 12 * (part("half") == "pm").cast(int)
    hour = pl.when(part("half").is_null()).then(hour).otherwise(from_am_pm)
    date = pl.format("{}-{}-{}", year, month, part("day")).str.to_date("%Y-%m-%d", strict=False)
    seconds = 3600 * hour + 60 * part("minute").cast(int) + part("second").cast(int).fill_null(0)
    moment = date.cast(pl.Int32) + seconds.fill_null(0) / 86_400
    parsed = _parse_serial(text)
    for pattern in (*_UNAMBIGUOUS, _BY_ORDER[order]):
        if text.str.contains(pattern).any():
            parts = text.str.extract_groups(pattern + _TIME).struct.unnest()
            parsed = parsed.fill_null(parts.select(moment).to_series())
    return parsed
