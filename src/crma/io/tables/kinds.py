"""Deciding, from the sources' cells, what each column holds and whether to use it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl

from crma.config import limits
from crma.config.options import pairs
from crma.config.settings import ReadOptions
from crma.data.raw import Column, RawDomain, column_key
from crma.errors import CrmaError, nearest, some
from crma.io.decode import Picture
from crma.io.folders import IMAGE_SUFFIXES
from crma.io.tables import cells, dates, layout, values
from crma.io.tables.values import NESTED

LOOKED_AT = 2000  # rows of each source
CLEAR = 0.9  # with this share of numbers or of dates in a column, its other cells are mistakes
NOT_IN_TARGET, EMPTY_IN_TARGET = "not in the target", "empty in the target"
IDENTIFIES, PATHS = "identifies a row", "paths of files"
LEAST_BESIDE_FILES = (
    5  # columns of numbers, for a table to describe its files and not just list them
)
_FILE = (
    r"\.(wav|mp3|flac|ogg|m4a|aiff?|opus|mp4|avi|mov|mkv|webm|nii|nrrd|mha|mhd|svs|ndpi|edf|bdf|fif"
    r"|dat|hea|mat|h5|hdf5|nc|np[yz]|pt|pkl|bin|pdf|docx?|txt|xml|json|csv|tsv|ply|obj|stl|las"
    rf"|fits|fast[aq]|gz|zip|{'|'.join(suffix[1:] for suffix in IMAGE_SUFFIXES)})(\?\S*)?$"
)
_ANY_SUFFIX = r"^(?:[^\s@]*|.*[/\\].*)\w\.([a-z][a-z0-9]{1,6})$"
_OF_THE_WEB = ("com", "org", "net", "edu", "gov", "htm", "html", "php")
_BARE_PATH = r"^([a-z]:)?[\w.~\-]*([/\\][\w.\-]+){2,}$"
_ID_NAME = re.compile(
    r"(^|[ .\-])(id|uuid|guid|mrn|idx)$"
    r"|^(index|key|row|no\.?|nr\.?|#|unnamed: \d+|index level \d+)$"
)
_KEY_NAME = re.compile(r"(id|number|code|[ .\-]n[or])$")
_WORD_IN_ID = re.compile(r"([aou]|ac|lip|al|ol|gr|rap|\bb|br|[au]m)id$")  # paid, acid, valid, ...
_CAMEL_ID = re.compile(r"[a-z](Id|ID)$")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"  # scripts with no gaps between words


@dataclass(frozen=True)
class ColumnSpec:
    name: str
    kind: str  # number, category, date, text, image or vector; or `unused`
    why: str = ""  # it is unused

    @property
    def key(self) -> str:
        return column_key(self.name)


def decide(
    sources: Mapping[str, RawDomain], target: RawDomain, options: ReadOptions, images: bool = True
) -> list[ColumnSpec]:
    """A use for each column of the sources, in order of key: their own order plays no part.

    Without `images`, no array is taken for a stack of images.
    """
    tables = list(sources.values())
    names = {key: table.name(key) for table in reversed(tables) for key in table.columns}
    limits.columns(some([table.origin for table in tables], 3), len(names))
    named = [*pairs(options.columns), *((name, "unused") for name in options.ignore)]
    for name, _ in named:
        layout.must_have(tables, name, "each --column or --ignore")
    given = {column_key(name): kind for name, kind in named}
    glimpses = [table.spread(LOOKED_AT) for table in tables]
    uses = []
    for key, name in sorted(names.items()):
        having = [table for table in glimpses if key in table.columns]
        if given.get(key) == "unused":
            uses.append(ColumnSpec(name, "unused", "by --ignore"))
        elif key in given and all(isinstance(t.columns[key], pl.Series) for t in having):
            uses.append(ColumnSpec(name, given[key]))
        else:
            whole = [table.columns[key] for table in tables if key in table.columns]
            if images or not isinstance(whole[0], np.ndarray):
                uses.append(_guess(name, having, whole, alone=len(names) == 1))
            else:
                uses.append(ColumnSpec(name, "vector"))
    _must_not_list_other_files(uses, glimpses)
    strangers = [target.name(key) for key in target.columns if key not in names]
    uses = [
        _for_target(use, target, len(names), strangers) for use in _for_images(uses, given, tables)
    ]
    if all(use.kind == "unused" for use in uses):
        if target.names and not target.in_memory and strangers:
            values.must_have_header(target.origin, [*target.names.values()])
        reasons = some([f"{use.name} ({use.why})" for use in uses]) or "there is none"
        raise CrmaError(
            f"No column of {tables[0].origin} is left to learn from: {reasons}. The target "
            f"{target.origin} has {some([*target.names.values()]) or 'no named columns'}. Give "
            "both the same names, or say what a column holds with --column NAME=KIND."
        )
    return uses


def doubts(
    uses: Sequence[ColumnSpec], sources: Sequence[RawDomain], target: RawDomain
) -> list[str]:
    """Notes on columns that the target lacks, and an error for one in other units."""
    notes = []
    glimpses = [table.spread(LOOKED_AT) for table in (*sources, target)]
    for use in uses:
        if use.why.startswith((NOT_IN_TARGET, EMPTY_IN_TARGET)):
            notes.append(f"The column {use.name} is left out: {use.why}.")
        if use.kind != "number" or use.key not in target.columns:
            continue
        columns = {str(t): t.columns[use.key] for t in glimpses if use.key in t.columns}
        if not all(isinstance(column, pl.Series) for column in columns.values()):
            continue  # reading says so
        units = {unit: where for where, c in columns.items() if (unit := cells.unit(c))}
        must_have_one_unit(use, units)
    return notes


def must_have_one_unit(use: ColumnSpec, units: Mapping[str, str]) -> None:
    """`units` says where each was found."""
    if len(units) > 1:
        found = " and ".join(f"{unit} in {where}" for unit, where in units.items())
        raise CrmaError(f"The column {use.name} is in {found}. Convert it to one unit.")


def is_named_as_id(name: str) -> bool:
    return bool(_ID_NAME.search(column_key(name)) or _CAMEL_ID.search(name))


def is_named_as_key(name: str) -> bool:
    """Whether a name may be an id's, as `encounterid` and `order number` may."""
    key = column_key(name)
    return is_named_as_id(name) or bool(_KEY_NAME.search(key) and not _WORD_IN_ID.search(key))


