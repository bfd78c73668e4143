"""Files of labels for a few target samples: writing one to fill in, and reading one back."""

import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crma import files
from crma.config.settings import ReadOptions
from crma.data.purposes import CORRECT, MEASURE, PURPOSES, UNKNOWN
from crma.data.raw import RawDomain, column_key
from crma.errors import CrmaError, list_of, nearest, plural
from crma.io import decode, outcomes
from crma.io.predictions import escape_formula
from crma.io.tables import layout, media, values
from crma.io.tables.cells import EMPTY
from crma.tasks.classes import class_key
from crma.tasks.labels import match_class
from crma.tasks.metrics import binomial_interval

# This column identifies the target and the row, even if a spreadsheet has changed the ids.
MARK = "crma_review"
PURPOSE = "crma_purpose"  # In any other file, this column may say why each sample was labelled.
_SUFFIXES = re.compile(rf"(?:-({'|'.join(PURPOSES)}))?(-new)?$")
TARGET_LABELS, STORE = "target labels", "labels.csv"
STORE_COLUMNS = ("id", "label", MARK)
# What people and spreadsheets put where they have no label, unless a class has that name.
UNANSWERED = (*EMPTY, "-", "--", "??", "skip", "skipped", "unsure", "not sure")
FINGERPRINT_SAMPLES = 64  # Hashing every image of a large target would be slow.
ERROR_MARGIN = 1.8  # of a mean error, times the root of the samples: two standard errors
LEAST_FOR_A_CLASS = 3  # samples of a label that no source has. Fewer may be typing mistakes.


@dataclass(frozen=True)
class Target:
    """What is needed to match a file's labels to the target's samples."""

    ids: Sequence[str]
    fingerprint: str
    classes: Collection[str]  # none, for a regression
    other_ids: bool = False  # whether it has a column `id`, and these ids are not from there


@dataclass(frozen=True)
class Review:
    """Some of the target's samples, for a person to label. It holds no prediction."""

    ids: list[str]
    csv: bytes
    # Half the width of the confidence interval, at the estimated accuracy or error; and the same
    # at an accuracy of 50%. Both are None unless the samples are random.
    margin: float | None
    widest_margin: float | None


class Origin(NamedTuple):
    """What a label's file says of how it came about."""

    purpose: str
    is_new_class: bool = False  # whether the user declared it one, so that it is no typing mistake


class UnmatchedIds(CrmaError):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.cause = cause


def mark(target: Target, row: int, origin: Origin) -> str:
    suffixes = [origin.purpose] * (origin.purpose != MEASURE) + ["new"] * origin.is_new_class
    return "-".join([target.fingerprint, str(row + 1), *suffixes])


