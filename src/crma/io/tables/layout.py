"""Applying the read options to a table: its labels, ids, domains and missing-value codes."""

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
from crma.config.options import split_entries
from crma.config.settings import ReadOptions
from crma.data.raw import ALL_ROWS, CellFormat, RawDomain, column_key
from crma.errors import CrmaError, list_of, plural, suggestion
from crma.io.tables import arrays, cells, dates, formats, memory, one_hot, values, windows
from crma.tasks.classes import class_key

NO_LABEL = ("", "?")
LEAST_SAMPLES = 5  # as the columns of a matrix


def read(data: Any, origin: str, options: ReadOptions, features: Collection[str] = ()) -> RawDomain:
    """Read a table from a path or from memory. Its header is the row that names known columns."""
    (table,) = blocks(data, origin, options, features, size=ALL_ROWS)
    return table


def blocks(
    data: Any,
    origin: str,
    options: ReadOptions,
    features: Collection[str],
    *,
    size: int,
    has_dates: bool = True,
) -> Iterator[RawDomain]:
    """Yield a table in blocks of `size` rows. Data in memory and windows are always one block."""
    if not options.window:
        yield from _blocks(data, origin, options, features, size, has_dates)
        return
    tables = _blocks(data, origin, options, features, windows.BLOCK_ROWS, has_dates=False)
    first = next(tables)
    label = column_key(label_column(first, options))
    if windows.applies(first, label):
        yield windows.cut(chain([first], tables), options, label)
    else:
        yield from _blocks(data, origin, options, features, size, has_dates)


def _blocks(
    data: Any,
    origin: str,
    options: ReadOptions,
    features: Collection[str],
    size: int,
    has_dates: bool,
) -> Iterator[RawDomain]:
    roles = (options.label or "label", options.domain, options.id, options.group)
    listed = options.label.split(",") if options.label else []
    wanted = {column_key(name) for name in (*roles, *listed, *features) if name}

    def tables() -> Iterator[RawDomain]:
        if isinstance(data, Path):
            return formats.blocks(data, wanted, options, size)
        return iter([memory.read(data, origin)])

    spelling = CellFormat(options.decimal, options.dates)
    for index, table in enumerate(tables()):
        # The cell that shows how numbers or dates are written may come much later in the file.
        later = islice(tables(), 1, None) if table.partial else ()
        for block in chain([table], later) if index == 0 else ():
            spelling = _infer_spelling(block, spelling)
            if spelling.decimal and (spelling.dates or not has_dates):
                break
        table = replace(table, cell_format=spelling)
        for name, value in split_entries(options.missing):
            if isinstance(table.columns.get(key := column_key(name)), pl.Series):
                table.columns[key] = _with_nulls_for(table.columns[key], value)
        yield one_hot.joined(table, options.label)


def _infer_spelling(table: RawDomain, known: CellFormat) -> CellFormat:
    series = (column for column in table.columns.values() if isinstance(column, pl.Series))
    text = pl.concat([s for s in series if s.dtype == pl.String] or [pl.Series(dtype=pl.String)])
    return CellFormat(
        known.decimal or cells.decimal_mark(text) or table.cell_format.decimal,
        known.dates or dates.infer_order(text),
    )


def _with_nulls_for(column: pl.Series, value: str) -> pl.Series:
    keys, key = cells.categories(column), cells.categories(pl.Series([value]))
    same = keys.cast(pl.Float64, strict=False) == key.cast(pl.Float64, strict=False)
    return column.set(same.fill_null(False) | (keys == key), None)


def must_have(tables: Collection[RawDomain], name: str, option: str) -> None:
    """Raise an error unless one of the `tables` has the column that an option names."""
    if not any(column_key(name) in table.columns for table in tables):
        names = list(dict.fromkeys(n for table in tables for n in table.names.values()))
        origin = list_of([table.origin for table in tables], 3)
        if not any(table.in_memory for table in tables):
            values.must_have_header(origin, names)
        hint = suggestion(name, names) or f" Name one of its columns with {option}."
        if option == "--label" and all(map(_looks_transposed, tables)):
            hint += " If each of its columns is a sample, transpose it, and add a column of labels."
        has = f"it has {list_of(names, 15)}" if names else "its columns have no names"
        raise CrmaError(f"{origin} has no column {name}: {has}.{hint}")


def _looks_transposed(table: RawDomain) -> bool:
    """Return whether the first column names each row, and all the others are numbers."""
    first, *others = table.columns.values()
    if len(others) < LEAST_SAMPLES or not all(isinstance(c, pl.Series) for c in (first, *others)):
        return False
    is_numeric = [
        cells.likely_numbers(c.head(5).cast(pl.String)).count() > 0 for c in (first, *others)
    ]
    return first.is_unique().all() and not is_numeric[0] and all(is_numeric[1:])


def must_have_named(sources: Collection[RawDomain], options: ReadOptions) -> None:
    if options.group and not any(source.names for source in sources):
        raise CrmaError("--group names a column. List the samples in a table that has one.")
    if options.group:
        must_have(sources, options.group, "--group")
    for name, _ in split_entries(options.missing):
        if not any(column_key(name) in map(column_key, source.channels) for source in sources):
            must_have(sources, name, "--missing")


