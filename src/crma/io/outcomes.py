"""Telling whether the labels are classes or numbers, and reading the numbers."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crma.config.options import flag
from crma.config.registry import METRICS, REGRESSION_METHODS
from crma.config.settings import Settings
from crma.data.finding import LEAST_ROWS
from crma.data.raw import RawDomain
from crma.errors import CrmaError, list_of, plural
from crma.io.tables import cells
from crma.tasks import labels
from crma.tasks.regression import Regression

FOR_CLASSES = ("positive", "threshold", "sensitivity", "abstain")
CODE_GAP = 2  # A code for missing lies so many ranges beyond the other values.
LARGEST = 1e100  # The square of an error must fit in a float.


def for_task(
    sources: Mapping[str, RawDomain], settings: Settings, notes: list[str]
) -> dict[str, RawDomain]:
    """Return the sources, with their labels as `outcomes` too if the task is a regression."""
    of_metric = settings.metric and METRICS[settings.metric].task
    tables = [source for source in sources.values() if not source.is_folder]
    counts = Counter(chain(*(table.labels or () for table in tables)))
    numeric = Counter[float]()
    as_numbers = cells.likely_numbers(pl.Series([*counts], dtype=pl.String))
    for number, times in zip(as_numbers, counts.values(), strict=True):
        if number is not None and math.isfinite(number):
            numeric[number] += times
    task, fix = settings.task or (of_metric if of_metric == Regression.name else None), ""
    if not task and labels.is_quantity(numeric, len(counts)):
        task, fix = Regression.name, " If each number is a class, add --task classification."
        looks = f"The labels are {len(counts):,} different numbers, like a measurement or a count"
        notes.append(f"{looks}, so this is a regression.{fix}")
    elif not task and labels.are_many_numbers(numeric, len(counts)):
        notes.append(
            f"The labels are {len(counts):,} different numbers, and each is taken as a class. If "
            "they are a measurement or a count, add --task regression."
        )
    if of_metric and of_metric != (task := task or "classification"):
        raise CrmaError(
            f"--metric {settings.metric} is for {of_metric}, and this is a {task}. Leave it "
            f"out.{fix}"
        )
    if task != Regression.name:
        return dict(sources)
    for name in (name for name in FOR_CLASSES if getattr(settings, name)):
        raise CrmaError(
            f"{flag(name)} is for classes, and this is a regression. Leave it out.{fix}"
        )
    if settings.method not in (usable := ["auto", *REGRESSION_METHODS]):
        raise CrmaError(
            f"The method {settings.method} cannot predict a number. Use one of "
            f"{', '.join(usable)}.{fix}"
        )
    return {name: with_outcomes(source, settings.label) for name, source in sources.items()}


def numbers(source: RawDomain, column: str | None) -> NDArray[np.float64]:
    """Return the labels as numbers, read as any column of numbers is, with NaN for an empty one."""
    key, texts = column or "label", pl.Series(source.labels, dtype=pl.String)
    is_numeric = source.has_numeric_labels or source.label_type in ("int", "float")
    content = texts.cast(pl.Float64, strict=False) if is_numeric else texts
    parsed, invalid = cells.read_numbers(replace(source, columns={key: content}), key)
    values = parsed.to_numpy()
    is_bad = (np.abs(values) > LARGEST) | (False if invalid is None else invalid.to_numpy())
    for row in np.flatnonzero(is_bad).tolist():
        cell = texts[row][:60]
        raise CrmaError(
            f"{source.location(row)}: the label {cell!r} is not a number that can be predicted. "
            f"Put a number in its place or, if it only marks a gap, add --missing '{key}={cell}'. "
            "If the labels are classes, train with --task classification."
        )
    return values


def with_outcomes(source: RawDomain, column: str | None) -> RawDomain:
    """Return the rows whose label is a number."""
    values, notes = numbers(source, column).copy(), [*source.notes]
    for code in _missing_codes(values):
        values[values == code] = np.nan
        notes.append(f"{source}: the label {code:g} looks like a code for a missing value.")
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows):
        raise CrmaError(f"No row of {source} has a number as its label. Check --label.")
    source = replace(source, outcomes=values)
    if len(rows) == len(source):
        return source
    left_out = plural(len(source) - len(rows), "row")
    note = f"{source}: left out {left_out} whose label is a mark for a missing number."
    return replace(source.take(rows), notes=[*notes, note])


def _missing_codes(values: NDArray[np.float64]) -> list[float]:
    """Return the usual codes that occur, and that lie far from all other values."""
    others = values[~np.isin(values, cells.COMMON_CODES) & ~np.isnan(values)]
    if len(others) < LEAST_ROWS:
        return []
    low, high, gap = others.min(), others.max(), CODE_GAP * np.ptp(others)
    return [
        c
        for c in cells.COMMON_CODES
        if c in values and (c < low - gap or c > high + gap or c < 0 <= low)
    ]


def regression_of(
    sources: Collection[RawDomain], labelled: RawDomain | None = None
) -> Regression | None:
    """Return the task of sources that have outcomes, with room for those of a `labelled` target."""
    outcomes = [source.outcomes for source in sources if source.outcomes is not None]
    if not outcomes:
        return None
    if not np.ptp(y := np.sort(np.concatenate(outcomes))):
        raise CrmaError(
            f"Every label in {list_of([*map(str, sources)], 3)} is {y[0]:g}, so there is nothing "
            "to learn. Check --label."
        )
    task = Regression.fit(y)
    return (
        task if labelled is None or labelled.outcomes is None else task.allowing(labelled.outcomes)
    )


def with_ranges(source: RawDomain, task: Regression) -> RawDomain:
    """Return the source with each outcome's range as its label."""
    assert source.outcomes is not None
    return replace(source, labels=np.array(task.classes)[task.ranges(source.outcomes)].tolist())
