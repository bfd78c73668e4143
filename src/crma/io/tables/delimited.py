"""Reading CSV, TSV and similar files, as spreadsheets and programs save them."""

import csv
import json
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from crma.config import limits
from crma.config.settings import ReadOptions
from crma.data.raw import CellFormat, RawDomain
from crma.errors import CrmaError
from crma.io.tables import compression, grid, headers, svmlight

SEPARATORS = ",;\t|"


def read(
    path: Path, wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    with compression.opened(path, "rb") as start:
        encoding: str = json.detect_encoding(start.read(4))
    # Unicode can be detected. Code pages cannot, and a wrong guess would garble the labels.
    if options.encoding and not _can_decode(encoding, path):  # It may be meant for another file.
        encoding = options.encoding
    csv.field_size_limit(max(csv.field_size_limit(), limits.CHARACTERS))

    def rows(separator: str, *, quoted: bool = True, strict: bool = False) -> Iterator[list[str]]:
        with compression.opened(path, encoding=encoding, newline="") as file:
            # NumPy's savetxt starts its header with "# ".
            bare = (f"{line.strip().removeprefix('# ')}\n" for line in file)
            lines = bare if separator == " " else file
            yield from csv.reader(
                _without_bare_na(lines, separator) if quoted else lines,
                delimiter=separator,
                quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
                skipinitialspace=True,
                strict=strict,
            )

    def score(separator: str) -> tuple[int, int, int]:
        """The right separator finds the wanted names, and no row longer than the header."""
        top = list(islice(rows(separator), grid.HEADER_SEARCH_ROWS))
        if headers.lacks_row_names(top, is_quoted=starts_quoted):
            top[0].insert(0, "")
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

    def has_even_rows(separator: str) -> bool:
        """Return whether the lines below any title and header have as many cells, and several."""
        widths = [len(row) for row in islice(rows(separator), grid.HEADER_SEARCH_ROWS) if any(row)]
        first = len(widths) // 4 + 1
        above, below = {*widths[:first]} - {1}, {*widths[first:]}
        return len(below) == 1 and bool(above & {*below, min(below) - 1})

    try:
        with compression.opened(path, encoding=encoding) as file:
            lines = [*islice(filter(None, map(str.strip, file)), grid.HEADER_SEARCH_ROWS)]
            if headers.lists_files(lines):
                names, listed = (
                    ["path", options.label or "label"],
                    headers.listed(chain(lines, file)),
                )
                yield from grid.read_blocks(str(path), names, listed, size)
                return
        if 2 * sum(bool(svmlight.LINE.fullmatch(line)) for line in lines) > len(lines):
            yield from _read_svmlight(path, wanted, options, size)
            return
        starts_quoted = any(line.startswith('"') for line in lines[:1])
        separator = max(SEPARATORS, key=score)
        # Spaces also separate words, and a comma may be a decimal mark between them.
        has_numbers = any(headers.is_number(word) for line in lines for word in line.split())
        if (options.header or has_numbers) and has_even_rows(" ") and score(" ") > score(separator):
            separator = " "
        quoted = is_quoted(separator)
        top = list(islice(rows(separator, quoted=quoted), grid.HEADER_SEARCH_ROWS))
        body = rows(separator, quoted=quoted, strict=True)
        if not options.header:
            names = headers.made_up(max([1, *map(len, top)]), wanted, options)
        elif headers.lacks_row_names(top, is_quoted=starts_quoted):
            names = ["", *next(filter(None, body))]
        else:
            names = next(islice(body, grid.find_header(top, wanted)[0], None), []) or [""]
        for table in grid.read_blocks(str(path), names, body, size):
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


def _read_svmlight(
    path: Path, wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    try:
        yield from svmlight.read(path, wanted, options, size)
    except ValueError as error:
        raise CrmaError(f"{path} cannot be read: {error}. {svmlight.FIX}") from error


def _without_bare_na(lines: Iterable[str], separator: str) -> Iterator[str]:
    """Blank each unquoted NA below a fully quoted header, which is how R writes empty cells."""
    sep = re.escape(separator)
    quoted_header = re.compile(rf'"[^"]*"({sep}"[^"]*")+\s*')
    bare_na = re.compile(rf"(?<![^{sep}])NA(?![^{sep}\r\n])")
    lines, top = iter(lines), []
    for line in islice(lines, grid.HEADER_SEARCH_ROWS):
        top.append(line)
        if quoted_header.fullmatch(line):
            return chain(top, _blanked(bare_na, lines))
    return chain(top, lines)


def _blanked(bare_na: re.Pattern[str], lines: Iterable[str]) -> Iterator[str]:
    inside_quotes = 0
    for line in lines:
        if "NA" in line:
            parts = line.split('"')
            parts[inside_quotes::2] = [bare_na.sub('""', part) for part in parts[inside_quotes::2]]
            line = '"'.join(parts)
        inside_quotes ^= line.count('"') % 2
        yield line


def _can_decode(encoding: str, path: Path) -> bool:
    try:
        with compression.opened(path, encoding=encoding) as file:
            deque(file, maxlen=0)
    except UnicodeError:
        return False
    return True