def _scalar_column(table: RawDomain, name: str, option: str) -> pl.Series:
    must_have([table], name, option)
    column = table.columns[column_key(name)]
    if not isinstance(column, pl.Series):
        raise CrmaError(
            f"{option} needs one value for each row, and {name} in {table.origin} has more."
        )
    return column


def texts(table: RawDomain, name: str, option: str) -> list[str]:
    """Return the cells of the column that an option names."""
    return [*values.texts(_scalar_column(table, name, option))]


def label_column(table: RawDomain, options: ReadOptions) -> str:
    """Return the name of the label column. Only beside a bare array may it default to `y`."""
    is_array = isinstance(table.columns.get(arrays.ARRAY), np.ndarray)
    return arrays.label_name(table.columns if is_array else (), options)


def with_labels(table: RawDomain, options: ReadOptions) -> RawDomain:
    """Return the rows that have a label, with the label column moved to `labels`."""
    if table.labels is None:
        if not table.names:
            raise CrmaError(
                f"{table} has no labels. Give it as (X, y), with one label for each row."
            )
        name = label_column(table, options)
        encoded = table.columns.get(column_key(name))
        column = (
            one_hot.decoded(encoded)
            if one_hot.is_one_hot(encoded)
            else _scalar_column(table, name, "--label")
        )
        label_type = memory.label_type(column) if table.in_memory else "str"
        table = replace(table, labels=[*values.texts(column)], label_type=label_type)
        table = replace(table, has_numeric_labels=column.dtype.is_numeric())
    labels = [label.strip() for label in table.labels or ()]
    table = replace(features_only(table, options), labels=labels)
    empty = {*NO_LABEL, *_missing_marks(set(labels) - {*NO_LABEL})}
    rows = np.flatnonzero([label not in empty for label in labels])
    if not len(rows):
        raise CrmaError(f"No row of {table} has a label. Check --label.")
    if len(rows) == len(table):
        return table
    mixed = ", or with several" * bool(table.channels)
    note = f"{table}: left out {plural(len(table) - len(rows), table.noun)} with no label{mixed}."
    return replace(table.take(rows), notes=[*table.notes, note])


def _missing_marks(labels: set[str]) -> set[str]:
    """Return the labels that mark a gap. NA is one among numbers, but a class among words."""
    marks = {label for label in labels if label.lower() in cells.EMPTY}
    others = labels - marks
    numeric = len(others) > 1 and all(re.fullmatch(r"-?(0|[1-9]\d*)([.,]\d+)?", x) for x in others)
    return marks if numeric else set()


def features_only(table: RawDomain, options: ReadOptions) -> RawDomain:
    """Return the table with only the columns that may be features."""
    roles = (label_column(table, options), options.domain, options.id, options.group)
    if options.group and column_key(options.group) in table.columns:
        table = replace(table, groups=texts(table, options.group, "--group"))
    reserved = {column_key(name) for name in roles if name}
    columns = {key: column for key, column in table.columns.items() if key not in reserved}
    return replace(table, columns=columns, labels=None, outcomes=None)


def with_ids(table: RawDomain, options: ReadOptions) -> RawDomain:
    """Return the table with its --id column as its ids, if the user has named one."""
    if not options.id:
        return table
    return replace(table, ids=texts(table, options.id, "--id"))


def split_by_domain(table: RawDomain, name: str) -> dict[str, RawDomain]:
    """Split the table by the values of the column `name`, ignoring letter case."""
    spellings: dict[str, str] = {}  # The first spelling of a domain is its name.
    column, rows = texts(table, name, "--domain"), defaultdict(list)
    name_of = {c: spellings.setdefault(class_key(c), c.strip()) for c in dict.fromkeys(column)}
    for row, cell in enumerate(column):
        rows[name_of[cell]].append(row)
    if unassigned := [row for mark in NO_LABEL for row in rows.pop(mark, ())]:
        amount = "the rows" if table.partial else plural(len(unassigned), "row")
        table.notes.append(f"{table.origin}: left out {amount} with no {name}.")
    limits.at_most(
        limits.DOMAINS,
        len(rows),
        f"The column {name} splits {table.origin} into {{}} domains",
        "Give --domain a column that says which place a row is from.",
    )
    title = table.name(column_key(name))
    return {
        value: replace(table.take(np.array(rows[value])), subset_name=f"{title} {value}")
        for value in sorted(rows)
    }


def match_domain(names: Collection[str], value: str) -> str | None:
    """Return the name of the domain that `value` means, if there is one."""
    return next((name for name in names if class_key(name) == class_key(value)), None)


def require_domain(names: Collection[str], value: str, where: str) -> str:
    if (name := match_domain(names, value)) is not None:
        return name
    if not names:
        raise CrmaError(f"The --domain column of {where} is empty. Fill it in, or name another.")
    raise CrmaError(
        f"{where} has no domain {value}: it has {list_of(list(names), 12)}."
        f"{suggestion(value, names)}"
    )
