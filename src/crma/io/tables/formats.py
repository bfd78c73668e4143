"""Reading a table from a file, in the format that its suffix names."""

import errno
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from polars.exceptions import PanicException, PolarsError
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from crma import files
from crma.config import limits
from crma.config.settings import ReadOptions
from crma.data.raw import RawDomain, spans
from crma.errors import CrmaError, list_of, suggestion
from crma.io.tables import (
    arrays,
    compression,
    delimited,
    grid,
    json_lines,
    statistical,
    svmlight,
    values,
)

PARQUET_BATCH_ROWS = 65_536  # Arrow's own default
# Besides these, Arrow reports damage with an ArrowException, which the reader converts.
PARQUET_ERRORS = (ValueError, EOFError, OSError, PolarsError, PanicException)
WORKBOOK_ERRORS = (CalamineError, ValueError, OSError)


class Format(NamedTuple):
    read: Callable[[Path, Collection[str], ReadOptions, int], Iterator[RawDomain]]
    errors: tuple[type[BaseException], ...] = ()  # what `read` raises for a damaged file
    fix: str = ""


def _read_parquet(
    path: Path, wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    """Read with Arrow, because polars aborts the process on some damaged files."""
    import pyarrow
    from pyarrow import parquet

    try:
        with path.open("rb") as opened, parquet.ParquetFile(opened) as file:
            limits.columns(str(path), len(file.schema_arrow))
            batches = file.iter_batches(min(size, PARQUET_BATCH_ROWS))
            buffer = file.schema_arrow.empty_table()
            for span in spans(file.metadata.num_rows, size):
                while len(buffer) < (n_rows := span.stop - span.start):
                    if (batch := next(batches, None)) is None:
                        raise EOFError("it ends too soon")
                    batch.validate(full=True)
                    buffer = pyarrow.concat_tables([buffer, pyarrow.table(batch)])
                frame, buffer = pl.DataFrame(buffer[:n_rows]).rechunk(), buffer[n_rows:]
                yield values.make_table(str(path), ((c.name, values.to_column(c)) for c in frame))
    except pyarrow.ArrowException as error:
        raise ValueError(error) from error


def _read_workbook(
    path: Path, wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    """Read the sheet that `path` ends in, or else the one that has the wanted columns."""
    file = path if path.is_file() else path.parent
    with CalamineWorkbook.from_path(file) as book:
        names = [s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        if file != path and path.name not in names:
            raise CrmaError(f"{file} has no sheet {path.name}.{suggestion(path.name, names)}")
        chosen = names if file == path else [path.name]
        merges = file.suffix.lower() != ".ods"  # Calamine cannot find merged cells in ODS files.
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=merges) for name in chosen}
    if not sheets:
        raise ValueError("it has no worksheet")
    header_rows, n_named, widths = {}, {}, {}
    for name, sheet in sheets.items():
        top = [_row_as_text(row) for row in sheet.to_python(nrows=grid.HEADER_SEARCH_ROWS)]
        header_rows[name], n_named[name] = grid.find_header(top, wanted)
        widths[name] = sum(map(bool, top[header_rows[name]])) if top else 0
    best = [name for name in sheets if n_named[name] == max(n_named.values())]
    best.sort(key=lambda name: -widths[name])
    best = [name for name in best if 2 * widths[name] >= widths[best[0]]]  # Narrow ones are notes.
    if len(best) > 1 and n_named[best[0]]:
        raise CrmaError(
            f"{file} has several sheets with these columns ({list_of(best)}). Give each as a table "
            f"of its own, such as {file / best[0]}."
        )
    sheet, header_row = sheets[best[0]], header_rows[best[0]]
    cells, (top_row, left) = sheet.to_python(), sheet.start or (0, 0)
    for (first, column), (last, _) in sheet.merged_cell_ranges if merges else ():
        # A cell that is merged down over several rows of data is the value of each.
        first, column = first - top_row, column - left
        for row in cells[first : last - top_row + 1] if first > header_row and column >= 0 else ():
            row[column : column + 1] = cells[first][column : column + 1]
    rows = map(_row_as_text, cells[header_row:])
    yield from grid.read_blocks(str(path), next(rows, [""]), rows, size)


def _row_as_text(row: list[Any]) -> list[str]:
    """Return a row's cells as text. A sheet stores whole numbers as floats, but shows no point."""
    return [
        str(int(cell))
        if isinstance(cell, float) and cell.is_integer()
        else values.to_cell(cell) or ""
        for cell in row
    ]


FORMATS = {
    files.DELIMITED: Format(delimited.read, compression.ERRORS, "Get the file again."),
    files.PARQUET: Format(_read_parquet, PARQUET_ERRORS, "Write it again."),
    files.JSON_LINES: Format(json_lines.read, json_lines.ERRORS, json_lines.FIX),
    files.ARFF: Format(statistical.read_arff, statistical.ARFF_ERRORS, statistical.ARFF_FIX),
    files.SVMLIGHT: Format(svmlight.read, svmlight.ERRORS, svmlight.FIX),
    files.STATISTICAL: Format(statistical.read_package, (ValueError,), "Export it again."),
    files.MATLAB: Format(arrays.read_matlab, arrays.ERRORS, arrays.MATLAB_FIX),
    files.WORKBOOKS: Format(_read_workbook, WORKBOOK_ERRORS, "Save it again, without a password."),
    files.ARRAYS: Format(arrays.read, arrays.ERRORS, "Save numbers, and labels as y.astype(str)."),
}


def blocks(
    path: Path, wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    """Yield a table in blocks of at least `size` rows.

    `wanted` holds the keys of columns that the table should have. They identify its header.
    """
    file = path if path.is_file() else path.parent
    suffix = files.uncompressed(file).suffix.lower()
    read, errors, fix = next(f for suffixes, f in FORMATS.items() if suffix in suffixes)
    start = 0
    try:
        for table, next_table in pairwise(chain(read(path, wanted, options, size), [None])):
            assert table
            if start or next_table:
                ids, numbers = values.row_ids(len(table), start), start + 1 + np.arange(len(table))
                table = replace(table, ids=ids, row_numbers=numbers, partial=True)
            start += len(table)
            yield replace(table, folder=file.parent)
    except errors as error:
        # Damage gives no error number in Arrow, and EINVAL if it causes an invalid seek.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        cause = str(error).strip().rstrip(".")
        raise CrmaError(f"{path} cannot be read: {cause}. {fix}") from error
