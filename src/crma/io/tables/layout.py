"""Applying a user's options to a table: its labels, ids, domains and stand-ins for empty."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from crma.config import limits
from crma.config.options import pairs
from crma.config.settings import ReadOptions
from crma.data.raw import WHOLE, RawDomain, Spelling, column_key
from crma.errors import CrmaError, count, some, suggestion
from crma.io.tables import arrays, cells, dates, formats, memory, values
from crma.tasks.classes import class_key

NO_LABEL = ("", "?")


def read(data: Any, origin: str, layout: ReadOptions, features: Collection[str] = ()) -> RawDomain:
    """A table from a path or from memory. Its header is the row that names the known columns."""
    (table,) = blocks(data, origin, layout, features, WHOLE)
    return table


def blocks(
    data: Any,
    origin: str,
    layout: ReadOptions,
    features: Collection[str],
    size: int,
    dated: bool = True,
) -> Iterator[RawDomain]:
    """The same, with a file in blocks of `size` rows. Unless `dated`, no date will be read."""
    roles = (layout.label or "label", layout.domain, layout.id, layout.group)
    wanted = {column_key(name) for name in (*roles, *features) if name}

    def tables() -> Iterator[RawDomain]:
        if isinstance(data, Path):
            return formats.blocks(data, wanted, layout, size)
        return iter([memory.read(data, origin)])

    spelling = Spelling(layout.decimal, layout.dates)
    for at, table in enumerate(tables()):
        # What settles the first block's numbers or dates may come much later in the file.
        ahead = islice(tables(), 1, None) if table.partial else ()
        for each in chain([table], ahead) if at == 0 else ():
            spelling = _spelling(each, spelling)
            if spelling.decimal and (spelling.dates or not dated):
                break
        table = replace(table, spelling=spelling)
        for name, value in pairs(layout.missing):
            if isinstance(table.columns.get(key := column_key(name)), pl.Series):
                table.columns[key] = _emptied(table.columns[key], value)
        yield table


def _spelling(table: RawDomain, known: Spelling) -> Spelling:
    strings = [
        c for c in table.columns.values() if isinstance(c, pl.Series) and c.dtype == pl.String
    ]
    written = pl.concat(strings or [pl.Series(dtype=pl.String)])
    return Spelling(
        known.decimal or cells.decimal_mark(written) or table.spelling.decimal,
        known.dates or dates.order(written),
    )


def _emptied(column: pl.Series, value: str) -> pl.Series:
    keys, key = cells.categories(column), cells.categories(pl.Series([value]))
    same = keys.cast(pl.Float64, strict=False) == key.cast(pl.Float64, strict=False)
    return column.set(same.fill_null(False) | (keys == key), None)


def must_have(tables: Collection[RawDomain], name: str, option: str) -> None:
    """It is an error unless one of `tables` has the column that an option names."""
    if not any(column_key(name) in table.columns for table in tables):
        names = list(dict.fromkeys(n for table in tables for n in table.names.values()))
        origin = some([table.origin for table in tables], 3)
        if not any(table.in_memory for table in tables):
            values.must_have_header(origin, names)
        hint = suggestion(name, names) or f" Name one of its columns with {option}."
        has = f"it has {some(names, 15)}" if names else "its columns have no names"
        raise CrmaError(f"{origin} has no column {name}: {has}.{hint}")


def must_have_named(sources: Collection[RawDomain], layout: ReadOptions) -> None:
    if layout.group and not any(source.names for source in sources):
        raise CrmaError("--group names a column. List the samples in a table that has one.")
    if layout.group:
        must_have(sources, layout.group, "--group")
    for name, _ in pairs(layout.missing):
        must_have(sources, name, "--missing")


def _cells(table: RawDomain, name: str, option: str) -> pl.Series:
    must_have([table], name, option)
    column = table.columns[column_key(name)]
    if not isinstance(column, pl.Series):
        raise CrmaError(
            f"{option} needs one value for each row, and {name} in {table.origin} has more."
        )
    return column


def texts(table: RawDomain, name: str, option: str) -> list[str]:
    """The cells of the column that an option names."""
    return [*values.texts(_cells(table, name, option))]


def label_column(table: RawDomain, layout: ReadOptions) -> str:
    """The column that was named; else `label`, or beside a bare array, `y`."""
    usual = arrays.ARRAY_LABELS if arrays.ARRAY in table.columns else ()
    bare = isinstance(table.columns.get(arrays.ARRAY), np.ndarray)
    return layout.label or next((key for key in usual if bare and key in table.columns), "label")


def labelled(table: RawDomain, layout: ReadOptions) -> RawDomain:
    """The rows that have a label, with it."""
    if table.labels is None:
        if not table.names:
            raise CrmaError(
                f"{table} has no labels. Give it as (X, y), with one label for each row."
            )
        name = label_column(table, layout)
        column = _cells(table, name, "--label")
        kind = memory.label_type(column) if table.in_memory else "str"
        table = replace(table, labels=[*values.texts(column)], label_type=kind)
    labels = [label.strip() for label in table.labels or ()]
    table = replace(unlabelled(table, layout), labels=labels)
    empty = {*NO_LABEL, *_marks_among_numbers(set(labels) - {*NO_LABEL})}
    known = np.flatnonzero([label not in empty for label in labels])
    if not len(known):
        raise CrmaError(f"No row of {table} has a label. Check --label.")
    if len(known) == len(table):
        return table
    note = f"{table}: left out {count(len(table) - len(known), 'row')} with no label."
    return replace(table.take(known), notes=[*table.notes, note])


def _marks_among_numbers(labels: set[str]) -> set[str]:
    """NA may be a class among words, such as North America. Among numbers it is an empty cell."""
    marks = {label for label in labels if label.lower() in cells.EMPTY}
    others = labels - marks
    numbers = len(others) > 1 and all(re.fullmatch(r"-?(0|[1-9]\d*)([.,]\d+)?", x) for x in others)
    return marks if numbers else set()


def unlabelled(table: RawDomain, layout: ReadOptions) -> RawDomain:
    """The table with only the columns that may be features."""
    roles = (label_column(table, layout), layout.domain, layout.id, layout.group)
    if layout.group and column_key(layout.group) in table.columns:
        table = replace(table, groups=texts(table, layout.group, "--group"))
    gone = {column_key(name) for name in roles if name}
    columns = {key: column for key, column in table.columns.items() if key not in gone}
    return replace(table, columns=columns, labels=None)


def identified(table: RawDomain, layout: ReadOptions) -> RawDomain:
    """The table with the user's own key as its ids, if they have named one."""
    if not layout.id:
        return table
    return replace(table, ids=texts(table, layout.id, "--id"))


