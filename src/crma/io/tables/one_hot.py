"""Labels that are written as a 1 among zeros: in an array, or in a column for each class."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from crma.data.raw import RawDomain, column_key
from crma.errors import CrmaError
from crma.io.tables import cells


def is_one_hot(array: Any) -> bool:
    is_matrix = isinstance(array, np.ndarray) and array.ndim == 2 and array.shape[1] > 1
    return bool(is_matrix and ((array == 0) | (array == 1)).all() and (array.sum(1) <= 1).all())


def decoded(array: Any) -> pl.Series:
    """A row of zeros has no label."""
    return pl.Series(array.argmax(1)).set(pl.Series(~array.any(1)), None)


def joined(table: RawDomain, label: str | None) -> RawDomain:
    """If `label` lists several columns, as `cat,dog` does, return the table with one for them."""
    keys = [column_key(name) for name in (label or "").split(",")]
    is_listed = len(keys) > 1 and all(isinstance(table.columns.get(k), pl.Series) for k in keys)
    if not (label and is_listed) or column_key(label) in table.columns:
        return table
    array = np.nan_to_num(np.column_stack([cells.numbers(table, key) for key in keys]))
    if not is_one_hot(array):
        row = next(row for row in range(len(array)) if not is_one_hot(array[[row]]))
        raise CrmaError(
            f"{table.location(row)}: of the columns {label}, one must be 1 and the others 0. If a "
            "sample can have several classes, run once for each, and --ignore the others."
        )
    column = pl.Series([table.name(key) for key in keys]).gather(decoded(array))
    columns = {k: c for k, c in table.columns.items() if k not in keys} | {
        column_key(label): column
    }
    names = {k: n for k, n in table.names.items() if k not in keys} | {column_key(label): label}
    return replace(table, columns=columns, names=names)