def pictures(samples: RawDomain, key: str) -> list[Picture]:
    """The images in a column. Paths become absolute."""
    column = samples.columns[key]
    if not isinstance(column, pl.Series):
        return list(column)
    folder = os.path.abspath(samples.folder)
    paths = (os.path.expanduser(path.replace("\\", "/")) for path in cells.texts(column))
    return [os.path.join(folder, path) if path else None for path in paths]


def holds_images(column: Column) -> bool:
    if not isinstance(column, pl.Series):
        if isinstance(column, list):
            return True
        coloured = column.ndim == 4 and {column.shape[1], column.shape[3]} & {1, 3, 4}
        return bool(
            coloured or (column.ndim == 3 and column.dtype == np.uint8 and column.shape[2] > 4)
        )
    text = [cell for cell in _first(column, 50) if cell not in cells.EMPTY]
    paths = sum(each.endswith(IMAGE_SUFFIXES) and "://" not in each for each in text)
    return paths >= CLEAR * len(text) > 0


def find(samples: RawDomain, use: ColumnSpec, alone: bool) -> str | None:
    """The key of the column for `use`. Images, and a `use` that is `alone`, need no name."""
    if use.key in samples.columns:
        return use.key
    if use.kind == "image":
        fitting = [key for key, column in samples.columns.items() if holds_images(column)]
    else:
        fitting = list(samples.columns) if alone and not samples.names else []
    return fitting[0] if len(fitting) == 1 else None


