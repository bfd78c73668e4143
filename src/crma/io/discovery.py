"""Working out which domains there are in what a user gave. No image is decoded or text encoded."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from crma import files
from crma.config import limits
from crma.config.settings import ReadOptions, Settings
from crma.data.raw import WHOLE, RawDomain, column_key, spans
from crma.errors import CrmaError, count, some
from crma.io import folders, paths, review, run_folder
from crma.io.tables import kinds, layout, memory
from crma.tasks import classes, labels

PACKED = (".gz", ".zip", ".bz2", ".xz", ".zst")


@dataclass(frozen=True)
class RawDomains:
    sources: dict[str, RawDomain]  # by name
    target: RawDomain  # with no labels
    notes: list[str] = field(default_factory=list)
    target_value: str | None = None  # of the --domain column, if that is what the target is
    labelled_rows: list[int] = field(default_factory=list)  # of the target, by --target-labels
    classes: list[str] = field(init=False)  # in the order that they are shown in

    def __post_init__(self) -> None:
        # Sorted, so that their order on the command line plays no part.
        object.__setattr__(self, "sources", spelt_alike(dict(sorted(self.sources.items()))))
        spelt = {name: source.labels or [] for name, source in self.sources.items()}
        shared = classes.shared_classes(spelt, exempt=review.SOURCE)
        object.__setattr__(self, "classes", labels.in_order(shared))

    def with_labels(self, path: Path, options: ReadOptions) -> RawDomains:
        """With the target's samples that a file labels as one more source."""
        if review.SOURCE in self.sources:
            raise CrmaError(f"A source is called {review.SOURCE} already. Rename it.")
        own, rows = review.source(path, self.target, self.sources.values(), options)
        return replace(self, sources=self.sources | {review.SOURCE: own}, labelled_rows=rows)


def spelt_alike(sources: dict[str, RawDomain]) -> dict[str, RawDomain]:
    """Return the sources with one spelling for each class."""
    changes = labels.respellings(Counter(source.labels) for source in sources.values())

    def respelt(source: RawDomain) -> RawDomain:
        own = sorted(changes.keys() & set(source.labels or ()))
        if not own:
            return source
        note = f"{source}: took the label {some([f'{old} as {changes[old]}' for old in own])}."
        spelt = [changes.get(label, label) for label in source.labels or ()]
        return replace(source, labels=spelt, notes=[*source.notes, note])

    return {name: respelt(source) for name, source in sources.items()}


def must_have_classes(sources: Collection[RawDomain], options: ReadOptions) -> None:
    """Refuse labels that are a quantity, unless the user has said that they are classes."""
    if isinstance(options, Settings) and not options.task:
        tables = [source for source in sources if source.noun != "image"]
        where = some(list(dict.fromkeys(table.origin for table in tables)), 3)
        labels.must_be_classes(Counter(chain(*(table.labels or () for table in tables))), where)


def find_domains(
    given: Any, target: Any, options: ReadOptions, out: Path | None = None
) -> RawDomains:
    """`given` is one source, several, or a mapping from their names."""
    notes: list[str] = []
    target_path = files.as_path(target) if _is_path(target) else None
    by_value = bool(options.domain) and _is_value(target)
    if target_path and not by_value:
        try:
            _must_exist(target_path)
        except CrmaError as error:
            bare = len(target_path.parts) == 1 and not target_path.suffix
            hint = " If it is a value in a table's column, name that with --domain." * bare
            raise CrmaError(f"{error}{hint}") from None
    found = _sources(given, target, None if by_value else target_path, options, out, notes)
    if not found:
        raise CrmaError(
            f"There is no source besides the target {target_path or ''}. Give at least one other "
            "table, or folder that holds a folder of images for each class. To adapt within one "
            "domain, give its train folder as the only source, or split its table with --domain."
        )
    layout.must_have_named(found.values(), options)
    whole, value = found, None
    if options.domain and by_value:
        found = split(found, options)
        where = some([table.origin for table in whole.values()])
        value = layout.choose(found, os.fspath(target) if _is_path(target) else str(target), where)
        rows = layout.identified(found.pop(value), options)
        if not found:
            raise CrmaError(f"Every row of {where} is of the target {value}, so none is a source.")
    else:
        features = {key for source in found.values() for key in source.columns}
        rows = read(target, options, features, "the target")
        if options.domain:
            found = _besides(split(found, options), rows, options.domain, notes)
    sources = {name: labelled(source, options) for name, source in found.items()}
    must_have_classes(sources.values(), options)
    rows = layout.unlabelled(rows, options)
    return RawDomains(_without_images_of(rows, sources, notes), rows, notes, value)


