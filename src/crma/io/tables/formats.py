"""Reading a table from a file, in the format that its suffix names."""

import errno
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from crma import files
from crma.config import limits
from crma.config.settings import ReadOptions
from crma.data.raw import RawDomain, spans
from crma.errors import CrmaError, some, suggestion
from crma.io.tables import arrays, delimited, grid, json_lines, values

Reader = Callable[[Path, Collection[str], ReadOptions, int], Iterator[RawDomain]]


def _parquet(
    path: Path, wanted: Collection[str], layout: ReadOptions, size: int
) -> Iterator[RawDomain]:
    """Read with Arrow, which raises an error on damage that makes polars abort the process."""
    import pyarrow
    from pyarrow import parquet

    try:
        with path.open("rb") as opened, parquet.ParquetFile(opened) as file:
            limits.columns(str(path), len(file.schema_arrow))
            batches, held = file.iter_batches(min(size, 65_536)), file.schema_arrow.empty_table()
            for span in spans(file.metadata.num_rows, size):
                while len(held) < (rows := span.stop - span.start):
                    if (batch := next(batches, None)) is None:
                        raise EOFError("it ends too soon")
                    batch.validate(full=True)
                    held = pyarrow.concat_tables([held, pyarrow.table(batch)])
                frame, held = pl.DataFrame(held[:rows]).rechunk(), held[rows:]
                yield values.table(str(path), ((c.name, values.column_of(c)) for c in frame))
    except pyarrow.ArrowException as error:
        raise ValueError(error) from error


def _workbook(
    path: Path, wanted: Collection[str], layout: ReadOptions, size: int
) -> Iterator[RawDomain]:
    """The sheet that `path` ends in, or else the one that has the wanted columns."""
    file = path if path.is_file() else path.parent
    with CalamineWorkbook.from_path(file) as book:
        names = [s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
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
    yield from grid.tables(str(path), next(rows, [""]), rows, size)


def _sheet_row(row: list[Any]) -> list[str]:
    """A sheet stores every number as a float, and shows a whole one without a point."""
    return [
        str(int(cell))
        if isinstance(cell, float) and cell.is_integer()
        else values.as_cell(cell) or ""
        for cell in row
    ]


READERS: dict[str, tuple[Reader, str]] = {
    **dict.fromkeys(files.DELIMITED, (delimited.read, "Save it again as CSV.")),
    **dict.fromkeys(files.PARQUET, (_parquet, "Write it again.")),
    **dict.fromkeys(files.JSON_LINES, (json_lines.read, "Give one JSON object a line, in UTF-8.")),
    **dict.fromkeys(files.WORKBOOKS, (_workbook, "Save it again, without a password.")),
    **dict.fromkeys(files.ARRAYS, (arrays.read, "Save numbers, and labels as y.astype(str).")),
}


def blocks(
    path: Path, wanted: Collection[str], layout: ReadOptions, size: int
) -> Iterator[RawDomain]:
    """A table in blocks of at least `size` rows.

    `wanted` are keys of columns that the table should have, by which its header is found.
    """
    file = path if path.is_file() else path.parent
    reader, fix = READERS[file.suffix.lower()]
    # zipfile has RuntimeError for a password, or an unknown compression. NumPy tokenises a header.
    packing = (zipfile.BadZipFile, zlib.error, RuntimeError, SyntaxError, TokenError)
    libraries = (CalamineError, pl.exceptions.PolarsError, pl.exceptions.PanicException)
    damaged = (ValueError, EOFError, IndexError, OSError, *packing, *libraries)
    done = 0
    try:
        for table, following in pairwise(chain(reader(path, wanted, layout, size), [None])):
            assert table
            if done or following:
                ids, numbers = values.numbered(len(table), done), done + 1 + np.arange(len(table))
                table = replace(table, ids=ids, numbers=numbers, partial=True)
            done += len(table)
            yield replace(table, folder=file.parent)
    except damaged as error:
        # Arrow reports damage with no error number, and a seek to nowhere gives EINVAL.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        cause = str(error).strip().rstrip(".")
        raise CrmaError(f"{path} cannot be read: {cause}. {fix}") from error
