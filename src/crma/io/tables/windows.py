"""Cutting a table of long recordings, with a row for each moment, into windows of equal length.

The cuts never depend on the labels, so a target is cut alike with and without them.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crma.config.options import split_entries
from crma.config.settings import ReadOptions
from crma.data.domain import Indices
from crma.data.raw import RawDomain, column_key
from crma.errors import CrmaError, plural
from crma.io.tables import cells, clocks, values

SIGNAL = "signal"  # the name of the windows' column
BLOCK_ROWS = 100_000  # Only so many rows are held as text at once.
_OF_A_RECORDING = re.compile(
    r"(^|[^a-z])(subj(ect)?|user|person|participant|patient|record(ing)?|session|trial|run|file"
    r"|exp(eriment)?|series|sequence|device|machine|unit|rep|pid)"
    r"( ?(no|nr|number|id))?$|(^|[ .\-])id$"
)
NEARLY_ALL, OF_ONE_LABEL = 0.9, 0.8  # shares of a column's cells, and of a window's rows
MANY_VALUES = 20  # A label that has more, with fractions, is a measurement.
MOST_DOMAIN_CHANGES = 10_000  # With more, the rows are hardly sorted by domain.
STRETCHES = 10  # A lone recording is cross-validated in so many parts.


def applies(table: RawDomain, label: str) -> bool:
    """Return False for windows that are cut already, and for a file of labels."""
    if any(not isinstance(c, pl.Series) and np.ndim(c[0]) != 1 for c in table.columns.values()):
        return False
    is_of_labels = "crma review" in table.columns or table.columns.keys() <= {"id", "label", label}
    return not (is_of_labels or any(isinstance(c, list) for c in table.columns.values()))


def cut(blocks: Iterable[RawDomain], options: ReadOptions, label: str) -> RawDomain:
    """Return a row for each window, with the other columns as they are at its start."""
    size = options.window or 0
    blocks = (_spread_out(block, label) for block in blocks)
    first = next(blocks)
    channels, is_numeric_clock = _channels_and_clocks(first, options, label)
    numbers, parts, notes = list[Any](), defaultdict[str, list[Any]](list), list[str]()
    for block in chain([first], blocks):
        notes += block.notes
        numbers.append(np.stack([cells.numbers(block, key) for key in channels], dtype=np.float32))
        for key, column in block.columns.items():
            if key in is_numeric_clock:
                parts[key].append(
                    pl.Series(clocks.times(block, key, is_numeric=is_numeric_clock[key]))
                )
            elif key not in channels:
                parts[key].append(
                    column.cast(pl.Categorical) if column.dtype == pl.String else column
                )
    others = {key: pl.concat(parts.pop(key)) for key in [*parts]}
    signal = np.concatenate(numbers, axis=1)
    numbers.clear()

    cuts = _cuts(first, others, [*is_numeric_clock], options, label)
    starts, recordings = _starts(cuts, signal.shape[1], size, first)
    if n_left := signal.shape[1] - size * len(starts):
        notes.append(f"{first.origin}: left out {plural(n_left, 'row')} that fill no whole window.")

    windows = np.lib.stride_tricks.sliding_window_view(signal, size, axis=1).swapaxes(0, 1)[starts]
    ids = [f"rows {start + 1}-{start + size}" for start in starts.tolist()]
    columns = {key: _plain(column[starts]) for key, column in others.items()}
    if label in others:
        columns[label] = _labels(first, others[label], starts, size, getattr(options, "task", None))
    if (key := column_key(options.id or "")) in columns:
        columns[key] = pl.Series(values.texts(columns[key])) + ", " + pl.Series(ids)
    domains = columns.get(column_key(options.domain or ""), pl.zeros(len(ids), eager=True))
    clock = next((others[key].to_numpy() for key in is_numeric_clock), None)
    return replace(
        first,
        ids=ids,
        columns=columns | {SIGNAL: windows},
        names={key: first.name(key) for key in columns} | {SIGNAL: SIGNAL},
        noun="window",
        row_numbers=starts + 1,
        notes=notes,
        groups=_groups(windows, recordings, domains),
        channels=tuple(map(first.name, channels)),
        window_spans=None if clock is None else clock[starts + size - 1] - clock[starts],
        partial=False,
    )


def _spread_out(table: RawDomain, label: str) -> RawDomain:
    """Return the table with a column for each of an array's, and for any labels beside them."""
    columns = {k: c for k, c in table.columns.items() if isinstance(c, pl.Series)}
    for key in table.columns.keys() - columns.keys():
        columns |= {f"{key} {i}": pl.Series(c) for i, c in enumerate(table.columns[key].T, 1)}
    if table.labels is not None:
        labels = pl.Series(table.labels).replace("", None)
        dtype = {"int": pl.Int64, "float": pl.Float64}.get(table.label_type, pl.String)
        columns[label] = labels.cast(dtype)
    return replace(table, columns=columns, labels=None)


def _named(options: ReadOptions) -> dict[str, str]:
    """Return what the options say of each column that they name."""
    named = {
        column_key(n): "number" if k in ("number", "signal") else "apart"
        for n, k in split_entries(options.columns)
    }
    named |= dict.fromkeys(map(column_key, options.ignore), "ignored")
    named |= {column_key(options.id): "id"} if options.id else {}
    return named | {column_key(name): "apart" for name in (options.domain, options.group) if name}


