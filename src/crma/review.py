"""A few labels for the target's own samples: drawing a sample to label, and reading it back."""

import csv
import hashlib
import io
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from crma import files
from crma.data.classes import class_key
from crma.data.samples import Samples, column_key
from crma.errors import CrmaError, count, some
from crma.evaluation import interval
from crma.predictions import as_text
from crma.settings import Layout
from crma.tables import kinds, layout, values

# A review's own column. It names the target and the row, whatever a spreadsheet does to the ids.
MARK = "crma_review"
SOURCE = "target labels"


@dataclass(frozen=True)
class Review:
    """A random sample of the target for a person to label. It holds no prediction."""

    ids: list[str]
    csv: bytes
    margin: float  # half the width of the interval that it buys, at the estimated accuracy
    widest_margin: float  # the same at the accuracy where it is widest


def draw(
    ids: Sequence[str],
    eligible: Sequence[int],
    size: int,
    seed: int,
    accuracy: float,
    shown: Samples | None,
) -> Review:
    """`size` of the `eligible` rows, in random order, with their cells if the target is `shown`."""
    if size < 1 or not eligible:
        raise CrmaError("There is nothing to review. Ask for 1 or more of the unlabelled samples.")
    rows, mark = np.random.default_rng(seed).permutation(eligible)[:size], _fingerprint(ids)
    columns = {"id": [ids[row] for row in rows], "label": [""] * len(rows)}
    part = shown and shown.take(rows)
    for key, column in part.columns.items() if part else ():
        assert part
        name = part.name(key) + " (data)" * (key in ("id", "label", column_key(MARK)))
        if kinds.holds_images(column):
            columns[name] = [p if isinstance(p, str) else "" for p in kinds.pictures(part, key)]
        elif isinstance(column, pl.Series):
            columns[name] = list(values.texts(column))
    columns[MARK] = [f"{mark}-{row + 1}" for row in rows]
    text = io.StringIO()
    lines = [list(columns), *zip(*columns.values(), strict=True)]
    csv.writer(text, lineterminator="\n").writerows(map(as_text, line) for line in lines)
    margins = (np.ptp(interval(round(a * len(rows)), len(rows))) / 2 for a in (accuracy, 0.5))
    return Review(columns["id"], files.encode(text.getvalue()), *map(float, margins))


def _fingerprint(ids: Sequence[str]) -> str:
    written = json.dumps([as_text(each) for each in ids])
    return "t" + hashlib.sha256(written.encode()).hexdigest()[:8]


def is_answers(table: Samples, features: Collection[str], read_as: Layout) -> bool:
    """Whether a table labels the target's samples by id, in place of holding samples."""
    keys = table.columns.keys()
    return column_key(MARK) in keys or (_id_column(table, read_as) in keys and not keys & features)


def _id_column(table: Samples, read_as: Layout) -> str:
    own = column_key(read_as.id or "id")
    return own if own in table.columns else "id"


def answers(table: Samples, ids: Sequence[str], read_as: Layout) -> dict[int, str]:
    """The label that `table` gives each row of the target, whose samples have these `ids`."""
    own = column_key(read_as.label or "label")
    name = own if own in table.columns and column_key(MARK) not in table.columns else "label"
    labels = [label.strip().removeprefix("'") for label in layout.texts(table, name, "a header")]
    given = np.flatnonzero([label not in layout.NO_LABEL for label in labels])
    if not len(given):
        raise CrmaError(f"No row of {table} has a label. Fill in its column {name}.")
    found: dict[int, str] = {}
    for at, row in zip(given, _rows(table.take(given), ids, read_as), strict=True):
        if class_key(found.setdefault(row, labels[at])) != class_key(labels[at]):
            raise CrmaError(f"{table} gives {ids[row]} two labels. Keep one.")
    return found


def _rows(table: Samples, ids: Sequence[str], read_as: Layout) -> list[int]:
    places: dict[str, int | None] = {}
    if column_key(MARK) in table.columns:
        mark, column = _fingerprint(ids), MARK
        places = {f"{mark}-{row + 1}": row for row in range(len(ids))}
        fix = "Give the file that `crma review` wrote for this target, with that column unchanged."
    else:
        column, fix = _id_column(table, read_as), "Spell each id as predictions.csv does."
        for row, each in enumerate(ids):
            for spelt in {each, as_text(each)}:
                places[spelt] = None if spelt in places else row
    named = [each.strip() for each in layout.texts(table, column, "a header")]
    if unknown := [each or "an empty one" for each in named if places.get(each) is None]:
        raise CrmaError(
            f"In the column {column} of {table}, {count(len(unknown), 'value')} "
            f"({some(unknown, 3)}) cannot be matched to one sample of the target. {fix}"
        )
    return [found for each in named if (found := places[each]) is not None]


def source(
    path: Path, target: Samples, sources: Collection[Samples], read_as: Layout
) -> tuple[Samples, list[int]]:
    """The target's samples that the file at `path` labels, and their rows."""
    if not files.is_table(path):
        raise CrmaError(
            f"--target-labels must be a table with the columns id and label, and {path} is "
            f"{'none' if path.exists() else 'missing'}. `crma review` writes one to fill in."
        )
    table = layout.read(path, str(path), replace(read_as, label=None, missing=()), ["id"])
    found = answers(table, target.ids, read_as)
    rows = sorted(found)
    own, used = target.take(np.array(rows)), {key for s in sources for key in s.columns}
    columns = {key: column for key, column in own.columns.items() if key in used} or own.columns
    labels = [found[row] for row in rows]
    known = {class_key(label) for each in sources for label in set(each.labels or ())}
    new = sorted({label for label in labels if class_key(label) not in known})
    if len(new) == len(set(labels)):
        raise CrmaError(f"No source has the labels in {path} ({some(new)}). Spell them as they do.")
    notes = [f"{path} brings classes that no source has: {some(new)}. Check their spelling."]
    kind = "str" if new else next(iter(sources)).label_type
    own = replace(own, columns=columns, labels=labels, label_type=kind, notes=notes * bool(new))
    return own, rows