def read(
    data: Any, options: ReadOptions, features: Collection[str], origin: str = "the data"
) -> RawDomain:
    """One domain to label: a folder of images, an image, a table, or data in memory."""
    (samples,) = blocks(data, options, features, WHOLE, origin=origin)
    return samples


def blocks(
    data: Any,
    options: ReadOptions,
    features: Collection[str],
    size: int,
    dated: bool = True,
    origin: str = "the data",
) -> Iterator[RawDomain]:
    """The same, with a file or a folder in blocks of `size` samples."""
    if _is_path(data):
        data = files.as_path(data)
        if (
            " " in str(data)
            and len(data.parts) == 1
            and not data.suffix
            and not os.path.exists(data)
        ):
            raise CrmaError(f"{data} does not exist. If it is a text to label, put it in a list.")
        if not files.is_table(data):
            found = folders.images(data)
            for span in (parts := spans(len(found.ids), size)):
                yield replace(replace(found, ids=found.ids[span]).samples(), partial=len(parts) > 1)
            return
    for table in layout.blocks(data, origin, options, features, size, dated):
        yield layout.identified(table, options) if table.names else table


def labelled(source: RawDomain, options: ReadOptions) -> RawDomain:
    return source if source.noun == "image" else layout.labelled(source, options)


def split(tables: Mapping[str, RawDomain], options: ReadOptions) -> dict[str, RawDomain]:
    """The domains in tables that have a --domain column."""
    assert options.domain
    found: dict[str, RawDomain] = {}
    for table in tables.values():
        for value, rows in layout.domains(table, options.domain).items():
            if same := layout.match(found, value):
                raise CrmaError(
                    f"Both {found[same].origin} and {table.origin} have rows of {value}. Put "
                    "them in one table, or leave out --domain to make each table a domain."
                )
            found[value] = rows
    return found


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _is_value(target: Any) -> bool:
    """Whether a target is a value of the --domain column, as against a table of its own."""
    if _is_path(target):
        path = files.as_path(target)
        return not files.is_table(path) and not (path.is_dir() and len(path.parts) > 1)
    return not hasattr(target, "__len__") and not isinstance(target, Iterable)


def _must_exist(path: Path) -> None:
    if not files.is_table(path):
        folders.must_exist(path)


def _sources(
    given: Any,
    target: Any,
    path: Path | None,
    options: ReadOptions,
    out: Path | None,
    notes: list[str],
) -> dict[str, RawDomain]:
    """The sources, less the `target` if it is among them. `path` is its file or folder."""
    if isinstance(given, Mapping):
        named = {str(name): each for name, each in given.items()}
    else:
        one = _is_path(given) or hasattr(given, "shape") or not isinstance(given, Iterable)
        several = [given] if one or memory.is_pair(given) or memory.is_dataset(given) else given
        named = {f"source_{at + 1}": each for at, each in enumerate(several)}
    if len(named) > 1 and not _is_path(target):
        own = target[0] if memory.is_pair(target) else target
        named = {n: e for n, e in named.items() if (e[0] if memory.is_pair(e) else e) is not own}
    _must_be_few([each for each in named.values() if not _is_path(each)])
    on_disk = {name: files.as_path(each) for name, each in named.items() if _is_path(each)}
    found = {
        name: layout.read(each, name, options)
        for name, each in named.items()
        if name not in on_disk
    }
    read = _from_paths(list(on_disk.values()), path, options, out, notes)
    if isinstance(given, Mapping):
        return found | {name: read[path] for name, path in on_disk.items() if path in read}
    roots = [Path(source.origin) for source in read.values()]
    return found | dict(zip(paths.source_names(roots), read.values(), strict=True))


