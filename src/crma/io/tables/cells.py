"""Cells as numbers and as categories, however their file spells them."""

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
NO_NUMBER = (*EMPTY, "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "none", "missing", "unknown")
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}

_GAP = r"[ '\x{2019}]"
# A number that only one decimal mark can explain: not `1,234`, but `1,23`, `0,234` or `1.234,5`.
_PROOF = (
    r"^[-+(]?(\d*D(\d\d?|\d{4,})|(0|\d{4,})D\d+|\d{1,3}(T\d{3})+D\d+|\d{1,3}(T\d{3}){2,})"
    r"([eE][-+]?\d+)?[-)]?$"
)
_NUMBER = rf"^[-+]?(\d{{1,3}}((T|{_GAP})\d{{2,3}})*(T|{_GAP})\d{{3}}|\d*)(D\d*)?(e[-+]?\d+)?$"
_MARKS = {"point": (r"\.", ","), "comma": (",", r"\.")}


def _pattern(template: str, decimal: str) -> str:
    mark, thousands = _MARKS[decimal]
    return template.replace("D", mark).replace("T", thousands)


def decimal_mark(cells: pl.Series) -> str | None:
    """The mark that most of a file's cells prove, if any does."""
    point, comma = (cells.str.contains(_pattern(_PROOF, mark)).sum() for mark in _MARKS)
    return None if point == comma else "point" if point > comma else "comma"


def folded(column: pl.Series, empty: tuple[str, ...] = EMPTY) -> pl.Series:
    """Cells without what tells their spellings apart, and null for a mark of emptiness."""
    text = column.cast(pl.String).str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    return text.set(text.is_in(empty).fill_null(False), None)


def categories(column: pl.Series) -> pl.Series:
    """Cells as keys of categories. `2`, `02` and `2.0` are one; so are `yes`, `true` and `1`."""
    if len(column) > 10_000:  # each spelling need only be worked out once
        text = column.cast(pl.String)
        if len(spellings := text.unique()) <= 10_000:
            return text.replace_strict(spellings, categories(spellings), return_dtype=pl.String)
    keys = folded(column).replace(TRUTHS).str.replace(r"^(-?)0*(\d+)([.,]0{1,2})?$", "$1$2")
    return keys.str.replace(r"^(-?\d+),(\d+)$", "$1.$2").fill_null("")


def texts(column: pl.Series) -> list[str]:
    text = column.cast(pl.String).str.replace_all("\r\n", "\n").str.strip_chars()
    return text.set(folded(text).is_null(), "").to_list()


def unit(column: pl.Series) -> str | None:
    """The currency or unit that a column's first numbers are written with, if any."""
    if column.dtype != pl.String:
        return None
    text = " ".join(column.drop_nulls().head(1)).lower()
    found = re.search(r"[$€£¥]|%$|(?<=\d )[^\W\d]\S*$", text)
    return found[0] if found else None


def read_numbers(samples: RawDomain, key: str) -> tuple[pl.Series, pl.Series | None]:
    """A column's numbers, and which of its cells are neither a number nor empty, if any is."""
    column, decimal = samples.columns[key], samples.spelling.decimal
    if column.dtype in (pl.Boolean, pl.Categorical):  # as they are in a file that spells them out
        column = column.cast(pl.String)
    plain = column.cast(pl.Float64, strict=False)
    if column.dtype != pl.String or (
        plain.null_count() == column.null_count()
        and (decimal == "point" or not column.str.contains(".", literal=True).any())
    ):
        return plain, None
    text = _bare(folded(column, NO_NUMBER))
    readings = {mark: _parsed(text, mark) for mark in _MARKS}
    best = min(readings, key=lambda mark: (readings[mark].null_count(), mark != decimal))
    point, comma = readings.values()
    if decimal is None and point.null_count() == comma.null_count() and (point != comma).any():
        row = int((point != comma).arg_true()[0])
        raise CrmaError(
            f"{samples.place(row)}: {column[row]} in the column {samples.name(key)} may be "
            f"{point[row]:g} or {comma[row]:g}. Add --decimal point or --decimal comma."
        )
    wrong = readings[best].is_null() & text.is_not_null()
    return readings[best], wrong if wrong.any() else None


def numbers(samples: RawDomain, key: str) -> NDArray[np.float64]:
    """A column that must hold numbers, with NaN where it is empty."""
    parsed, wrong = read_numbers(samples, key)
    if wrong is not None:
        truths = folded(samples.columns[key], NO_NUMBER).replace(TRUTHS)
        if truths.drop_nulls().is_in(["0", "1"]).all():
            return truths.cast(pl.Float64).to_numpy()
        raise misfit(samples, key, wrong, "number")
    return parsed.to_numpy()


def misfit(samples: RawDomain, key: str, wrong: pl.Series, kind: str) -> CrmaError:
    row, name = int(wrong.arg_true()[0]), samples.name(key)
    cell = str(samples.columns[key][row])[:60]
    return CrmaError(
        f"{samples.place(row)}: the column {name} holds {kind}s, but has {cell!r}. Correct the "
        f"cell, or have it read as empty with --missing '{name}={cell}'. If the column does not "
        f"hold {kind}s, train with --column '{name}=category'."
    )


def _bare(text: pl.Series) -> pl.Series:
    """Numbers with a plain sign, and without the currency or unit that the whole column has."""
    text = text.str.replace("\N{MINUS SIGN}", "-", literal=True)
    for affix in (r"\s*\p{Sc}\s*", r"\s*%$|\s+[\p{L}°][\p{L}°/23]*$"):
        if text.str.extract(affix, 0).str.strip_chars().drop_nulls().n_unique() == 1:
            text = text.str.replace(affix, "")
    return text.str.replace(r"^\(([^-]+)\)$|^([^-]+)-$", "-$1$2")


def _parsed(text: pl.Series, decimal: str) -> pl.Series:
    valid = text.str.contains(_pattern(_NUMBER, decimal) + r"|^[-+]?inf(inity)?$")
    digits = text.str.replace_all(f"{_MARKS[decimal][1]}|{_GAP}", "").str.replace(",", ".")
    return digits.cast(pl.Float64, strict=False).set(~valid.fill_null(False), None)