def at_random(eligible: Sequence[int], seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(np.asarray(eligible, np.int64))


def as_csv(target: Target, rows: Sequence[int], purpose: str, shown: RawDomain | None) -> bytes:
    """Return the file to fill in. If `shown` is given, it has the rows' cells."""
    columns = {"id": [target.ids[row] for row in rows], "label": [""] * len(rows)}
    if shown:
        part, reserved = shown.take(np.array(rows)), ("id", "label", MARK, PURPOSE)
        for key, column in part.columns.items():
            name = part.name(key) + " (data)" * (key in map(column_key, reserved))
            if media.holds_images(column) or media.holds_audio(column):
                columns[name] = [p if isinstance(p, str) else "" for p in media.items(part, key)]
            elif isinstance(column, pl.Series):
                columns[name] = list(values.texts(column))
    columns[MARK] = [mark(target, row, Origin(purpose)) for row in rows]
    lines = [list(columns), *zip(*columns.values(), strict=True)]
    return files.csv_bytes(map(escape_formula, line) for line in lines)


def margins(target: Target, n_drawn: int, estimate: float) -> list[float]:
    """Return a random sample's `Review.margin` and `widest_margin`."""
    if not target.classes:
        return [ERROR_MARGIN * estimate / n_drawn**0.5] * 2
    intervals = (binomial_interval(round(a * n_drawn), n_drawn) for a in (estimate, 0.5))
    return [(high - low) / 2 for low, high in intervals]


def fingerprint(target: RawDomain) -> str:
    """Return a hash of the target's ids and some samples, which changes if they are reordered.

    It is the same with and without --group.
    """
    sample = target.thinned(FINGERPRINT_SAMPLES)
    columns: list[Any] = [sample.groups] if sample.groups else []
    for key, column in sample.columns.items():
        if media.holds_images(column) or (sample.is_folder and media.holds_audio(column)):
            columns.append([decode.content_hash(image).hex() for image in media.items(sample, key)])
        elif isinstance(column, pl.Series):
            columns.append(list(values.texts(column)))
        elif isinstance(column, list):
            columns.append([hashlib.sha256(np.asarray(x).tobytes()).hexdigest() for x in column])
        else:
            columns.append(hashlib.sha256(column.tobytes()).hexdigest())
    content = json.dumps([target.ids, sorted(map(json.dumps, columns))])
    return "t" + hashlib.sha256(content.encode()).hexdigest()[:8]


def is_label_file(table: RawDomain, features: Collection[str], options: ReadOptions) -> bool:
    """Return whether a table holds labels for the target's ids, rather than samples."""
    keys = table.columns.keys()
    return column_key(MARK) in keys or (_id_column(table, options) in keys and not keys & features)


def is_review(table: RawDomain) -> bool:
    return column_key(MARK) in table.columns and "label" in table.columns


def _id_column(table: RawDomain, options: ReadOptions) -> str:
    key = column_key(options.id or "id")
    return key if key in table.columns else "id"


def _cells(table: RawDomain, name: str) -> list[str]:
    if column_key(name) not in table.columns:
        has = list_of(list(table.names.values()))
        raise CrmaError(f"{table} has no column {name}: it has {has}. Give it id and label.")
    return [cell.strip() for cell in layout.texts(table, name, name)]


def _spellings(classes: Collection[str]) -> dict[str, str]:
    """Map a spreadsheet's spellings to classes. It keeps apostrophes, and drops leading zeros."""
    unpadded = {name.lstrip("0") or "0": name for name in classes if name.isdigit()}
    return (
        unpadded
        | {escape_formula(name): name for name in classes}
        | {name: name for name in classes}
    )


def read_labels(
    table: RawDomain, target: Target, options: ReadOptions
) -> tuple[list[int], RawDomain, NDArray[np.int64]]:
    """Return the target's rows that `table` labels, their labels, and their rows in the table."""
    key, spellings = column_key(options.label or "label"), _spellings(target.classes)
    name = key if key in table.columns and not is_review(table) else "label"
    cells = _cells(table, name)
    class_of = {
        cell: spellings.get(cell) or match_class(cell, target.classes) for cell in set(cells)
    }
    labels = [class_of[cell] for cell in cells] if target.classes else _numbers(table, name, cells)
    marks = (y for y in {*labels} if y.casefold() in UNANSWERED and y not in target.classes)
    unanswered = {*layout.NO_LABEL, *marks}
    is_filled = (
        y not in unanswered or (origin.is_new_class and y not in layout.NO_LABEL)
        for y, origin in zip(labels, origins(table), strict=True)
    )
    filled = np.flatnonzero([*is_filled])
    if not len(filled):
        raise CrmaError(f"No row of {table} has a label. Fill in its column {name}.")
    places: dict[int, int] = {}
    for i, row in zip(
        filled.tolist(), target_rows(table.take(filled), target, options), strict=True
    ):
        if class_key(labels[places.setdefault(row, i)]) != class_key(labels[i]):
            raise CrmaError(f"{table} gives {target.ids[row]} two labels. Keep one.")
    rows = sorted(places)
    kept = [labels[places[row]] for row in rows]
    numbers = None if target.classes else np.array(kept, float)
    truth = RawDomain(str(table), [target.ids[row] for row in rows], {}, kept, outcomes=numbers)
    return rows, truth, np.array([places[row] for row in rows])


def _numbers(table: RawDomain, name: str, cells: list[str]) -> list[str]:
    """Return each cell's number as Python writes it, or "" if it has none."""
    is_numeric = table.columns[column_key(name)].dtype.is_numeric()
    given = replace(table, labels=cells, has_numeric_labels=is_numeric)
    return ["" if np.isnan(x) else repr(x) for x in outcomes.numbers(given, name).tolist()]


def origins(table: RawDomain) -> list[Origin]:
    """Return what each row of a file of labels says of itself."""
    if column_key(MARK) in table.columns:
        found = (_SUFFIXES.search(cell.lower()) for cell in _cells(table, MARK))
        return [Origin(match[1] or MEASURE, bool(match[2])) for match in found if match]
    if column_key(PURPOSE) not in table.columns:
        # In an edited predictions.csv, most labels are still the model's own.
        return [Origin(CORRECT if "confidence" in table.columns else UNKNOWN)] * len(table)
    purposes = [cell.lower() or UNKNOWN for cell in _cells(table, PURPOSE)]
    if others := sorted({*purposes} - {*PURPOSES}):
        raise CrmaError(
            f"The column {PURPOSE} of {table} has {list_of(others, 3)}. Write one of "
            f"{', '.join(PURPOSES)}."
        )
    return [*map(Origin, purposes)]


def target_rows(table: RawDomain, target: Target, options: ReadOptions) -> list[int]:
    row_of: dict[str, int | None] = {}
    ids = target.ids
    if column_key(MARK) in table.columns:
        column = MARK
        row_of = {mark(target, row, Origin(MEASURE)): row for row in range(len(ids))}
        fix = "Give the file that `crma review` wrote for this target, with that column unchanged."
    elif target.other_ids:
        raise CrmaError(
            f"The ids in {table} could be the target's own column id, or its row numbers. Adapt "
            "with --id id to use that column, or label the file that `crma review` writes."
        )
    else:
        column, fix = _id_column(table, options), "Spell each id as predictions.csv does."
        for row, id_ in enumerate(ids):
            for spelling in {id_, escape_formula(id_), id_ + ".0" * id_.isdigit()}:
                row_of[spelling] = None if spelling in row_of else row
    cells = _cells(table, column)
    if column == MARK:
        cells = [_SUFFIXES.sub("", cell.lower()) for cell in cells]
    if unknown := [id_ or "an empty one" for id_ in cells if row_of.get(id_) is None]:
        raise UnmatchedIds(
            f"In the column {column} of {table}, {plural(len(unknown), 'value')} "
            f"({list_of(unknown, 3)}) cannot be matched to one sample of the target.",
            fix,
        )
    return [index for id_ in cells if (index := row_of[id_]) is not None]


def spelt_alike(labels: Sequence[str], classes: Collection[str]) -> dict[str, str]:
    """Map each label to its class, or to the first spelling of a new one."""
    spelt: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        spelt[label] = match_class(label, [*classes, *spelt.values()])
    return spelt


def new_classes(
    path: Path, answers: Sequence[tuple[str, Origin]], classes: Collection[str]
) -> list[str]:
    """Return the labels that are no class yet and were not declared one. Refuse likely mistakes."""
    counts, known = Counter(label for label, _ in answers), set(map(class_key, classes))
    declared = {label for label, origin in answers if origin.is_new_class}
    new = sorted(label for label in counts.keys() - declared if class_key(label) not in known)
    typos = [y for y in new if counts[y] < LEAST_FOR_A_CLASS and nearest(y, classes) is not None]
    if typos or len(new) == len(counts) > 1:
        fix = (
            f"A new class with so like a name needs {LEAST_FOR_A_CLASS} samples or more."
            if typos
            else "If they are all new classes, label a sample of a known class too."
        )
        raise CrmaError(
            f"No source has the labels {list_of(typos or new)} in {path}. Spell them as the "
            f"sources do ({list_of(sorted(classes))}). {fix}"
        )
    return new


def read_table(path: Path, options: ReadOptions) -> RawDomain:
    if not files.is_table(path):
        raise CrmaError(
            f"The target's labels must be a table with the columns id and label, and {path} is "
            f"{'not one' if path.exists() else 'missing'}. `crma review` writes one to fill in."
        )
    with path.open("rb") if path.name == STORE else io.BytesIO() as file:
        if file.readline() == files.csv_bytes([STORE_COLUMNS]):  # It is not spelt as the data is.
            options = replace(options, encoding=None, decimal="point")
    return layout.read(
        path, str(path), replace(options, label=None, missing=(), window=None, header=True), ["id"]
    )


def labelled_source(
    path: Path, target: RawDomain, sources: Collection[RawDomain], options: ReadOptions
) -> tuple[RawDomain, list[int], list[str]]:
    """Return the target samples that a file labels, with their rows in it and their purposes."""
    table = read_table(path, options)
    classes = {y for source in sources if source.outcomes is None for y in source.labels or ()}
    other_ids = "id" in target.columns and _cells(target, "id") != target.ids
    rows, truth, places = read_labels(
        table, Target(target.ids, fingerprint(target), classes, other_ids), options
    )
    by_row = origins(table.take(places))
    purposes = [origin.purpose for origin in by_row]
    raw, used = target.take(np.array(rows)), {key for s in sources for key in s.columns}
    columns = {key: column for key, column in raw.columns.items() if key in used} or raw.columns
    labels, subset = truth.labels or [], f"the labelled {raw.noun}s"
    raw = replace(raw, columns=columns, labels=labels, outcomes=truth.outcomes, subset_name=subset)
    if not classes:
        return replace(raw, notes=[]), rows, purposes
    label_type = next(iter(sources)).label_type
    new = new_classes(path, [*zip(labels, by_row, strict=True)], classes)
    notes = [f"{path} has classes that no source has: {list_of(new)}. Check their spelling."]
    if unknown := {*labels} - classes:
        are_whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", y) for y in unknown)
        label_type = "int" if are_whole and label_type == "int" else "str"
    return replace(raw, label_type=label_type, notes=notes if new else []), rows, purposes
