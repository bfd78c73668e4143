"""Reading CSV, TSV and similar files, as spreadsheets and programs save them."""

import csv
import json
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from crma.config import limits
from crma.config.settings import ReadOptions
from crma.data.raw import CellFormat, RawDomain
from crma.errors import CrmaError
from crma.io.tables import grid

SEPARATORS = ",;\t|"


def read(
    path: Path, wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    with path.open("rb") as start:
        encoding: str = json.detect_encoding(start.read(4))
    # Unicode can be detected. Code pages cannot, and a wrong guess would garble the labels.
    if options.encoding and not _can_decode(encoding, path):  # It may be meant for another file.
        encoding = options.encoding
    csv.field_size_limit(max(csv.field_size_limit(), limits.CHARACTERS))

    def rows(separator: str, *, quoted: bool = True, strict: bool = False) -> Iterator[list[str]]:
        with path.open(encoding=encoding, newline="") as file:
            yield from csv.reader(
                _without_bare_na(file, separator) if quoted else file,
                delimiter=separator,
                quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
                skipinitialspace=True,
                strict=strict,
            )

    def score(separator: str) -> tuple[int, int, int]:
        """The right separator finds the wanted names, and no row longer than the header."""
        top = list(islice(rows(separator), grid.HEADER_SEARCH_ROWS))
        header_row, n_named = grid.find_header(top, wanted)
        width = len(top[header_row]) if top else 0
        n_overlong = sum(any(row[width:]) for row in top[header_row:])
        return (n_named, -n_overlong, width) if n_named else (0, width - n_overlong, 0)

    def is_quoted(separator: str) -> bool:
        """Return False for a plain TSV file, in which a quote is an ordinary character."""
        try:
            deque(rows(separator, strict=True) if separator == "\t" else (), maxlen=0)
        except csv.Error:
            return False
        return True

    try:
        separator = max(SEPARATORS, key=score)
        quoted = is_quoted(separator)
        top = list(islice(rows(separator, quoted=quoted), grid.HEADER_SEARCH_ROWS))
        header_row, _ = grid.find_header(top, wanted)
        body = islice(rows(separator, quoted=quoted, strict=True), header_row, None)
        for table in grid.read_blocks(str(path), next(body, list[str]()) or [""], body, size):
            # Semicolons and tabs are used with either decimal mark.
            yield replace(table, cell_format=CellFormat("point" if separator == "," else None))
    except (LookupError, UnicodeError) as error:
        raise CrmaError(
            f"{path} is not text in the encoding {encoding.removesuffix('-sig')}. Save it as CSV "
            "UTF-8, or name its encoding: --encoding cp1252 is usual in Western languages."
        ) from error
    except csv.Error as error:
        if "field limit" in str(error):
            raise CrmaError(
                f"{path} has a cell of over {limits.CHARACTERS:,} characters, which is the limit. "
                "Shorten it, or close the quote that starts it."
            ) from error
        raise CrmaError(
            f"{path} has a cell with a quote that is not closed, or not doubled ({error}). "
            "Correct the cell, or save the table again from a spreadsheet."
        ) from error


def _without_bare_na(lines: Iterable[str], separator: str) -> Iterator[str]:
    """Blank each unquoted NA below a fully quoted header, which is how R writes empty cells."""
    sep = re.escape(separator)
    quoted_header = re.compile(rf'"[^"]*"({sep}"[^"]*")+\s*')
    bare_na = re.compile(rf"(?<![^{sep}])NA(?![^{sep}\r\n])")
    lines, inside_quotes = iter(lines), 0
    for line in islice(lines, grid.HEADER_SEARCH_ROWS):
        yield line
        if quoted_header.fullmatch(line):
            break
    else:
        yield from lines
    for line in lines:
        if "NA" in line:
            parts = line.split('"')
            parts[inside_quotes::2] = [bare_na.sub("", part) for part in parts[inside_quotes::2]]
            line = '"'.join(parts)
        inside_quotes ^= line.count('"') % 2
        yield line


def _can_decode(encoding: str, path: Path) -> bool:
    try:
        with path.open(encoding=encoding) as file:
            deque(file, maxlen=0)
    except UnicodeError:
        return False
    return True
