"""Inferring from the sources' cells what each column holds, and whether to use it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl

from crma.config import limits
from crma.config.options import split_entries
from crma.config.settings import ReadOptions
from crma.data.raw import Column, RawDomain, column_key
from crma.errors import CrmaError, list_of, nearest
from crma.io.folders import IMAGE_SUFFIXES
from crma.io.signals import holds_signals
from crma.io.tables import cells, dates, layout, media, values, windows
from crma.io.tables.values import NESTED

SAMPLE_ROWS = 2000  # of each source
NEARLY_ALL = 0.9  # If this share of a column's cells are of one kind, the rest are mistakes.
# A column of words has too many distinct values for a category if it has over MANY_VALUES, if it
# has over FEW_VALUES and they are VARIED_SHARE of its cells, or if they are MOSTLY_DISTINCT.
FEW_VALUES, MANY_VALUES, VARIED_SHARE, MOSTLY_DISTINCT = 10, 100, 0.2, 0.8
PHRASE_WORDS, PARAGRAPH_WORDS = 2.5, 10  # Names of categories have fewer words than prose.
LEAST_NUMBERS, MOST_MARKS = 20, 3  # Many distinct numbers beside a few words are a measurement.
LEAST_COUNTER_ROWS, LONGEST_STEP = 10, 10  # Fewer rows rise by chance. Filtering leaves gaps.
MOST_SUFFIXES = 3  # A list of files has few types of file.
MOST_SUGGESTIONS = 50  # Comparing every name with more columns than this is slow.
PEEK, CODES_PEEK = 50, 200  # cells, for quick tests. Only some codes have a leading zero.
NOT_IN_TARGET, EMPTY_IN_TARGET = "not in the target", "empty in the target"
ROW_ID, PATHS, CONSTANT = "identifies a row", "paths of files", "constant"
LEAST_BESIDE_FILES = 5  # A table with this many number columns does more than list its files.
_FILE = (
    r"\.(wav|mp3|flac|ogg|m4a|aiff?|opus|mp4|avi|mov|mkv|webm|nii|nrrd|mha|mhd|svs|ndpi|edf|bdf|fif"
    r"|dat|hea|mat|h5|hdf5|nc|np[yz]|pt|pkl|bin|pdf|docx?|txt|xml|json|csv|tsv|ply|obj|stl|las"
    rf"|fits|fast[aq]|gz|zip|{'|'.join(suffix[1:] for suffix in IMAGE_SUFFIXES)})(\?\S*)?$"
)
_ANY_SUFFIX = r"^(?:[^\s@]*|.*[/\\].*)\w\.([a-z][a-z0-9]{1,6})$"
_WEB_SUFFIXES = ("com", "org", "net", "edu", "gov", "htm", "html", "php")
_BARE_PATH = r"^([a-z]:)?[\w.~\-]*([/\\][\w.\-]+){2,}$"
_ID_NAME = re.compile(
    r"(^|[ .\-])(id|uuid|guid|mrn|idx)$"
    r"|^(index|key|row|no\.?|nr\.?|#|unnamed: \d+|index level \d+)$"
)
_KEY_NAME = re.compile(r"(id|number|code|[ .\-]n[or])$")
_WORD_ENDING_ID = re.compile(r"([aou]|ac|lip|al|ol|gr|rap|\bb|br|[au]m)id$")  # paid, acid, valid
_CAMEL_ID = re.compile(r"[a-z](Id|ID)$")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"  # scripts with no gaps between words


@dataclass(frozen=True)
class ColumnSpec:
    name: str
    kind: str  # number, category, date, text, image, signal or vector; or `unused`
    why: str = ""  # the reason that it is unused

    @property
    def key(self) -> str:
        return column_key(self.name)


def infer_columns(
    sources: Mapping[str, RawDomain], target: RawDomain, options: ReadOptions, images: bool = True
) -> list[ColumnSpec]:
    """Return a spec for each column of the sources, sorted by key so that file order is ignored.

    If `images` is false, arrays are always taken as vectors.
    """
    tables = list(sources.values())
    names = {key: table.name(key) for table in reversed(tables) for key in table.columns}
    limits.columns(list_of([table.origin for table in tables], 3), len(names))
    overrides = [*split_entries(options.columns), *((name, "unused") for name in options.ignore)]
    channels = {column_key(name) for table in tables for name in table.channels}
    for name in (name for name, _ in overrides if column_key(name) not in channels):
        layout.must_have(tables, name, "each --column or --ignore")
    declared = {column_key(name): kind for name, kind in overrides}
    samples = [table.thinned(SAMPLE_ROWS) for table in tables]
    specs, alone = [], len(names) == 1
    for key, name in sorted(names.items()):
        columns = [table.columns[key] for table in tables if key in table.columns]
        if declared.get(key) == "unused":
            specs.append(ColumnSpec(name, "unused", "by --ignore"))
        elif key in declared and all(isinstance(column, pl.Series) for column in columns):
            specs.append(ColumnSpec(name, declared[key]))
        elif isinstance(columns[0], np.ndarray) and (not images or declared.get(key) == "vector"):
            specs.append(ColumnSpec(name, "vector"))
        elif images and _is_signal(tables, key, declared):
            specs.append(ColumnSpec(name, "signal"))
        else:
            with_column = [sample for sample in samples if key in sample.columns]
            specs.append(_infer(name, with_column, columns, alone=alone))
    _must_not_list_other_files(specs, samples)
    target_only = [target.name(key) for key in target.columns if key not in names]
    specs = _keep_only_images(_keep_only_signals(specs, declared, tables), declared, tables)
    specs = [_unless_missing_in_target(spec, target, target_only, alone=alone) for spec in specs]
    if all(spec.kind == "unused" for spec in specs):
        if target.names and not target.in_memory and target_only:
            values.must_have_header(target.origin, [*target.names.values()])
        reasons = list_of([f"{spec.name} ({spec.why})" for spec in specs]) or "there is none"
        raise CrmaError(
            f"No column of {tables[0].origin} is left to learn from: {reasons}. The target "
            f"{target.origin} has {list_of([*target.names.values()]) or 'no named columns'}. Give "
            "both the same names, or say what a column holds with --column NAME=KIND."
        )
    return specs


def check_target_columns(
    specs: Sequence[ColumnSpec], sources: Sequence[RawDomain], target: RawDomain
) -> list[str]:
    """Return notes on the columns that the target lacks. Raise an error if units differ."""
    notes = []
    for spec in specs:
        if spec.why.startswith((NOT_IN_TARGET, EMPTY_IN_TARGET)):
            notes.append(f"The column {spec.name} is left out: {spec.why}.")
        if spec.kind != "number" or spec.key not in target.columns:
            continue
        columns = {str(t): t.columns[spec.key] for t in (*sources, target) if spec.key in t.columns}
        if not all(isinstance(column, pl.Series) for column in columns.values()):
            continue  # The preprocessor reports this when it reads the column.
        units = {unit: where for where, c in columns.items() if (unit := cells.unit(c))}
        must_have_one_unit(spec, units)
    return notes


def must_have_one_unit(spec: ColumnSpec, units: Mapping[str, str]) -> None:
    """Raise an error if there are several `units`, which map to where each was found."""
    if len(units) > 1:
        places = " and ".join(f"{unit} in {where}" for unit, where in units.items())
        raise CrmaError(f"The column {spec.name} is in {places}. Convert it to one unit.")


def is_named_as_id(name: str) -> bool:
    return bool(_ID_NAME.search(column_key(name)) or _CAMEL_ID.search(name))


def is_named_as_key(name: str) -> bool:
    """Return whether a name may be that of an id, as `encounterid` and `order number` may."""
    key = column_key(name)
    return is_named_as_id(name) or bool(_KEY_NAME.search(key) and not _WORD_ENDING_ID.search(key))


def _is_signal(tables: Sequence[RawDomain], key: str, declared: Mapping[str, str]) -> bool:
    """Arrays beside other features, and names of sound files that are elsewhere, are none."""
    table = next(table for table in tables if key in table.columns)
    column, is_alone = table.columns[key], len(table.columns) == 1
    if media.holds_audio(column):
        paths = media.items(table.thinned(PEEK), key)
        is_here = (
            isinstance(p, bytes) or (isinstance(p, str) and os.path.exists(p)) for p in paths
        )
        return is_alone or any(is_here)
    if declared.get(key) == "signal" or (table.channels and key == windows.SIGNAL):
        return True
    n_left_out = sum(declared.get(other) == "unused" for other in table.columns)
    return holds_signals(column) and len(table.columns) - n_left_out == 1


def find_column(raw: RawDomain, spec: ColumnSpec, alone: bool) -> str | None:
    """Return the key of `spec`'s column. Images, and a model's only column, may have any name."""
    if spec.key in raw.columns:
        return spec.key
    if spec.kind == "image":
        matches = [key for key, column in raw.columns.items() if media.holds_images(column)]
    elif spec.kind == "signal" and raw.names:
        matches = [
            key for key, c in raw.columns.items() if holds_signals(c) or media.holds_audio(c)
        ]
    else:
        matches = list(raw.columns) if alone and not raw.names else []
    return matches[0] if len(matches) == 1 else None


def _infer(
    name: str, samples: Sequence[RawDomain], columns: Sequence[Column], *, alone: bool
) -> ColumnSpec:
    """Infer a column's kind. `columns` has all of it from each source, and `samples` some rows."""
    if isinstance(columns[0], list) and holds_signals(columns[0]):
        return ColumnSpec(name, "unused", "holds records or uneven lists")
    if not all(isinstance(column, pl.Series) for column in columns):
        return ColumnSpec(name, "image" if media.holds_images(columns[0]) else "vector")
    if any(column.dtype == NESTED for column in columns):
        return ColumnSpec(name, "unused", "holds records or uneven lists")
    if all(column.null_count() == len(column) for column in columns):
        return ColumnSpec(name, "unused", "empty")
    sampled = [sample.columns[column_key(name)] for sample in samples]
    parsed, masks = zip(*(cells.read_numbers(s, column_key(name)) for s in samples), strict=True)
    numbers = pl.concat(parsed).drop_nulls()
    words = [w for c, m in zip(sampled, masks, strict=True) if m is not None for w in c.filter(m)]
    are_integers = (numbers == numbers.round()).all()
    named_id = are_integers and is_named_as_id(name)
    if len(numbers) >= NEARLY_ALL * (len(numbers) + len(words)) > 0 and not named_id:
        if numbers.n_unique() == 1:  # Unless it is constant, each cell is a tick or a blank.
            is_tick = not _is_constant(columns)
            return ColumnSpec(name, "category") if is_tick else ColumnSpec(name, "unused", CONSTANT)
        may_be_key = are_integers and len(numbers) >= LEAST_NUMBERS and is_named_as_key(name)
        is_key = may_be_key and all(part.drop_nulls().is_unique().all() for part in parsed)
        if is_key or (not words and _is_a_counter(columns)):
            return ColumnSpec(name, "unused", ROW_ID)
        return ColumnSpec(name, "category" if any(map(_holds_codes, columns)) else "number")
    if not named_id and numbers.n_unique() > LEAST_NUMBERS and len(set(words)) <= MOST_MARKS:
        return ColumnSpec(name, "number")  # Reading it will ask the user about marks like `<5`.

    strings = pl.concat([column.cast(pl.String) for column in sampled])
    text = cells.normalise(strings).drop_nulls()
    if media.holds_images(strings):
        return ColumnSpec(name, "image")
    if _is_constant(columns):
        return ColumnSpec(name, "unused", CONSTANT)
    if not len(text):
        return ColumnSpec(name, "category")
    if dates.share_of_dates(text) >= NEARLY_ALL and len(numbers) < len(text):
        return ColumnSpec(name, "date")
    if _holds_paths(text):
        return ColumnSpec(name, "unused", PATHS)
    return _infer_from_words(name, text, sampled, named_id=named_id, alone=alone)