def _channels_and_clocks(
    table: RawDomain, options: ReadOptions, label: str
) -> tuple[list[str], dict[str, bool]]:
    """Return the keys of the channels, and whether each clock is written as a number."""
    named, channels, found = _named(options) | {label: "label"}, [], {}
    for key, column in table.columns.items():
        if key in named:
            channels += [key] * (named[key] == "number")
            continue
        numbers, invalid = cells.read_numbers(table, key)
        n_invalid = 0 if invalid is None or _holds_truths(column) else invalid.sum()
        is_numeric = (
            column.dtype != pl.Categorical and n_invalid <= (1 - NEARLY_ALL) * column.count()
        )
        if clocks.is_clock(table, key, is_numeric=is_numeric):
            found[key] = is_numeric
        elif is_numeric and not (
            _OF_A_RECORDING.search(clocks.words_of(table.name(key))) and (numbers % 1 == 0).all()
        ):
            channels.append(key)
    if not channels:
        raise CrmaError(
            f"{table.origin} has no column of measurements to cut into windows. Give --window a "
            "table with a row for each moment and a column for each channel."
        )
    return sorted(channels), found


def _holds_truths(column: pl.Series) -> bool:
    return bool(cells.normalise(column.drop_nulls().head(MANY_VALUES)).is_in([*cells.TRUTHS]).all())


def _cuts(
    table: RawDomain,
    others: dict[str, pl.Series],
    clock_keys: list[str],
    options: ReadOptions,
    label: str,
) -> dict[str, Indices]:
    """Return, for each column that parts recordings, the rows at which a new one starts."""
    named, cuts = _named(options), {}
    for key in others.keys() - {label, *clock_keys}:
        column, role = others[key], named.get(key)
        names_rows = column.n_unique() > len(column) / 2
        is_marker = column.null_count() > len(column) / 2
        if role == "apart" or not (role == "ignored" or names_rows or is_marker):
            cuts[key] = np.flatnonzero(column.ne_missing(column.shift())[1:].to_numpy()) + 1
    domains = cuts.get(column_key(options.domain or ""), np.empty(0, int))
    domains = domains[: 0 if len(domains) > MOST_DOMAIN_CHANGES else None]
    for key in clock_keys:  # Domains may differ in their rates.
        parts = zip([0, *domains], np.split(others[key].to_numpy(), domains), strict=True)
        gaps = (
            start + 1 + np.flatnonzero(clocks.gaps(table, key, part, options.window or 0))
            for start, part in parts
        )
        cuts[key] = np.concatenate([*gaps])
    return cuts


def _starts(
    cuts: dict[str, Indices], n_rows: int, size: int, table: RawDomain
) -> tuple[Indices, Indices]:
    """Return each window's first row, and the number of its recording."""
    edges = np.unique(np.concatenate([[0, n_rows], *cuts.values()]))
    counts = np.diff(edges) // size
    if not counts.any():
        name = table.name(max(cuts, key=lambda key: len(cuts[key]), default=""))
        other = (
            f" Most recordings end where {name} changes or jumps: sort the rows by recording and "
            f"then by time, or add --ignore '{name}'."
        )
        raise CrmaError(
            f"The longest unbroken recording in {table.origin} has "
            f"{plural(int(np.diff(edges).max()), 'row')}. Lower --window from {size:,}."
            + other
            * (len(edges) > 2)
        )
    recordings = np.repeat(np.arange(len(counts)), counts)
    places = np.arange(len(recordings)) - (counts.cumsum() - counts)[recordings]
    return edges[recordings] + size * places, recordings


def _plain(column: pl.Series) -> pl.Series:
    return column.cast(pl.String) if column.dtype == pl.Categorical else column


def _labels(
    table: RawDomain, column: pl.Series, starts: Indices, size: int, task: str | None
) -> pl.Series:
    """Return the label of most of each window, or none; or the mean of a measurement."""
    rows, spellings = starts[:, None] + np.arange(size), column.unique()
    keys = cells.categories(spellings).rank("dense")
    codes = column.replace_strict(spellings, keys).to_numpy()[rows]
    agrees = codes == np.partition(codes, size // 2, axis=1)[:, size // 2, None]
    is_mixed = agrees.mean(1) < OF_ONE_LABEL
    numbers, invalid = cells.read_numbers(replace(table, columns={"": _plain(spellings)}), "")
    is_measured = is_mixed.mean() > 0.5 or (numbers % 1 != 0).sum() > MANY_VALUES
    if invalid is not None or not (task == "regression" if task else is_measured):
        return _plain(column[starts + agrees.argmax(1)]).set(pl.Series(is_mixed), None)
    known = np.ma.masked_invalid(column.replace_strict(spellings, numbers).to_numpy()[rows])
    return pl.Series(known.mean(1).filled(np.nan), nan_to_null=True)


def _groups(windows: NDArray[np.float32], recordings: Indices, domains: pl.Series) -> list[str]:
    """Name each window's recording by its content, so that no two tables share a name."""
    place, recording = pl.int_range(pl.len()) * STRETCHES // pl.len(), pl.col("recording")
    stretch = (place * (recording.n_unique() == 1)).over("domain").alias("stretch")
    frame = pl.DataFrame({"recording": recordings, "domain": domains}).with_columns(stretch)
    firsts = frame.with_row_index().select(pl.col("index").first().over("recording", "stretch"))
    rows = firsts.to_series().to_list()
    names = {row: hashlib.sha256(windows[row].tobytes()).hexdigest()[:12] for row in {*rows}}
    return [names[row] for row in rows]
