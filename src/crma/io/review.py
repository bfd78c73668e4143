"""A few labels for the target's own samples: drawing a sample to label, and reading it back."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from crma import files
from crma.config.settings import ReadOptions
from crma.data.raw import RawDomain, column_key
from crma.errors import CrmaError, count, some
from crma.io import decode
from crma.io.predictions import as_text
from crma.io.tables import kinds, layout, values
from crma.tasks.classes import class_key
from crma.tasks.labels import matched
from crma.tasks.metrics import binomial_interval

# A review's own column. It names the target and the row, whatever a spreadsheet does to the ids.
MARK = "crma_review"
SOURCE = "target labels"
LOOKED_AT = 64  # samples, for a fingerprint
LEAST_FOR_A_CLASS = 3  # samples of a label that no source has. Fewer are likely slips of the pen.


@dataclass(frozen=True)
class Target:
    """What it takes to match a file's labels to a target's samples."""

    ids: Sequence[str]
    fingerprint: str
    classes: Collection[str]
    other_ids: bool = False  # whether it has a column `id`, and these ids are not from there


@dataclass(frozen=True)
class Review:
    """A random sample of the target for a person to label. It holds no prediction."""

    ids: list[str]
    csv: bytes
    margin: float  # half the width of the interval that it buys, at the estimated accuracy
    widest_margin: float  # the same at the accuracy where it is widest


def draw(
    target: Target,
    eligible: Sequence[int],
    size: int,
    seed: int,
    accuracy: float,
    shown: RawDomain | None,
) -> Review:
    """`size` of the `eligible` rows, in random order, with their cells if the target is `shown`."""
    if not all(isinstance(each, Integral) for each in (size, seed)) or seed < 0:
        raise CrmaError("A review's size and seed must be whole numbers, and not negative.")
    if size < 1 or not eligible:
        raise CrmaError("There is nothing to review. Ask for 1 or more of the unlabelled samples.")
    rows, mark = np.random.default_rng(seed).permutation(eligible)[:size], target.fingerprint
    columns = {"id": [target.ids[row] for row in rows], "label": [""] * len(rows)}
    part = shown and shown.take(rows)
    for key, column in part.columns.items() if part else ():
        assert part
        name = part.name(key) + " (data)" * (key in ("id", "label", column_key(MARK)))
        if kinds.holds_images(column):
            columns[name] = [p if isinstance(p, str) else "" for p in kinds.pictures(part, key)]
        elif isinstance(column, pl.Series):
            columns[name] = list(values.texts(column))
    columns[MARK] = [f"{mark}-{row + 1}" for row in rows]
    lines = [list(columns), *zip(*columns.values(), strict=True)]
    content = files.csv_bytes(map(as_text, line) for line in lines)
    margins = (
        np.ptp(binomial_interval(round(a * len(rows)), len(rows))) / 2 for a in (accuracy, 0.5)
    )
    margins = (margin * (len(rows) < len(eligible)) for margin in margins)
    return Review(columns["id"], content, *map(float, margins))


def fingerprint(target: RawDomain) -> str:
    """Tells one target from another, and from itself in another order, by some of its samples.

    A column of subjects counts the same with --group as without.
    """
    few = target.spread(LOOKED_AT)
    columns: list[Any] = [few.groups] if few.groups else []
    for key, column in few.columns.items():
        if kinds.holds_images(column):
            columns.append([decode.content(image).hex() for image in kinds.pictures(few, key)])
        elif isinstance(column, pl.Series):
            columns.append(list(values.texts(column)))
        else:
            columns.append(hashlib.sha256(column.tobytes()).hexdigest())
    written = json.dumps([target.ids, sorted(map(json.dumps, columns))])
    return "t" + hashlib.sha256(written.encode()).hexdigest()[:8]


def is_answers(table: RawDomain, features: Collection[str], read_as: ReadOptions) -> bool:
    """Whether a table labels the target's samples by id, in place of holding samples."""
    keys = table.columns.keys()
    return column_key(MARK) in keys or (_id_column(table, read_as) in keys and not keys & features)


def _id_column(table: RawDomain, read_as: ReadOptions) -> str:
    own = column_key(read_as.id or "id")
    return own if own in table.columns else "id"


def _cells(table: RawDomain, name: str) -> list[str]:
    if column_key(name) not in table.columns:
        has = some(list(table.names.values()))
        raise CrmaError(f"{table} has no column {name}: it has {has}. Give it id and label.")
    return [cell.strip() for cell in layout.texts(table, name, name)]


