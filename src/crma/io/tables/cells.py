"""Parsing cells as numbers, categories or text, however their file writes them."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crma.data.raw import RawDomain
from crma.errors import CrmaError

EMPTY = (
    *("", "?", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
EMPTY_NUMBER = (*EMPTY, "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "none", "missing", "unknown")
COMMON_CODES = (-99_999, -9999, -999.9, -999, -99, 99, 999, 999.9, 9999, 99_999)  # for missing
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
MOST_SPELLINGS = 10_000  # A longer column with no more distinct cells is converted by lookup.

_SPACE = r"[ '\x{2019}]"
# In these templates, D is the decimal mark and T is the thousands separator. The first matches
# numbers that fit only one decimal mark: `1,23`, `0,234` and `1.234,5`, but not `1,234`.
_UNAMBIGUOUS = (
    r"^[-+(]?(\d*D(\d\d?|\d{4,})|(0|\d{4,})D\d+|\d{1,3}(T\d{3})+D\d+|\d{1,3}(T\d{3}){2,})"
    r"([eE][-+]?\d+)?[-)]?$"
)
_NUMBER = rf"^[-+]?(\d{{1,3}}((T|{_SPACE})\d{{2,3}})*(T|{_SPACE})\d{{3}}|\d*)(D\d*)?(e[-+]?\d+)?$"
_MARKS = {"point": (r"\.", ","), "comma": (",", r"\.")}


def _pattern(template: str, decimal: str) -> str:
    mark, thousands = _MARKS[decimal]
    return template.replace("D", mark).replace("T", thousands)


def decimal_mark(cells: pl.Series) -> str | None:
    """Return the decimal mark that most of the unambiguous numbers use, if there is one."""
    point, comma = (cells.str.contains(_pattern(_UNAMBIGUOUS, mark)).sum() for mark in _MARKS)
    return None if point == comma else "point" if point > comma else "comma"


def normalise(column: pl.Series, empty: tuple[str, ...] = EMPTY) -> pl.Series:
    """Return the cells stripped, in lower case and in NFKC form, with `empty` marks as null."""
    text = column.cast(pl.String).str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    return text.set(text.is_in(empty).fill_null(False), None)


def categories(column: pl.Series) -> pl.Series:
    """Return a key for each cell. `2`, `02` and `2.0` share one, as do `yes`, `true` and `1`."""
    if len(column) > MOST_SPELLINGS:
        text = column.cast(pl.String)
        if len(spellings := text.unique()) <= MOST_SPELLINGS:
            return text.replace_strict(spellings, categories(spellings), return_dtype=pl.String)
    keys = normalise(column).replace(TRUTHS).str.replace(r"^(-?)0*(\d+)([.,]0{1,2})?$", "$1$2")
    return keys.str.replace(r"^(-?\d+),(\d+)$", "$1.$2").fill_null("")


def texts(column: pl.Series) -> list[str]:
    text = column.cast(pl.String).str.replace_all("\r\n", "\n").str.strip_chars()
    return text.set(normalise(text).is_null(), "").to_list()


def first_filled(column: pl.Series, most: int) -> list[str]:
    """Return the first filled cells, normalised. For so few, Python is quicker than polars."""
    filled = column.drop_nulls() if column.has_nulls() else column
    return [str(cell).strip().lower() for cell in filled.head(most).to_list()]


def unit(column: pl.Series) -> str | None:
    """Return the currency or unit of a column's first filled cell, if it has one."""
    if column.dtype != pl.String:
        return None
    text = " ".join(column.drop_nulls().head(1)).lower()
    match = re.search(r"[$€£¥]|%$|(?<=\d )[^\W\d]\S*$", text)
    return match[0] if match else None


def read_numbers(table: RawDomain, key: str) -> tuple[pl.Series, pl.Series | None]:
    """Return a column's numbers, and a mask of its invalid cells, or None if it has none."""
    column, decimal = table.columns[key], table.cell_format.decimal
    if column.dtype in (pl.Boolean, pl.Categorical):  # Treat them as a CSV file's cells.
        column = column.cast(pl.String)
    floats = column.cast(pl.Float64, strict=False)
    if column.dtype != pl.String or (
        floats.null_count() == column.null_count()
        and (decimal == "point" or not column.str.contains(".", literal=True).any())
    ):
        return floats, None
    text = _strip_affixes(normalise(column, EMPTY_NUMBER))
    by_mark = {mark: _parse(text, mark) for mark in _MARKS}
    best = min(by_mark, key=lambda mark: (by_mark[mark].null_count(), mark != decimal))
    point, comma = by_mark.values()
    if decimal is None and point.null_count() == comma.null_count() and (point != comma).any():
        row = int((point != comma).arg_true()[0])
        raise CrmaError(
            f"{table.location(row)}: {column[row]} in the column {table.name(key)} may be "
            f"{point[row]:g} or {comma[row]:g}. Add --decimal point or --decimal comma."
        )
    invalid = by_mark[best].is_null() & text.is_not_null()
    return by_mark[best], invalid if invalid.any() else None


def numbers(table: RawDomain, key: str) -> NDArray[np.float64]:
    """Return a column's numbers, with NaN for empty cells. Any other cell is an error."""
    parsed, invalid = read_numbers(table, key)
    if invalid is not None:
        booleans = normalise(table.columns[key], EMPTY_NUMBER).replace(TRUTHS)
        if booleans.drop_nulls().is_in(["0", "1"]).all():
            return booleans.cast(pl.Float64).to_numpy()
        raise bad_cell_error(table, key, invalid, "number")
    return parsed.to_numpy()


def bad_cell_error(table: RawDomain, key: str, invalid: pl.Series, kind: str) -> CrmaError:
    row, name = int(invalid.arg_true()[0]), table.name(key)
    cell = str(table.columns[key][row])[:60]
    return CrmaError(
        f"{table.location(row)}: the column {name} holds {kind}s, but has {cell!r}. Correct the "
        f"cell, or have it read as empty with --missing '{name}={cell}'. If the column does not "
        f"hold {kind}s, train with --column '{name}=category'."
    )


def likely_numbers(column: pl.Series) -> pl.Series:
    """Return what each cell would be as a number in any unit, or null. It refuses nothing."""
    text = _strip_affixes(normalise(column, EMPTY_NUMBER), mixed=True)
    return min((_parse(text, mark) for mark in _MARKS), key=pl.Series.null_count)


def _strip_affixes(text: pl.Series, mixed: bool = False) -> pl.Series:
    """Move each sign to the front. Remove a currency or unit that all share, or `mixed` ones."""
    text = text.str.replace("\N{MINUS SIGN}", "-", literal=True)
    for affix in (r"\s*\p{Sc}\s*", r"\s*%$|\s+[\p{L}°][\p{L}°/23]*$"):
        if mixed or text.str.extract(affix, 0).str.strip_chars().drop_nulls().n_unique() == 1:
            text = text.str.replace(affix, "")
    return text.str.replace(r"^\(([^-]+)\)$|^([^-]+)-$", "-$1$2")


def _parse(text: pl.Series, decimal: str) -> pl.Series:
    valid = text.str.contains(_pattern(_NUMBER, decimal) + r"|^[-+]?inf(inity)?$")
    digits = text.str.replace_all(f"{_MARKS[decimal][1]}|{_SPACE}", "").str.replace(",", ".")
    return digits.cast(pl.Float64, strict=False).set(~valid.fill_null(False), None)
