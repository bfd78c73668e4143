"""Columns from Python values, and tables from named columns."""

import datetime
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from crma.config import limits
from crma.data.raw import Column, RawDomain, column_key
from crma.errors import CrmaError, some

NESTED = pl.Binary  # marks a column of records or uneven lists, whose content is not kept


def as_cell(value: Any) -> str | None:
    """A value as it would be typed; None for any library's empty value."""
    if isinstance(value, str):
        return value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, float | np.floating) and math.isnan(value):
        return None
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def column_of(values: Any) -> Column:
    """Cells, an array of vectors or a list of images, from any sequence or library's column."""
    if isinstance(values, pl.Series):
        if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary, pl.Duration):
            return column_of(values.to_list())
        if values.dtype.is_integer() or values.dtype.is_float() or values.dtype == pl.Boolean:
            return values.fill_nan(None) if values.dtype.is_float() else values
        text = values.cast(pl.String)
        return text.cast(pl.Categorical) if values.dtype in (pl.Categorical, pl.Enum) else text
    if (
        str(getattr(values, "dtype", "")) == "category"
        and values.dtype.categories.dtype.kind == "O"
    ):
        return column_of(values.astype(object)).cast(pl.String).cast(pl.Categorical)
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
        return column_of(pl.Series(native, nan_to_null=True))
    if isinstance(values, np.ndarray) and values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    return _column_of_objects(list(values))


def _column_of_objects(values: list[Any]) -> Column:
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, Image.Image | partial) for kind in kinds):
        return values
    if any(issubclass(kind, list | tuple | np.ndarray | dict | set | bytes) for kind in kinds):
        vectors = _stacked(values)
        # Written out as text, a record would bring any label in it along.
        return pl.Series([None] * len(values), dtype=NESTED) if vectors is None else vectors
    if kinds and kinds <= {bool, np.bool_}:
        return pl.Series([None if value is None else bool(value) for value in values])
    elif kinds and bool not in kinds and all(issubclass(kind, Number) for kind in kinds):
        array = np.array([math.nan if value is None else value for value in values])
        if array.dtype.kind in "iuf":
            return column_of(array)
    return pl.Series([as_cell(value) for value in values], dtype=pl.String)


def _stacked(values: list[Any]) -> Column | None:
    """Lists of numbers as one array, with NaN for a missing one. None if they hold other things."""
    try:
        arrays = [np.asarray(np.nan if v is None else v) for v in values]
        arrays = [a if a.dtype.kind in "biuf" else a.astype(np.float64) for a in arrays]
    except TypeError, ValueError:
        return None
    shapes = {array.shape for array in arrays if array.ndim}
    if len(shapes) == 1:
        shape = shapes.pop()
        return np.stack([np.broadcast_to(array, shape) for array in arrays])
    if all(array.ndim > 1 for array in arrays):
        return arrays  # images of mixed sizes
    return None


def table(origin: str, named: Iterable[tuple[str, Column]]) -> RawDomain:
    """Columns under their names. One with no name is called by its place, as pandas does."""
    columns: dict[str, Column] = {}
    names: dict[str, str] = {}
    named = list(named)
    for at, (name, column) in enumerate(named):
        name = name.strip()
        if not column_key(name):
            if isinstance(column, pl.Series) and column.null_count() == len(column):
                continue
            name = f"Unnamed: {at}"
        key = column_key(name)
        if key in columns:
            must_have_header(origin, [name for name, _ in named])
            raise CrmaError(f"{origin} has two columns called {name}. Rename or delete one.")
        columns[key], names[key] = column, name
    limits.columns(origin, len(columns))
    rows = length(origin, {names[key]: len(column) for key, column in columns.items()})
    return RawDomain(origin, numbered(rows), columns, names=names)


def must_have_header(origin: str, names: Collection[str]) -> None:
    """For a table whose names are of no use: say so if they look like a row of data."""
    numbers = [name for name in names if re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?|\?", name.strip())]
    counting = numbers == [str(at) for at in range(len(numbers))]  # as pandas names columns
    if 3 * len(numbers) >= len(names) and not counting:
        raise CrmaError(
            f"{origin} seems to have no header: its first row is {some([*names])}. Add a first "
            "row that names the columns."
        )


def length(origin: str, of_columns: Mapping[str, int]) -> int:
    lengths = set(of_columns.values())
    if len(lengths) > 1:
        sizes = some([f"{name} has {rows:,}" for name, rows in of_columns.items()])
        raise CrmaError(f"The parts of {origin} differ in length: {sizes}. Give one row a sample.")
    if not any(lengths):
        raise CrmaError(f"{origin} has no rows of data. Give a table with a header and rows.")
    return lengths.pop()


def numbered(rows: int, after: int = 0) -> list[str]:
    return list(map(str, range(after + 1, after + rows + 1)))


def texts(column: Column) -> Sequence[str]:
    """Cells as text, as they were typed, and "" where empty.

    A whole float has no point: pandas makes floats of whole numbers, to allow for an empty cell.
    """
    text = column.cast(pl.String).fill_null("")
    text = text.str.strip_suffix(".0") if column.dtype.is_float() else text
    return (text.str.to_titlecase() if column.dtype == pl.Boolean else text).to_list()