def _spellings(classes: Collection[str]) -> dict[str, str]:
    """The classes by what a spreadsheet makes of them: it keeps apostrophes, and drops zeros."""
    bare = {name.lstrip("0") or "0": name for name in classes if name.isdigit()}
    return bare | {as_text(name): name for name in classes} | {name: name for name in classes}


def answers(table: RawDomain, target: Target, read_as: ReadOptions) -> dict[int, str]:
    """The label that `table` gives each row of the target."""
    own, ids, spelt = column_key(read_as.label or "label"), target.ids, _spellings(target.classes)
    ours = column_key(MARK) in table.columns and "label" in table.columns
    name = own if own in table.columns and not ours else "label"
    written = _cells(table, name)
    meant = {label: spelt.get(label) or matched(label, target.classes) for label in set(written)}
    labels = [meant[label] for label in written]
    given = np.flatnonzero([label not in layout.NO_LABEL for label in labels])
    if not len(given):
        raise CrmaError(f"No row of {table} has a label. Fill in its column {name}.")
    found: dict[int, str] = {}
    for at, row in zip(given, _rows(table.take(given), target, read_as), strict=True):
        if class_key(found.setdefault(row, labels[at])) != class_key(labels[at]):
            raise CrmaError(f"{table} gives {ids[row]} two labels. Keep one.")
    return found


def _rows(table: RawDomain, target: Target, read_as: ReadOptions) -> list[int]:
    places: dict[str, int | None] = {}
    ids = target.ids
    if column_key(MARK) in table.columns:
        mark, column = target.fingerprint, MARK
        places = {f"{mark}-{row + 1}": row for row in range(len(ids))}
        fix = "Give the file that `crma review` wrote for this target, with that column unchanged."
    elif target.other_ids:
        raise CrmaError(
            f"The ids in {table} could be the target's own column id, or its row numbers. Adapt "
            "with --id id to use that column, or label the file that `crma review` writes."
        )
    else:
        column, fix = _id_column(table, read_as), "Spell each id as predictions.csv does."
        for row, each in enumerate(ids):
            for spelt in {each, as_text(each), each + ".0" * each.isdigit()}:
                places[spelt] = None if spelt in places else row
    named = _cells(table, column)
    if unknown := [each or "an empty one" for each in named if places.get(each) is None]:
        raise CrmaError(
            f"In the column {column} of {table}, {count(len(unknown), 'value')} "
            f"({some(unknown, 3)}) cannot be matched to one sample of the target. {fix}"
        )
    return [found for each in named if (found := places[each]) is not None]


def source(
    path: Path, target: RawDomain, sources: Collection[RawDomain], read_as: ReadOptions
) -> tuple[RawDomain, list[int]]:
    """The target's samples that the file at `path` labels, and their rows."""
    if not files.is_table(path):
        raise CrmaError(
            f"--target-labels must be a table with the columns id and label, and {path} is "
            f"{'none' if path.exists() else 'missing'}. `crma review` writes one to fill in."
        )
    table = layout.read(path, str(path), replace(read_as, label=None, missing=()), ["id"])
    classes = {label for each in sources for label in each.labels or ()}
    other_ids = "id" in target.columns and _cells(target, "id") != target.ids
    found = answers(table, Target(target.ids, fingerprint(target), classes, other_ids), read_as)
    rows = sorted(found)
    own, used = target.take(np.array(rows)), {key for s in sources for key in s.columns}
    columns = {key: column for key, column in own.columns.items() if key in used} or own.columns
    labels = [found[row] for row in rows]
    known = set(map(class_key, classes))
    new = sorted({label for label in labels if class_key(label) not in known})
    slips = [label for label in new if labels.count(label) < LEAST_FOR_A_CLASS]
    if slips or len(new) == len(set(labels)) > 1:
        fix = (
            f"A new class needs {LEAST_FOR_A_CLASS} samples or more."
            if slips
            else "If they are all new classes, label a sample of a known class too."
        )
        raise CrmaError(
            f"No source has the labels {some(slips or new)} in {path}. Spell them as the sources "
            f"do ({some(sorted(classes))}). {fix}"
        )
    notes = [f"{path} brings classes that no source has: {some(new)}. Check their spelling."]
    kind = "str" if new else next(iter(sources)).label_type
    own = replace(own, columns=columns, labels=labels, label_type=kind, notes=notes * bool(new))
    own = replace(own, part=f"the labelled {own.noun}s")
    return own, rows
