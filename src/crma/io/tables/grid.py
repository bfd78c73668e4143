"""Finding the table in a grid of cells, below titles and among blank rows, rules and totals."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, zip_longest

import polars as pl

from crma.config import limits
from crma.data.raw import CellFormat, RawDomain, column_key
from crma.errors import CrmaError
from crma.io.tables import cells, values

Row = Sequence[str]

HEADER_SEARCH_ROWS = 100
LONGEST_NAME = 500  # characters. A longer cell is prose, and not worth normalising as a name.
LEAST_HEADER_WIDTH = 0.75  # as a share of the widest candidate row. A narrower row is a title.
BUFFER_CELLS = 1_000_000  # This bounds the Python strings that are held before polars takes them.
BUFFER_ROWS = 5000  # More would fall out of the processor's cache.
_RULE = re.compile(r"\s*+(?:[-=_*`]{3,}+\s*+)*+")
_NUMERIC = re.compile(r"\W*\d")
_TOTAL = re.compile(r"((grand|sub) ?)?totals?:?|sum:?", re.IGNORECASE)
_UNIT = re.compile(
    r"[(\[].*[)\]]|\S*[%°µμ²³$€£¥]\S*|\w{1,5}(/\w{1,5})+|[kmcdnu]?(g|m|l|s|mol|hz|pa|w|wh|v)"
    r"|mm ?hg|bpm|ppm|ppb|db|lbs?|oz|ft|in|eur|usd|gbp|deg ?[cf]?|celsius|fahrenheit|kelvin|[knj]"
    r"|(sec|second|min|minute|h|hr|hour|day|week|month|yr|year|point|unit|count)s?",
    re.IGNORECASE,
)
SUM_TOLERANCE = 0.01  # A total is often rounded, or is the sum of figures that are shown rounded.


def find_header(top: Sequence[Row], wanted: Collection[str]) -> tuple[int, int]:
    """Return the index of the header among the `top` rows, and how many `wanted` keys it names.

    It is the first row that names the most of them, unless that is much narrower than a later one.
    """
    keys = ({column_key(cell) for cell in row if len(cell) < LONGEST_NAME} for row in top)
    n_named = [len(row_keys.intersection(wanted)) for row_keys in keys]
    candidates = [i for i, n in enumerate(n_named) if n == max(n_named)]
    widths = {i: sum(bool(cell.strip()) for cell in top[i]) for i in candidates}
    widest = max(widths.values(), default=0)
    # Of three columns, one may be an index with no name.
    least = 2 if widest == 3 else max(widest * LEAST_HEADER_WIDTH, min(widest, 2))
    return next((i for i in candidates if widths[i] >= least), 0), max(n_named, default=0)


def read_blocks(origin: str, names: Row, rows: Iterable[Row], size: int) -> Iterator[RawDomain]:
    """Yield the `rows` below the header `names` as text columns, in blocks of at least `size`."""
    limits.columns(origin, sum(map(bool, names)))
    data, is_first = _data_rows(origin, names, rows), True
    buffer = pl.DataFrame(schema={str(i): pl.String for i in range(len(names))})
    last_row: Row = ()
    total_words: set[tuple[int, str]] = set()  # (column, a word like Total) in earlier blocks

    def to_table(frame: pl.DataFrame, *, is_last: bool) -> RawDomain:
        frame, notes = frame.rechunk().select(pl.all().str.strip_chars().replace("", None)), []
        like_totals = pl.all().str.contains(f"(?i)^({_TOTAL.pattern})$")
        for column in () if is_last else frame.select(pl.all().filter(like_totals).implode()):
            total_words.update((int(column.name), word) for word in column[0])
        if is_last and _is_total(last_row, frame, total_words, is_whole=is_first):
            frame = frame.head(-1)
            notes.append(f"{origin}: the last row is a total, so it is left out.")
        if is_first and _starts_with_units(frame):
            frame = frame.tail(-1)
            notes.append(f"{origin}: the row below the header gives units, so it is left out.")
        return replace(values.make_table(origin, zip(names, frame, strict=True)), notes=notes)

    while block := list(islice(data, min(BUFFER_CELLS // len(names) + 1, BUFFER_ROWS, size))):
        last_row, columns = block[-1], zip_longest(*block, names)
        by_name = {i: column[:-1] for i, column in zip(buffer.columns, columns, strict=False)}
        buffer.vstack(pl.DataFrame(by_name, buffer.schema), in_place=True)
        if buffer.height >= 2 * size:
            yield to_table(buffer.head(size), is_last=False)
            buffer, is_first = buffer.tail(-size), False
    yield to_table(buffer, is_last=True)


def _data_rows(origin: str, names: Row, rows: Iterable[Row]) -> Iterator[Row]:
    number, width = 0, len(names)
    for row in rows:
        is_plain = row and row[-1][-1:].isalnum()  # This is far quicker than looking for a rule.
        if row == names or (not is_plain and all(map(_RULE.fullmatch, row))):
            continue  # the header again, a rule or a blank
        number += 1
        if len(row) > width and "".join(row[width:]).strip():
            raise CrmaError(
                f"{origin}, row {number}, has {len(row)} cells, and the header has {len(names)}. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
        yield row


def _is_total(
    last_row: Row, frame: pl.DataFrame, total_words: Collection[tuple[int, str]], *, is_whole: bool
) -> bool:
    """Return whether the last row is a total. `frame` ends with it, and may be the whole table.

    It must be the only row that starts with a word like Total. Since that may be a brand's name,
    the row must also hold a sum, or else only numbers, with gaps where no other row has any.
    """
    i, word = next(((i, c.strip()) for i, c in enumerate(last_row) if c.strip()), (0, ""))
    if not _TOTAL.fullmatch(word) or frame.width < 2 or (i, word) in total_words:
        return False
    if (frame.to_series(i) == word).sum() > 1:
        return False
    n_gaps = sum(column[-1] is None and column.null_count() == 1 for column in frame)
    has_words = any(cell.strip() and not _NUMERIC.match(cell) for cell in last_row[i + 1 :])
    is_sparse = n_gaps >= min(2, frame.width - 1) and not has_words
    return is_sparse or any(_ends_in_sum(column, is_whole=is_whole) for column in frame)


def _ends_in_sum(column: pl.Series, *, is_whole: bool) -> bool:
    """Return whether the last cell is the sum of the others. In a partial column it may be more."""
    spelling = CellFormat(cells.decimal_mark(column) or "point")
    numbers, _ = cells.read_numbers(RawDomain("", [], {"": column}, cell_format=spelling), "")
    total, parts = numbers[-1], numbers[:-1]
    if total is None or (parts != 0).sum() < 2 or not parts.sum():
        return False
    excess = total / parts.sum() - 1
    return bool(excess > -SUM_TOLERANCE and (excess < SUM_TOLERANCE or not is_whole))


def _starts_with_units(frame: pl.DataFrame) -> bool:
    """Return whether the first row has only words, all above numbers, and one of them is a unit."""
    if frame.height < 3:
        return False
    first, *below = frame.head(4).rows()
    filled = [i for i, cell in enumerate(first) if cell and cell.lower() not in cells.EMPTY]
    return any(_UNIT.fullmatch(first[i]) for i in filled) and all(
        not _NUMERIC.match(first[i])
        and any(row[i] for row in below)
        and all(_NUMERIC.match(row[i] or "0") for row in below)
        for i in filled
    )