def domains(table: RawDomain, name: str) -> dict[str, RawDomain]:
    """The table's rows by their value in the column `name`, in any letter case."""
    written = texts(table, name, "--domain")
    spelt: dict[str, str] = {}
    spelling = {
        text: spelt.setdefault(class_key(text), text.strip()) for text in dict.fromkeys(written)
    }
    rows = defaultdict(list)
    for row, text in enumerate(written):
        rows[spelling[text]].append(row)
    if nowhere := [row for mark in NO_LABEL for row in rows.pop(mark, ())]:
        amount = "the rows" if table.partial else count(len(nowhere), "row")
        table.notes.append(f"{table.origin}: left out {amount} with no {name}.")
    limits.at_most(
        limits.DOMAINS,
        len(rows),
        f"The column {name} splits {table.origin} into {{}} domains",
        "Give --domain a column that says which place a row is from.",
    )
    return {
        value: replace(table.take(np.array(own)), part=f"{table.name(column_key(name))} {value}")
        for value, own in sorted(rows.items())
    }


def values_of(table: RawDomain, name: str) -> set[str]:
    return set(texts(table, name, "--domain"))


def match(parts: Collection[str], value: str) -> str | None:
    """The domain that `value` means, if any."""
    return next((name for name in parts if class_key(name) == class_key(value)), None)


def choose(parts: Collection[str], value: str, where: str) -> str:
    if (name := match(parts, value)) is not None:
        return name
    if not parts:
        raise CrmaError(f"The --domain column of {where} is empty. Fill it in, or name another.")
    raise CrmaError(
        f"{where} has no domain {value}: it has {some(list(parts), 12)}.{suggestion(value, parts)}"
    )
