"""Reading a table from a file, in the format that its suffix names."""

import json
import zipfile
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook

from crma import files
from crma.data.samples import Samples, column_key
from crma.errors import CrmaError, some, suggestion
from crma.settings import Layout
from crma.tables import delimited, grid, values

ARRAY = "x"  # the name of an array that is the only one, or has none
ARRAY_LABELS = ("label", "labels", "y")


def _parquet(path: Path, wanted: Collection[str], layout: Layout) -> Samples:
    with path.open("rb") as file:  # given a path, polars would expand wildcards in it
        frame = pl.read_parquet(file)
    return values.table(str(path), ((c.name, values.column_of(c)) for c in frame))


def _json_lines(path: Path, wanted: Collection[str], layout: Layout) -> Samples:
    """One object a line, or one list of objects. Numbers stay as typed, for labels' sake."""
    text = path.read_text("utf-8-sig")
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)
    records: list[Any] = []
    at = 0
    while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        value, at = decoder.raw_decode(text, at)
        records += value if isinstance(value, list) else [value]
    names: dict[str, str] = {}
    columns: dict[str, list[Any]] = {}
    keys: dict[str, str] = {}
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise ValueError(f"record {row + 1} is not an object with names and values")
        for name, value in _flattened(record).items():
            if name not in keys:
                keys[name] = column_key(name)
                names.setdefault(keys[name], name)
                columns.setdefault(keys[name], [None] * len(records))
            columns[keys[name]][row] = value
    named = ((names[key], values.column_of(c)) for key, c in columns.items())
    return values.table(str(path), named)


def _flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = json.dumps(value) if isinstance(value, bool) else value
    return flat


def _workbook(path: Path, wanted: Collection[str], layout: Layout) -> Samples:
    """The sheet that `path` ends in, or else the one that has the wanted columns."""
    file = path if path.is_file() else path.parent
    with CalamineWorkbook.from_path(file) as book:
        names = book.sheet_names
        if file != path and path.name not in names:
            raise CrmaError(f"{file} has no sheet {path.name}.{suggestion(path.name, names)}")
        chosen = names if file == path else [path.name]
        merges = file.suffix.lower() != ".ods"  # the library cannot tell them there
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=merges) for name in chosen}
    found = {}
    for name, sheet in sheets.items():
        top = [_sheet_row(row) for row in sheet.to_python(nrows=grid.TOP)]
        at, named = grid.header(top, wanted)
        found[name] = (named, sum(map(bool, top[at])) if top else 0, at)
    best = [name for name in found if found[name][0] == max(found.values())[0]]
    best.sort(key=lambda name: -found[name][1])
    best = [name for name in best if 2 * found[name][1] >= found[best[0]][1]]  # not mere notes
    if len(best) > 1 and found[best[0]][0]:
        raise CrmaError(
            f"{file} has several sheets with these columns ({some(best)}). Give each as a table "
            f"of its own, such as {file / best[0]}."
        )
    sheet, at = sheets[best[0]], found[best[0]][2]
    cells, (top_row, left) = sheet.to_python(), sheet.start or (0, 0)
    for (first, column), (last, _) in sheet.merged_cell_ranges if merges else ():
        # A cell that is merged down over several rows of data is the value of each.
        first, column = first - top_row, column - left
        for row in cells[first : last - top_row + 1] if first > at and column >= 0 else ():
            row[column : column + 1] = cells[first][column : column + 1]
    rows = map(_sheet_row, cells[at:])
    return grid.table(str(path), next(rows, [""]), rows)


def _sheet_row(row: list[Any]) -> list[str]:
    """A sheet stores every number as a float, and shows a whole one without a point."""
    return [
        str(int(cell))
        if isinstance(cell, float) and cell.is_integer()
        else values.as_cell(cell) or ""
        for cell in row
    ]


def _arrays(path: Path, wanted: Collection[str], layout: Layout) -> Samples:
    """Arrays of two or more axes are the samples. One of a single axis counts only if wanted."""
    loaded = np.load(path, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        arrays = {ARRAY: loaded}
    else:
        with loaded:
            arrays = {name: loaded[name] for name in loaded.files}
    rows = {len(array) for array in arrays.values() if array.ndim > 1}
    usual = [column_key(n) for n, a in arrays.items() if a.ndim and len(a) in rows]
    label = layout.label or next((key for key in ARRAY_LABELS if key in usual), "label")
    # Other arrays of labels are left behind, so that none can pass for a feature.
    others = {*ARRAY_LABELS} - {column_key(label)}
    arrays = {name: array for name, array in arrays.items() if column_key(name) not in others}
    named = {*wanted, column_key(label)}
    for name, array in arrays.items():
        if column_key(name) in named and array.shape[1:] == (1,) and column_key(name) != ARRAY:
            arrays[name] = array[:, 0]
    wide = [name for name, array in arrays.items() if array.ndim > 1]
    if not wide:
        raise ValueError("it has no array with a row for each sample, such as X of shape [N, D]")
    kept = {
        ARRAY if [name] == wide else name: values.column_of(array)
        for name, array in arrays.items()
        if name in wide or (array.ndim and column_key(name) in named)
    }
    return values.table(str(path), kept.items())


READERS: dict[str, tuple[Callable[[Path, Collection[str], Layout], Samples], str]] = {
    **dict.fromkeys(files.DELIMITED, (delimited.read, "Save it again as CSV.")),
    **dict.fromkeys(files.PARQUET, (_parquet, "Write it again.")),
    **dict.fromkeys(files.JSON_LINES, (_json_lines, "Give one JSON object a line, in UTF-8.")),
    **dict.fromkeys(files.WORKBOOKS, (_workbook, "Save it again, without a password.")),
    **dict.fromkeys(files.ARRAYS, (_arrays, "Save numbers, and labels as y.astype(str).")),
}


def read(path: Path, wanted: Collection[str], layout: Layout) -> Samples:
    """`wanted` are keys of columns that the table should have, by which its header is found."""
    file = path if path.is_file() else path.parent
    reader, fix = READERS[file.suffix.lower()]
    damaged = (ValueError, EOFError, zipfile.BadZipFile, CalamineError, pl.exceptions.PolarsError)
    try:
        return replace(reader(path, wanted, layout), folder=file.parent)
    except damaged as error:
        raise CrmaError(f"{path} cannot be read: {error}. {fix}") from error