def _infer_from_words(
    name: str, text: pl.Series, sampled: Sequence[pl.Series], *, named_id: bool, alone: bool
) -> ColumnSpec:
    """Choose between text, an id and a category. `text` has the `sampled` cells, normalised."""
    n_distinct = text.n_unique()
    mean_words = text.str.count_matches(r"\S*\p{L}\S*").to_numpy().mean()
    is_prose = mean_words >= PHRASE_WORDS or text.str.contains(_UNSPACED).to_numpy().mean() > 0.5
    most_levels = min(MANY_VALUES, max(FEW_VALUES, VARIED_SHARE * len(text)))
    is_varied = n_distinct > min(most_levels, MOSTLY_DISTINCT * len(text))
    is_varied |= n_distinct > FEW_VALUES and mean_words >= PARAGRAPH_WORDS
    if is_varied and not named_id and (is_prose or (alone and mean_words >= 1)):
        return ColumnSpec(name, "text")
    rarely_repeats = sum(c.drop_nulls().n_unique() for c in sampled) > NEARLY_ALL * len(text)
    if (named_id and is_varied) or (rarely_repeats and n_distinct > FEW_VALUES):
        return ColumnSpec(name, "unused", ROW_ID)
    return ColumnSpec(name, "category")


def _holds_paths(text: pl.Series) -> bool:
    """Return whether normalised cells are paths of files. A file may have several rows."""
    n_distinct, suffixes = text.n_unique(), text.str.extract(_ANY_SUFFIX).drop_nulls()
    one_type = suffixes.n_unique() <= MOST_SUFFIXES and not suffixes.is_in(_WEB_SUFFIXES).any()
    n_files = max(text.str.contains(_FILE).sum(), len(suffixes) * one_type)
    if n_distinct > len(text) / 2:
        n_files = max(n_files, text.str.contains(_BARE_PATH).sum())
    return n_files >= NEARLY_ALL * len(text) and n_distinct > min(FEW_VALUES, len(text) / 2)


