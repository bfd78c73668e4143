"""Finding the table in a grid of cells: below titles, and among blank rows, rules and totals."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, zip_longest

import polars as pl

from crma.config import limits
from crma.data.raw import RawDomain, Spelling, column_key
from crma.errors import CrmaError
from crma.io.tables import cells, values

Row = Sequence[str]

TOP = 100  # rows that the header is looked for in
CELLS_AT_ONCE = 1_000_000
_RULE = re.compile(r"\s*+(?:[-=_*`]{3,}+\s*+)*+")
_FIGURE = re.compile(r"\W*\d")
_TOTAL = re.compile(r"((grand|sub) ?)?totals?:?|sum:?", re.IGNORECASE)
_UNIT = re.compile(
    r"[(\[].*[)\]]|\S*[%°µμ²³$€£¥]\S*|\w{1,5}(/\w{1,5})+|[kmcdnu]?(g|m|l|s|mol|hz|pa|w|wh|v)"
    r"|mm ?hg|bpm|ppm|ppb|db|lbs?|oz|ft|in|eur|usd|gbp|deg ?[cf]?|celsius|fahrenheit|kelvin|[knj]"
    r"|(sec|second|min|minute|h|hr|hour|day|week|month|yr|year|point|unit|count)s?",
    re.IGNORECASE,
)
SUM_TOLERANCE = 0.01  # A total is often rounded, or is the sum of figures that are shown rounded.


def header(top: Sequence[Row], wanted: Collection[str]) -> tuple[int, int]:
    """The header's place among a grid's first rows, and how many `wanted` keys it names.

    It is the first row that names the most of them, unless that is much narrower than a later one.
    """
    named = [len({column_key(cell) for cell in row if len(cell) < 500} & {*wanted}) for row in top]
    best = [at for at, hits in enumerate(named) if hits == max(named)]
    widths = {at: sum(bool(cell.strip()) for cell in top[at]) for at in best}
    widest = max(widths.values(), default=0)
    least = max(widest * 0.75, min(widest, 2)) if widest != 3 else 2  # one may be an unnamed index
    at = next((at for at in best if widths[at] >= least), 0)
    return at, max(named, default=0)


def tables(origin: str, names: Row, rows: Iterable[Row], size: int) -> Iterator[RawDomain]:
    """The `rows` below the header `names`, as columns of text, in blocks of at least `size`."""
    limits.columns(origin, sum(map(bool, names)))
    data, first = _data_rows(origin, names, rows), True
    held = pl.DataFrame(schema={str(at): pl.String for at in range(len(names))})
    last: Row = ()
    earlier: set[tuple[int, str]] = set()  # words like Total in other blocks, with their columns

    def table(frame: pl.DataFrame, is_last: bool) -> RawDomain:
        frame, notes = frame.rechunk().select(pl.all().str.strip_chars().replace("", None)), []
        like_totals = pl.all().str.contains(f"(?i)^({_TOTAL.pattern})$")
        for column in () if is_last else frame.select(pl.all().filter(like_totals).implode()):
            earlier.update((int(column.name), word) for word in column[0])
        if is_last and _is_total(last, frame, earlier, whole=first):
            frame = frame.head(-1)
            notes.append(f"{origin}: the last row is a total, so it is left out.")
        if first and _starts_with_units(frame):
            frame = frame.tail(-1)
            notes.append(f"{origin}: the row below the header gives units, so it is left out.")
        return replace(values.table(origin, zip(names, frame, strict=True)), notes=notes)

    while block := list(islice(data, min(CELLS_AT_ONCE // len(names) + 1, size))):
        last, columns = block[-1], zip_longest(*block, names)
        cells_of = {at: column[:-1] for at, column in zip(held.columns, columns, strict=False)}
        held.vstack(pl.DataFrame(cells_of, held.schema), in_place=True)
        if held.height >= 2 * size:
            yield table(held.head(size), is_last=False)
            held, first = held.tail(-size), False
    yield table(held, is_last=True)


def _data_rows(origin: str, names: Row, rows: Iterable[Row]) -> Iterator[Row]:
    number = 0
    for row in rows:
        if row == names or all(map(_RULE.fullmatch, row)):  # the header again, a rule or a blank
            continue
        number += 1
        if len(row) > len(names) and "".join(row[len(names) :]).strip():
            raise CrmaError(
                f"{origin}, row {number}, has {len(row)} cells, and the header has {len(names)}. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
        yield row


def _is_total(
    last: Row, frame: pl.DataFrame, earlier: Collection[tuple[int, str]], whole: bool
) -> bool:
    """Whether the last row is a total. `frame` ends with it, and may be the `whole` table.

    It must be the only row that starts with a word like Total. That may be a brand's name, so
    it must also hold a sum, or only figures, with gaps that every other row fills.
    """
    at, word = next(((at, c.strip()) for at, c in enumerate(last) if c.strip()), (0, ""))
    if not _TOTAL.fullmatch(word) or frame.width < 2 or (at, word) in earlier:
        return False
    if (frame.to_series(at) == word).sum() > 1:
        return False
    gaps = sum(column[-1] is None and column.null_count() == 1 for column in frame)
    words = [cell for cell in last[at + 1 :] if cell.strip() and not _FIGURE.match(cell)]
    return (gaps >= min(2, frame.width - 1) and not words) or any(
        _ends_in_sum(c, whole) for c in frame
    )


def _ends_in_sum(column: pl.Series, whole: bool) -> bool:
    """Whether the last cell is the sum of the others, or if there were more, at least that."""
    spelling = Spelling(cells.decimal_mark(column) or "point")
    numbers, _ = cells.read_numbers(RawDomain("", [], {"": column}, spelling=spelling), "")
    total, parts = numbers[-1], numbers[:-1]
    if total is None or (parts != 0).sum() < 2 or not parts.sum():
        return False
    excess = total / parts.sum() - 1
    return bool(excess > -SUM_TOLERANCE and (excess < SUM_TOLERANCE or not whole))


def _starts_with_units(frame: pl.DataFrame) -> bool:
    """Whether the first row has only words that stand over numbers, and a unit among them."""
    if frame.height < 3:
        return False
    first, *below = frame.head(4).rows()
    filled = [at for at, cell in enumerate(first) if cell and cell.lower() not in cells.EMPTY]
    return any(_UNIT.fullmatch(first[at]) for at in filled) and all(
        not _FIGURE.match(first[at])
        and any(row[at] for row in below)
        and all(_FIGURE.match(row[at] or "0") for row in below)
        for at in filled
    )
