"""Converting Python values to columns, and named columns to tables."""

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
from crma.errors import CrmaError, list_of
from crma.io.audio import is_sound
from crma.io.decode import is_image
from crma.io.signals import SHORTEST

NESTED = pl.Binary  # marks a column of records or uneven lists, whose content is not kept


def to_cell(value: Any) -> str | None:
    """Return a value as it would be typed, or None for any library's missing value."""
    if isinstance(value, str):
        return value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, float | np.floating) and math.isnan(value):
        return None
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def to_column(values: Any) -> Column:
    """Convert any sequence or library's column to cells, an array of vectors or an image list."""
    if isinstance(values, pl.Series):
        if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary, pl.Duration):
            return to_column(values.to_list())
        if values.dtype.is_integer() or values.dtype.is_float() or values.dtype == pl.Boolean:
            return values.fill_nan(None) if values.dtype.is_float() else values
        text = values.cast(pl.String)
        return text.cast(pl.Categorical) if values.dtype in (pl.Categorical, pl.Enum) else text
    dtype: Any = getattr(values, "dtype", None)
    if str(dtype) == "category" and dtype.categories.dtype.kind == "O":
        return to_column(values.astype(object)).cast(pl.String).cast(pl.Categorical)
    if hasattr(values, "to_numpy"):  # In pandas, only plain numbers convert without loss.
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
            return to_column(values.to_numpy())
        values = values.astype(object).where(values.notna(), None).tolist()
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        if values.ndim > 1:
            return values
        native = values.astype(values.dtype.newbyteorder("="), copy=False)
        return to_column(pl.Series(native, nan_to_null=True))
    if isinstance(values, np.ndarray) and values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    return _column_of_objects(list(values))


def _column_of_objects(values: list[Any]) -> Column:
    types = set(map(type, values)) - {type(None)}
    if any(issubclass(cls, Image.Image | partial) for cls in types):
        return values
    if (embedded := _embedded_files(values)) is not None:
        return embedded
    if any(issubclass(cls, list | tuple | np.ndarray | dict | set | bytes) for cls in types):
        vectors = _stack_vectors(values)
        # A record is not converted to text, because it may contain the label.
        return pl.Series([None] * len(values), dtype=NESTED) if vectors is None else vectors
    if types and types <= {bool, np.bool_}:
        return pl.Series([None if value is None else bool(value) for value in values])
    if types and bool not in types and all(issubclass(cls, Number) for cls in types):
        array = np.array([math.nan if value is None else value for value in values])
        if array.dtype.kind in "iuf":
            return to_column(array)
    return pl.Series([to_cell(value) for value in values], dtype=pl.String)


def _embedded_files(values: list[Any]) -> Column | None:
    """Return images or sounds that are bytes, or Hugging Face's records of `bytes` and `path`."""
    first = next((value for value in values if value is not None), None)
    if isinstance(first, dict) and first.keys() == {"bytes", "path"}:
        if first["bytes"] is None:
            return pl.Series([value and value["path"] for value in values], dtype=pl.String)
        values, first = [value and value["bytes"] for value in values], first["bytes"]
    if not (isinstance(first, bytes) and (is_sound(first) or is_image(first))):
        return None
    return [value or b"" for value in values]


def _stack_vectors(values: list[Any]) -> Column | None:
    """Stack lists of numbers, with NaN for a missing list. Return None for any other content."""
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
        return arrays  # images of mixed sizes, or signals of uneven length
    if all(array.ndim == 1 for array in arrays) and max(map(len, arrays)) >= SHORTEST:
        return arrays
    return None


def make_table(origin: str, named: Iterable[tuple[str, Column]]) -> RawDomain:
    """Return a table of named columns. One with no name is called `Unnamed: N`, as in pandas."""
    columns: dict[str, Column] = {}
    names: dict[str, str] = {}
    named = list(named)
    for position, (name, column) in enumerate(named):
        name = name.strip()
        if not column_key(name):
            if isinstance(column, pl.Series) and column.null_count() == len(column):
                continue
            name = f"Unnamed: {position}"
        key = column_key(name)
        if key in columns:
            must_have_header(origin, [name for name, _ in named])
            raise CrmaError(f"{origin} has two columns called {name}. Rename or delete one.")
        columns[key], names[key] = column, name
    limits.columns(origin, len(columns))
    n_rows = common_length(origin, {names[key]: len(column) for key, column in columns.items()})
    return RawDomain(origin, row_ids(n_rows), columns, names=names)


def must_have_header(origin: str, names: Collection[str]) -> None:
    """Raise an error if the column names look like a row of data."""
    numbers = [name for name in names if re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?|\?", name.strip())]
    is_range = numbers == [str(i) for i in range(len(numbers))]  # as pandas names columns
    if 3 * len(numbers) >= len(names) and not is_range:
        raise CrmaError(
            f"{origin} seems to have no header: its first row is {list_of([*names])}. Add a first "
            "row that names the columns, or add --no-header, which takes the last one as the label."
        )


def common_length(origin: str, by_column: Mapping[str, int]) -> int:
    lengths = set(by_column.values())
    if len(lengths) > 1:
        sizes = list_of([f"{name} has {rows:,}" for name, rows in by_column.items()])
        raise CrmaError(
            f"The parts of {origin} differ in length: {sizes}. Give one row per sample."
        )
    if not any(lengths):
        raise CrmaError(f"{origin} has no rows of data. Give a table with a header and rows.")
    return lengths.pop()


def row_ids(rows: int, after: int = 0) -> list[str]:
    return list(map(str, range(after + 1, after + rows + 1)))


def texts(column: Column) -> Sequence[str]:
    """Return the cells as they were typed, with "" for empty ones.

    Whole floats lose their `.0`, because pandas turns integers into floats if a cell is empty.
    """
    text = column.cast(pl.String).fill_null("")
    text = text.str.strip_suffix(".0") if column.dtype.is_float() else text
    return (text.str.to_titlecase() if column.dtype == pl.Boolean else text).to_list()