def _must_not_list_other_files(specs: Sequence[ColumnSpec], tables: Sequence[RawDomain]) -> None:
    """Refuse a manifest of files that cannot be read, whose other columns are only bookkeeping."""
    used = [spec.kind for spec in specs if spec.kind != "unused"]
    if {"image", "signal", "vector"} & {*used} or used.count("number") >= LEAST_BESIDE_FILES:
        return
    for spec, table in product((spec for spec in specs if spec.why == PATHS), tables):
        paths = [*filter(None, cells.texts(table.columns.get(spec.key, pl.Series()).head(5)))]
        if paths and (not used or any(os.path.exists(table.folder / path) for path in paths)):
            other = f" To learn from its other columns, add --ignore '{spec.name}'." * bool(used)
            raise CrmaError(
                f"The column {spec.name} of {table.origin} lists files such as {paths[0]}, which "
                "crma cannot read: a table may list only images and sounds, by their paths on this "
                f"computer. Turn the files into those, or into columns of numbers.{other}"
            )


def _holds_codes(column: pl.Series) -> bool:
    """Return whether these numbers have a categorical dtype, or are written like `02139`."""
    if column.dtype != pl.String:
        return column.dtype == pl.Categorical
    return any(
        len(c) > 2 and c[0] == "0" and c.isdigit() for c in cells.first_filled(column, CODES_PEEK)
    )


