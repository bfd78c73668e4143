"""Cells as moments in time."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crma.data.raw import RawDomain
from crma.errors import CrmaError
from crma.io.tables import cells

SERIAL_OF_1970 = 25_569
_DAY_AND_MONTH = r"^\s*(\d\d?)[-/.](\d\d?)[-/.](?:\d\d|\d{4})(?:\s|$)"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_TIME = (
    r"(?:,?[ t]+(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,]\d+)?)?\s*(?<half>[ap]m)?"
    r"\s*(?:z|utc|[-+]\d\d(?::?\d\d)?)?)?$"
)
_YEAR, _DAY = r"(?<year>\d{4}|\d\d)", r"(?<day>\d\d?)(?:st|nd|rd|th)?"
_CLEAR = (
    r"^(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)",
    rf"^{_DAY}\.?[- ]{_MONTH},?[- ]{_YEAR}",
    rf"^{_MONTH} {_DAY},? {_YEAR}",
)
_ORDERED = {
    "day-first": rf"^(?<day>\d\d?)[-/.](?<month>\d\d?)[-/.]{_YEAR}",
    "month-first": rf"^(?<month>\d\d?)[-/.](?<day>\d\d?)[-/.]{_YEAR}",
}


def order(file_cells: pl.Series) -> str | None:
    """Whether a file writes the day or the month first, if any of its dates shows that."""
    dates = file_cells.filter(file_cells.str.contains(_DAY_AND_MONTH))
    days, months = ((dates.str.extract(_DAY_AND_MONTH, n).cast(int) > 12).sum() for n in (1, 2))
    return None if days == months else "day-first" if days > months else "month-first"


def share(column: pl.Series) -> float:
    """The share of a column's filled cells that have the form of a date."""
    text = cells.folded(column, cells.NO_NUMBER).drop_nulls()
    either = _parsed(text, "day-first").fill_null(_parsed(text, "month-first"))
    return 1 - either.null_count() / len(text) if len(text) else 0


def _serial(text: pl.Series) -> pl.Series:
    """Dates that have lost their format: a spreadsheet's days, or pandas' milliseconds."""
    days = (
        text.str.extract(r"^\d{5}([.,]\d+)?$", 0)
        .str.replace(",", ".")
        .cast(pl.Float64, strict=False)
    )
    milliseconds = text.str.extract(r"^\d{12,13}$", 0).cast(pl.Float64, strict=False)
    return (days - SERIAL_OF_1970).fill_null(milliseconds / 86_400_000)


def days(samples: RawDomain, key: str) -> NDArray[np.float64]:
    """Days since 1970 by the clock as written, with NaN where empty. Time zones are ignored."""
    text = cells.folded(samples.columns[key], cells.NO_NUMBER)
    readings = {each: _parsed(text, each) for each in _ORDERED}
    known = samples.spelling.dates
    best = min(readings, key=lambda each: (readings[each].null_count(), each != known))
    if (wrong := readings[best].is_null() & text.is_not_null()).any():
        raise cells.misfit(samples, key, wrong, "date")
    first, second = readings.values()
    if known is None and first.null_count() == second.null_count() and (first != second).any():
        row = int((first != second).arg_true()[0])
        raise CrmaError(
            f"{samples.place(row)}: {text[row]} in the column {samples.name(key)} may have the "
            "day or the month first. Add --dates day-first or --dates month-first."
        )
    return readings[best].to_numpy()


def _parsed(text: pl.Series, order: str) -> pl.Series:
    part = pl.col
    year, hour = part("year").cast(int), part("hour").cast(int)
    year = pl.when(year >= 100).then(year).otherwise(year + 1900 + 100 * (year < 69).cast(int))
    month = part("month").replace({name: str(at + 1) for at, name in enumerate(_MONTHS)})
    hour = (
        pl.when(part("half").is_null())
        .then(hour)
        .otherwise(hour % 12 + 12 * (part("half") == "pm").cast(int))
    )
    date = pl.format("{}-{}-{}", year, month, part("day")).str.to_date("%Y-%m-%d", strict=False)
    seconds = 3600 * hour + 60 * part("minute").cast(int) + part("second").cast(int).fill_null(0)
    moment = date.cast(pl.Int32) + seconds.fill_null(0) / 86_400
    found = _serial(text)
    for form in (*_CLEAR, _ORDERED[order]):
        if text.str.contains(form).any():
            parts = text.str.extract_groups(form + _TIME).struct.unnest()
            found = found.fill_null(parts.select(moment).to_series())
    return found