def _from_paths(
    given: Sequence[Path],
    target: Path | None,
    options: ReadOptions,
    out: Path | None,
    notes: list[str],
) -> dict[Path, RawDomain]:
    for path in given:
        _must_exist(path)
    given = [path for path in given if not run_folder.is_output(path, out)]
    given = paths.besides_target(given, target, notes)
    # Beside folders of images, a stray table is a source only if tables are expected.
    expected = options.label or options.domain or (target and files.is_table(target))
    tables = data_tables(given) if expected or not any(map(Path.is_dir, given)) else []
    _must_be_few([*tables, *filter(Path.is_dir, given)])
    found = {path: layout.read(path, str(path), options) for path in tables}
    listed = {os.path.dirname(p) for table in found.values() for p in _image_files(table) if p}
    for path in given:
        if path in tables:
            continue
        if path.suffix.lower() in PACKED and files.is_table_name(path.stem):
            raise CrmaError(f"{path} is compressed. Unpack it, and give the table itself.")
        if not path.is_dir():
            notes.append(f"{path} is not a folder or a table of samples, so it is not a source.")
        elif any(Path(folder).is_relative_to(path.resolve()) for folder in listed):
            notes.append(f"{path} holds the images that a table lists, so it is not a source too.")
        elif listing := paths.source(path, target, notes):
            found[path] = listing.samples(labelled=True)
    unknown = [str(path) for path in given if path.is_file() and not files.is_table(path)]
    if unknown and not found:
        raise CrmaError(
            f"crma cannot read this type of file as a source: {some(unknown, 3)}. Give a CSV, TSV, "
            "Parquet, Excel, JSON Lines or .npz file, or a folder of class folders of images."
        )
    return found


def _must_be_few(sources: Sequence[Any]) -> None:
    fix = "Give each place as one source, and not its classes or its files."
    limits.at_most(limits.DOMAINS, len(sources), "There are {} sources", fix)


def data_tables(given: Sequence[Path]) -> list[Path]:
    """Without what a wildcard takes in besides: `README.txt`, or Excel's mark of an open file."""
    tables = [path for path in given if files.is_table(path) and not path.name.startswith("~$")]
    return [path for path in tables if path.suffix.lower() not in (".txt", ".json")] or tables


def _image_files(samples: RawDomain) -> list[str | None]:
    """The real path of each sample's image; nothing if there is no column of images."""
    for key, column in samples.columns.items():
        if kinds.holds_images(column):
            found = kinds.pictures(samples, key)
            return [os.path.realpath(path) if isinstance(path, str) else None for path in found]
    return []


def _without_images_of(
    target: RawDomain, sources: dict[str, RawDomain], notes: list[str]
) -> dict[str, RawDomain]:
    """A manifest may list the very files that another domain holds. The target's are no source."""
    if not any(samples.names for samples in (target, *sources.values())):
        return sources
    own, kept = set(_image_files(target)) - {None}, {}
    for name, source in sources.items():
        shared = [path in own for path in _image_files(source)] if own else []
        if any(shared):
            notes.append(f"{source}: left out {count(sum(shared), 'image')} of the target.")
            source = source.take(np.flatnonzero(np.logical_not(shared)))
        if len(source):
            kept[name] = source
    if not kept:
        raise CrmaError(f"Every source image is one of the target, {target}. Give other sources.")
    return kept


def _besides(
    sources: dict[str, RawDomain], target: RawDomain, column: str, notes: list[str]
) -> dict[str, RawDomain]:
    """Without the domains that the target's own rows say they are from, unless that is all."""
    if column_key(column) not in target.columns:
        return sources
    own = set(map(classes.class_key, layout.values_of(target, column)))
    others = {name: rows for name, rows in sources.items() if classes.class_key(name) not in own}
    if others and (gone := sorted(sources.keys() - others.keys())):
        notes.append(f"The target has rows of {some(gone)}, which is therefore not a source.")
    return others or sources
