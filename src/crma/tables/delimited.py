"""CSV and its kin, as spreadsheets and programs save them."""

import csv
import io
import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from crma.data.samples import Samples, Spelling
from crma.errors import CrmaError
from crma.settings import Layout
from crma.tables import grid

SEPARATORS = ",;\t|"
LONGEST_CELL = 10_000_000  # characters


def read(path: Path, wanted: Collection[str], layout: Layout) -> Samples:
    raw = path.read_bytes()
    # Unicode shows its form. Code pages cannot be told apart, and a guess would garble labels.
    given = None if layout.encoding is None or _is_unicode(raw) else layout.encoding
    encoding = given or json.detect_encoding(raw)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))

    def rows(separator: str, quoted: bool = True, strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(
            io.TextIOWrapper(io.BytesIO(raw), encoding, newline=""),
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

    def table(separator: str, quoted: bool) -> Samples:
        at, _ = grid.header(list(islice(rows(separator, quoted), grid.TOP)), wanted)
        body = islice(rows(separator, quoted, strict=True), at, None)
        return grid.table(str(path), next(body, list[str]()) or [""], body)

    try:
        separator = max(SEPARATORS, key=fit)
        try:
            found = table(separator, quoted=True)
        except csv.Error:
            if separator != "\t":
                raise
            found = table(separator, quoted=False)  # in plain TSV, a quote is only a character
    except (LookupError, UnicodeError) as error:
        raise CrmaError(
            f"{path} is not text in the encoding {encoding.removesuffix('-sig')}. Save it as CSV "
            "UTF-8, or name its encoding: --encoding cp1252 is usual in Western languages."
        ) from error
    except csv.Error as error:
        raise CrmaError(
            f"{path} has a quote that is not closed, or not doubled, in a cell ({error}). "
            "Mend the cell, or save the table again from a spreadsheet."
        ) from error
    # Semicolons and tabs are used with either decimal mark.
    return replace(found, spelling=Spelling("point" if separator == "," else None))


def _is_unicode(raw: bytes) -> bool:
    """Whether a file needs no --encoding, which may have been given for the sake of another."""
    try:
        raw.decode(json.detect_encoding(raw))
    except UnicodeError:
        return False
    return True