def _guess(
    name: str, tables: Sequence[RawDomain], whole: Sequence[Column], alone: bool
) -> ColumnSpec:
    key = column_key(name)
    if not all(isinstance(column, pl.Series) for column in whole):
        return ColumnSpec(name, "image" if holds_images(whole[0]) else "vector")
    if any(column.dtype == NESTED for column in whole):
        return ColumnSpec(name, "unused", "holds records or uneven lists")
    if all(c.null_count() == len(c) for c in whole):
        return ColumnSpec(name, "unused", "empty")
    read = [cells.read_numbers(table, key) for table in tables]
    numbers = pl.concat([parsed for parsed, _ in read]).drop_nulls()
    others = sum(int(wrong.sum()) for _, wrong in read if wrong is not None)
    whole_numbers = (numbers == numbers.round()).all()
    called_id = whole_numbers and is_named_as_id(name)
    if len(numbers) >= CLEAR * (len(numbers) + others) > 0 and not called_id:
        if numbers.n_unique() == 1:  # if it is not constant, it is a tick or a blank
            return (
                ColumnSpec(name, "unused", "constant")
                if _is_constant(whole)
                else ColumnSpec(name, "category")
            )
        unique = len(numbers) >= 20 and all(p.drop_nulls().is_unique().all() for p, _ in read)
        keys = whole_numbers and unique and is_named_as_key(name)
        if keys or (not others and _is_a_counter(whole)):
            return ColumnSpec(name, "unused", IDENTIFIES)
        return ColumnSpec(name, "category" if any(map(_holds_codes, whole)) else "number")
    odd = ((table.columns[key], wrong) for table, (_, wrong) in zip(tables, read, strict=True))
    words = {word for column, wrong in odd if wrong is not None for word in column.filter(wrong)}
    if not called_id and numbers.n_unique() > 20 and len(words) <= 3:
        return ColumnSpec(
            name, "number"
        )  # measurements with a mark such as `<5`, which reading asks about

    written = pl.concat([table.columns[key].cast(pl.String) for table in tables])
    text = cells.folded(written).drop_nulls()
    if holds_images(written):
        return ColumnSpec(name, "image")
    if _is_constant(whole):
        return ColumnSpec(name, "unused", "constant")
    if not len(text):
        return ColumnSpec(name, "category")
    if dates.share(text) >= CLEAR and len(numbers) < len(text):
        return ColumnSpec(name, "date")
    distinct = text.n_unique()
    if _holds_paths(text):
        return ColumnSpec(name, "unused", PATHS)
    varied = distinct > 100 or distinct > max(10, 0.2 * len(text)) or distinct > 0.8 * len(text)
    length = text.str.count_matches(r"\S*\p{L}\S*").to_numpy().mean()
    prose = length >= 2.5 or text.str.contains(_UNSPACED).to_numpy().mean() > 0.5
    varied = varied or (distinct > 10 and length >= 10)  # paragraphs are no category's names
    if varied and not called_id and (prose or (alone and length >= 1)):
        return ColumnSpec(name, "text")
    within = sum(table.columns[key].drop_nulls().n_unique() for table in tables)
    if (called_id and varied) or (within > 0.9 * len(text) and distinct > 10):
        return ColumnSpec(name, "unused", IDENTIFIES)
    return ColumnSpec(name, "category")


def _holds_paths(text: pl.Series) -> bool:
    """Whether filled cells in lower case name files, each of which may have several rows."""
    distinct, suffixes = text.n_unique(), text.str.extract(_ANY_SUFFIX).drop_nulls()
    one_type = suffixes.n_unique() <= 3 and not suffixes.is_in(_OF_THE_WEB).any()
    files = max(text.str.contains(_FILE).sum(), len(suffixes) * one_type)
    if distinct > len(text) / 2:
        files = max(files, text.str.contains(_BARE_PATH).sum())
    return files >= CLEAR * len(text) and distinct > min(10, len(text) / 2)