def _is_constant(columns: Sequence[pl.Series]) -> bool:
    return pl.concat([cells.categories(column.unique()) for column in columns]).n_unique() == 1


def _is_a_counter(columns: Sequence[pl.Series]) -> bool:
    """Return whether a column numbers each source's rows. Small sources need only be unique."""
    long = [column for column in columns if len(column) >= LEAST_COUNTER_ROWS]
    tested = long or [pl.concat(column.cast(pl.String) for column in columns)]
    return all(map(_counts_rows, tested)) and all(column.is_unique().all() for column in columns)


def _counts_rows(column: pl.Series) -> bool:
    """Return whether the cells are distinct integers that are consecutive or rise slowly."""
    if len(column) < LEAST_COUNTER_ROWS or not column.head(PEEK).is_unique().all():
        return False
    numbers = column.cast(pl.String).cast(pl.Float64, strict=False).to_numpy()
    steps = np.diff(np.sort(numbers))
    distinct_integers = (numbers == numbers.round()).all() and (steps >= 1).all()
    rises = (np.diff(numbers) > 0).all() and np.median(steps) <= LONGEST_STEP
    return bool(distinct_integers and ((steps == 1).mean() > NEARLY_ALL or rises))


def _keep_only_signals(
    specs: list[ColumnSpec], declared: Mapping[str, str], tables: Sequence[RawDomain]
) -> list[ColumnSpec]:
    if not (chosen := _the_one_of("signal", specs, declared, tables)):
        return specs
    why = "not a channel" if tables[0].channels else "the table has signals"
    return [spec if spec == chosen else ColumnSpec(spec.name, "unused", why) for spec in specs]


def _keep_only_images(
    specs: list[ColumnSpec], declared: Mapping[str, str], tables: Sequence[RawDomain]
) -> list[ColumnSpec]:
    """In a table that lists images, leave out each other column that the user did not declare."""
    if not (chosen := _the_one_of("image", specs, declared, tables)):
        return specs
    return [
        spec
        if spec == chosen or (spec.key in declared and spec.kind != "image")
        else ColumnSpec(spec.name, "unused", "the table lists images")
        for spec in specs
    ]


def _the_one_of(
    kind: str, specs: list[ColumnSpec], declared: Mapping[str, str], tables: Sequence[RawDomain]
) -> ColumnSpec | None:
    found = [spec for spec in specs if spec.kind == kind]
    chosen = [spec for spec in found if spec.key in declared] or found
    for table in tables:
        if len(names := [spec.name for spec in chosen if spec.key in table.columns]) > 1:
            raise CrmaError(
                f"{table.origin} has several columns of {kind}s ({list_of(names)}). Choose one "
                f"with --column '{names[0]}={kind}'."
            )
    return next(iter(chosen), None)


def _unless_missing_in_target(
    spec: ColumnSpec, target: RawDomain, target_only: Sequence[str], *, alone: bool
) -> ColumnSpec:
    """Mark a column as unused if the target lacks it, so that the model cannot rely on it."""
    if spec.kind == "unused":
        return spec
    key = find_column(target, spec, alone)
    if key is None:
        similar = nearest(spec.name, target_only) if len(target_only) <= MOST_SUGGESTIONS else None
        why = NOT_IN_TARGET + (f", which has {similar}" if similar else "")
        return replace(spec, kind="unused", why=why)
    column = target.columns[key]
    if isinstance(column, pl.Series):
        marks = cells.EMPTY_NUMBER if spec.kind in ("number", "date") else cells.EMPTY
        starts_empty = all(cell in marks for cell in cells.first_filled(column, 1))
        if starts_empty and cells.normalise(column, marks).null_count() == len(column):
            return replace(spec, kind="unused", why=EMPTY_IN_TARGET)
    return spec
