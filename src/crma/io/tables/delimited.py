"""CSV and its kin, as spreadsheets and programs save them."""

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
from crma.data.raw import RawDomain, Spelling
from crma.errors import CrmaError
from crma.io.tables import grid

SEPARATORS = ",;\t|"


def read(
    path: Path, wanted: Collection[str], layout: ReadOptions, size: int
) -> Iterator[RawDomain]:
    with path.open("rb") as start:
        encoding: str = json.detect_encoding(start.read(4))
    # Unicode shows its form. Code pages cannot be told apart, and a guess would garble labels.
    if layout.encoding and not _is_in(encoding, path):
        encoding = layout.encoding
    csv.field_size_limit(max(csv.field_size_limit(), limits.CHARACTERS))

    def rows(separator: str, quoted: bool = True, strict: bool = False) -> Iterator[list[str]]:
        with path.open(encoding=encoding, newline="") as file:
            yield from csv.reader(
                _without_bare_na(file, separator) if quoted else file,
                delimiter=separator,
                quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
                skipinitialspace=True,
                strict=strict,
            )

    def fit(separator: str) -> tuple[int, int, int]:
        """The right separator finds the wanted names, and no row longer than the header."""
        top = list(islice(rows(separator), grid.TOP))
        at, named = grid.header(top, wanted)
        width = len(top[at]) if top else 0
        overlong = sum(any(row[width:]) for row in top[at:])
        return (named, -overlong, width) if named else (0, width - overlong, 0)

    def is_quoted(separator: str) -> bool:
        """In plain TSV, a quote is only a character."""
        try:
            deque(rows(separator, strict=True) if separator == "\t" else (), maxlen=0)
        except csv.Error:
            return False
        return True

    try:
        separator = max(SEPARATORS, key=fit)
        quoted = is_quoted(separator)
        at, _ = grid.header(list(islice(rows(separator, quoted), grid.TOP)), wanted)
        body = islice(rows(separator, quoted, strict=True), at, None)
        for table in grid.tables(str(path), next(body, list[str]()) or [""], body, size):
            # Semicolons and tabs are used with either decimal mark.
            yield replace(table, spelling=Spelling("point" if separator == "," else None))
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
            f"{path} has a quote that is not closed, or not doubled, in a cell ({error}). "
            "Mend the cell, or save the table again from a spreadsheet."
        ) from error


def _without_bare_na(lines: Iterable[str], separator: str) -> Iterator[str]:
    """R quotes every text, so below a header that is all quoted, a bare NA is an empty cell."""
    gap = re.escape(separator)
    quoted_header = re.compile(rf'"[^"]*"({gap}"[^"]*")+\s*')
    bare_na = re.compile(rf"(?<![^{gap}])NA(?![^{gap}\r\n])")
    lines, inside_quotes = iter(lines), 0
    for line in islice(lines, grid.TOP):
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


def _is_in(encoding: str, path: Path) -> bool:
    """Whether a file needs no --encoding, which may have been given for the sake of another."""
    try:
        with path.open(encoding=encoding) as file:
            deque(file, maxlen=0)
    except UnicodeError:
        return False
    return True
