"""Columns from Python values, and tables from named columns."""

import datetime
import math
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from crma.data.samples import Column, Samples, column_key
from crma.errors import CrmaError


def as_cell(value: Any) -> str | None:
    """A value as it would be typed; None for any library's empty value."""
    if isinstance(value, str):
        return value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, float | np.floating) and math.isnan(value):
        return None
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def column_of(values: Any, where: str) -> Column:
    """Cells, an array of vectors or a list of images, from any sequence or library's column."""
    if isinstance(values, pl.Series):
        if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary, pl.Duration):
            return column_of(values.to_list(), where)
        if values.dtype.is_integer() or values.dtype.is_float() or values.dtype == pl.Boolean:
            return values
        return values.cast(pl.String)
    if hasattr(values, "to_numpy"):  # pandas, where only plain numbers convert without loss
        plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "iuf"
        values = (
            values.to_numpy()
            if plain
            else values.astype(object).where(values.notna(), None).tolist()
        )
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        if values.ndim > 1:
            return values
        native = values.astype(values.dtype.newbyteorder("="), copy=False)
        return column_of(pl.Series(native, nan_to_null=True), where)
    if isinstance(values, np.ndarray) and values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    return _column_of_objects(list(values), where)


def _column_of_objects(values: list[Any], where: str) -> Column:
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, Image.Image) for kind in kinds):
        return values
    if any(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
        if (vectors := _stacked(values, where)) is not None:
            return vectors
    elif kinds and kinds <= {bool, np.bool_}:
        return pl.Series([None if value is None else bool(value) for value in values])
    elif kinds and bool not in kinds and all(issubclass(kind, Number) for kind in kinds):
        array = np.array([math.nan if value is None else value for value in values])
        if array.dtype.kind in "iuf":
            return column_of(array, where)
    return pl.Series([as_cell(value) for value in values], dtype=pl.String)


def _stacked(values: list[Any], where: str) -> Column | None:
    """Lists of numbers as one array, with NaN for a missing one. None if they hold other things."""
    try:
        arrays = [np.asarray(np.nan if v is None else v) for v in values]
        arrays = [a if a.dtype.kind in "biuf" else a.astype(np.float64) for a in arrays]
    except (TypeError, ValueError):
        return None
    shapes = {array.shape for array in arrays if array.ndim}
    if len(shapes) == 1:
        shape = shapes.pop()
        return np.stack([np.broadcast_to(array, shape) for array in arrays])
    if all(array.ndim > 1 for array in arrays):
        return arrays  # images of mixed sizes
    if all(array.dtype.kind == "f" for array in arrays):
        raise CrmaError(f"The vectors in {where} differ in length. Give them all one length.")
    return None


def table(origin: str, named: Iterable[tuple[str, Column]]) -> Samples:
    """Columns under their names. One with no name is called by its place, as pandas does."""
    columns: dict[str, Column] = {}
    names: dict[str, str] = {}
    for at, (name, column) in enumerate(named):
        name = name.strip()
        if not column_key(name):
            if isinstance(column, pl.Series) and column.null_count() == len(column):
                continue
            name = f"Unnamed: {at}"
        key = column_key(name)
        if key in columns:
            raise CrmaError(f"{origin} has two columns called {name}. Rename or delete one.")
        columns[key], names[key] = column, name
    lengths = {len(column) for column in columns.values()}
    if len(lengths) > 1:
        sizes = ", ".join(f"{names[key]} has {len(column):,}" for key, column in columns.items())
        raise CrmaError(f"The parts of {origin} differ in length: {sizes}. Give one row a sample.")
    if not any(lengths):
        raise CrmaError(f"{origin} has no rows of data. Give a table with a header and rows.")
    return Samples(origin, numbered(lengths.pop()), columns, names=names)


def numbered(rows: int) -> list[str]:
    return list(map(str, range(1, rows + 1)))


def texts(column: Column) -> Sequence[str]:
    """Cells as text, as they were typed, and "" where empty.

    pandas turns whole numbers into floats to make room for an empty cell; that is undone.
    """
    if column.dtype.is_float() and column.has_nulls() and (column == column.round()).all():
        column = column.cast(pl.Int64, strict=False)
    text = column.cast(pl.String).fill_null("")
    return (text.str.to_titlecase() if column.dtype == pl.Boolean else text).to_list()