def _must_not_list_other_files(uses: Sequence[ColumnSpec], tables: Sequence[RawDomain]) -> None:
    """Refuse a manifest of files that cannot be read, whose other columns are only bookkeeping."""
    used = [use.kind for use in uses if use.kind != "unused"]
    if {"image", "vector"} & {*used} or used.count("number") >= LEAST_BESIDE_FILES:
        return
    for use, table in product((use for use in uses if use.why == PATHS), tables):
        paths = [*filter(None, cells.texts(table.columns.get(use.key, pl.Series()).head(5)))]
        if paths and (not used or any(os.path.exists(table.folder / path) for path in paths)):
            other = f" To learn from its other columns, add --ignore '{use.name}'." * bool(used)
            raise CrmaError(
                f"The column {use.name} of {table.origin} lists files such as {paths[0]}, which "
                "crma cannot read: a table may list only images, by their paths on this computer. "
                f"Turn the files into images, or into columns of numbers.{other}"
            )


def _holds_codes(column: pl.Series) -> bool:
    """Whether a DataFrame calls these numbers categories, or they are written like `02139`."""
    if column.dtype != pl.String:
        return column.dtype == pl.Categorical
    return any(len(c) > 2 and c[0] == "0" and c.isdigit() for c in _first(column, 200))


def _first(column: pl.Series, most: int) -> list[str]:
    """The first filled cells. For so few, Python is quicker than polars, column after column."""
    filled = column.drop_nulls() if column.has_nulls() else column
    return [str(cell).strip().lower() for cell in filled.head(most).to_list()]


def _is_constant(columns: Sequence[pl.Series]) -> bool:
    return pl.concat([cells.categories(column.unique()) for column in columns]).n_unique() == 1


def _is_a_counter(columns: Sequence[pl.Series]) -> bool:
    """Whether a column counts the rows of each source. One with few rows need only not repeat."""
    telling = [column for column in columns if len(column) >= 10] or [
        pl.concat(column.cast(pl.String) for column in columns)
    ]
    unique = (column.is_unique().all() for column in columns)
    return all(map(_counts_rows, telling)) and all(unique)


def _counts_rows(column: pl.Series) -> bool:
    """Whether whole numbers never repeat, and nearly all follow on from another."""
    if len(column) < 10 or column.head(50).n_unique() < min(50, len(column)):
        return False
    given = column.cast(pl.String).cast(pl.Float64, strict=False).to_numpy()
    numbers = np.sort(given)
    steps = np.diff(numbers)
    rising = np.array_equal(numbers, given)
    whole = (numbers == numbers.round()).all() and (steps >= 1).all()
    return bool(whole and ((steps == 1).mean() > 0.9 or (rising and np.median(steps) <= 10)))


def _for_images(
    uses: list[ColumnSpec], given: Mapping[str, str], tables: Sequence[RawDomain]
) -> list[ColumnSpec]:
    """A table with images is a manifest: its other columns are used only where the user says so."""
    images = [use for use in uses if use.kind == "image"]
    if not images:
        return uses
    chosen = [use for use in images if use.key in given] or images
    for table in tables:
        if len(both := [use.name for use in chosen if use.key in table.columns]) > 1:
            raise CrmaError(
                f"{table.origin} has several columns of images ({some(both)}). Choose one with "
                f"--column '{both[0]}=image'."
            )
    return [
        use
        if use == chosen[0] or (use.key in given and use.kind != "image")
        else ColumnSpec(use.name, "unused", "the table lists images")
        for use in uses
    ]


def _for_target(
    use: ColumnSpec, target: RawDomain, columns: int, strangers: Sequence[str]
) -> ColumnSpec:
    """A column that the whole target lacks would only teach the model to lean on it."""
    if use.kind == "unused":
        return use
    key = find(target, use, alone=columns == 1)
    if key is None:
        near = nearest(use.name, strangers) if len(strangers) <= 50 else None
        why = NOT_IN_TARGET + (f", which has {near}" if near else "")
        return replace(use, kind="unused", why=why)
    column = target.columns[key]
    if isinstance(column, pl.Series):
        marks = cells.NO_NUMBER if use.kind in ("number", "date") else cells.EMPTY
        unsure = all(cell in marks for cell in _first(column, 1))
        if unsure and cells.folded(column, marks).null_count() == len(column):
            return replace(use, kind="unused", why=EMPTY_IN_TARGET)
    return use
