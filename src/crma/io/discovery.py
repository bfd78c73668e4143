"""Finding the domains in what the user gave. No image is decoded, and no text is encoded."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from crma import files
from crma.config import limits
from crma.config.settings import ReadOptions, Settings
from crma.data.finding import LEAST_ROWS
from crma.data.raw import ALL_ROWS, RawDomain, column_key, spans
from crma.errors import CrmaError, list_of, plural
from crma.io import folders, outcomes, paths, review, run_folder
from crma.io.tables import formats, layout, media, memory, svmlight
from crma.io.tables.arrays import ARRAY
from crma.tasks import classes, labels
from crma.tasks.regression import Regression

PEEK = 100  # rows
MAYBE_TABLES = (".txt", ".json", ".dat", ".lst", ".list", ".mat")


@dataclass(frozen=True)
class RawDomains:
    sources: dict[str, RawDomain]  # by name
    target: RawDomain  # with no labels
    notes: list[str] = field(default_factory=list)
    target_value: str | None = None  # the target's value in the --domain column, if it is one
    labelled_rows: list[int] = field(default_factory=list)  # the target's rows in --target-labels
    purposes: list[str] = field(default_factory=list)  # why each of them was labelled
    classes: list[str] = field(init=False)  # in the order that they are shown in
    regression: Regression | None = field(init=False)  # whose ranges are then the classes

    def __post_init__(self) -> None:
        # Sorted, so that their order on the command line plays no part.
        sources = {
            name: replace(source, is_source=name != review.TARGET_LABELS)
            for name, source in sorted(self.sources.items())
        }
        true_sources = [source for source in sources.values() if source.is_source]
        if regression := outcomes.regression_of(true_sources, sources.get(review.TARGET_LABELS)):
            sources = {name: outcomes.with_ranges(s, regression) for name, s in sources.items()}
            names = regression.classes
        else:
            sources = unify_label_spellings(sources)
            by_source = {name: source.labels or [] for name, source in sources.items()}
            names = labels.in_order(classes.shared_classes(by_source, exempt=review.TARGET_LABELS))
        for name, value in {"sources": sources, "classes": names, "regression": regression}.items():
            object.__setattr__(self, name, value)

    def with_labels(self, path: Path, options: ReadOptions) -> RawDomains:
        """Return these domains, with the target samples that a file labels as one more source."""
        if review.TARGET_LABELS in self.sources:
            raise CrmaError(f"A source is called {review.TARGET_LABELS} already. Rename it.")
        source, rows, purposes = review.labelled_source(
            path, self.target, self.sources.values(), options
        )
        sources = self.sources | {review.TARGET_LABELS: source}
        return replace(self, sources=sources, labelled_rows=rows, purposes=purposes)


def unify_label_spellings(sources: dict[str, RawDomain]) -> dict[str, RawDomain]:
    """Return the sources with one spelling for each class."""
    changes = labels.respellings(Counter(source.labels) for source in sources.values())

    def respell(source: RawDomain) -> RawDomain:
        changed = sorted(changes.keys() & set(source.labels or ()))
        if not changed:
            return source
        note = (
            f"{source}: took the label {list_of([f'{old} as {changes[old]}' for old in changed])}."
        )
        renamed = [changes.get(label, label) for label in source.labels or ()]
        return replace(source, labels=renamed, notes=[*source.notes, note])

    return {name: respell(source) for name, source in sources.items()}


def find_domains(
    inputs: Any, target: Any, options: Settings, out: Path | None = None
) -> RawDomains:
    """Read the domains. `inputs` is one source, several, or a mapping from names to sources."""
    notes: list[str] = []
    target_path = files.as_path(target) if _is_path(target) else None
    by_value = bool(options.domain) and _is_value(target)
    if target_path and not by_value:
        try:
            _must_exist(target_path)
        except CrmaError as error:
            bare = len(target_path.parts) == 1 and not target_path.suffix
            for path in data_tables(
                [files.as_path(p) for p in _listed(inputs) if _is_path(p)][:bare]
            ):
                next(formats.blocks(path, (), options, PEEK))  # Its own fault may be the cause.
            hint = " If it is a value in a table's column, name that with --domain." * bare
            raise CrmaError(f"{error}{hint}") from None
    sources = _read_sources(
        inputs, target, options, target_path=None if by_value else target_path, out=out, notes=notes
    )
    if not sources:
        raise CrmaError(
            f"There is no source besides the target {target_path or ''}. Give at least one other "
            "table, or a folder that holds a folder of images for each class. To adapt within one "
            "domain, give its train folder as the only source, or split its table with --domain."
        )
    layout.must_have_named(sources.values(), options)
    value = None
    if by_value:
        where = list_of([table.origin for table in sources.values()])
        sources = split(sources, options)
        value = layout.require_domain(
            sources, os.fspath(target) if target_path else str(target), where
        )
        raw = layout.with_ids(sources.pop(value), options)
        if not sources:
            raise CrmaError(f"Every row of {where} is in the target {value}. Add a source's rows.")
    else:
        features = {key for source in sources.values() for key in source.columns}
        (raw,) = blocks(target, options, features, ALL_ROWS, origin="the target")
        if options.domain:
            sources = _without_target_domains(split(sources, options), raw, options.domain, notes)
    for name, source in sources.items():
        sources[name] = source if source.is_folder else layout.with_labels(source, options)
    sources = svmlight.with_one_width(outcomes.for_task(sources, options, notes))
    raw = layout.features_only(raw, options)
    if raw.has_open_width and (first := next(iter(sources.values()))).has_open_width:
        raw = svmlight.with_width(raw, first.columns[ARRAY].shape[1])
    return RawDomains(_without_target_images(raw, sources, notes), raw, notes, value)


def blocks(
    data: Any,
    options: ReadOptions,
    features: Collection[str],
    size: int,
    dated: bool = True,
    origin: str = "the data",
) -> Iterator[RawDomain]:
    """Yield a domain to label in blocks of `size` samples. Data in memory is one block."""
    if _is_path(data):
        data = files.as_path(data)
        looks_like_text = " " in str(data) and len(data.parts) == 1 and not data.suffix
        if looks_like_text and not os.path.exists(data):
            raise CrmaError(f"{data} does not exist. If it is a text to label, put it in a list.")
        if not files.is_table(data):
            listing = folders.list_files(data)
            for span in (parts := spans(len(listing.ids), size)):
                block = replace(listing, ids=listing.ids[span]).to_raw()
                yield replace(block, partial=len(parts) > 1)
            return
    for table in layout.blocks(data, origin, options, features, size=size, has_dates=dated):
        yield layout.with_ids(table, options) if table.names else table


def split(tables: Mapping[str, RawDomain], options: ReadOptions) -> dict[str, RawDomain]:
    """Return the domains in tables that have a --domain column."""
    assert options.domain
    domains: dict[str, RawDomain] = {}
    for table in tables.values():
        for value, rows in layout.split_by_domain(table, options.domain).items():
            if same := layout.match_domain(domains, value):
                raise CrmaError(
                    f"Both {domains[same].origin} and {table.origin} have rows of {value}. Put "
                    "them in one table, or leave out --domain to make each table a domain."
                )
            domains[value] = rows
    return domains


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _listed(inputs: Any) -> Sequence[Any]:
    return inputs if isinstance(inputs, list | tuple) else [inputs]


def _is_value(target: Any) -> bool:
    """Return whether the target is a value of the --domain column, rather than data."""
    if _is_path(target):
        path = files.as_path(target)
        return not files.is_table(path) and not (path.is_dir() and len(path.parts) > 1)
    return not hasattr(target, "__len__") and not isinstance(target, Iterable)


def _must_exist(path: Path) -> None:
    if not files.is_table(path):
        folders.must_exist(path)


def _read_sources(
    inputs: Any,
    target: Any,
    options: ReadOptions,
    *,
    target_path: Path | None,
    out: Path | None,
    notes: list[str],
) -> dict[str, RawDomain]:
    """Return the sources by name, without the target if it is among them."""
    inputs = memory.as_pairs(inputs)
    if isinstance(inputs, Mapping):
        named = {str(name): data for name, data in inputs.items()}
    else:
        is_one = _is_path(inputs) or hasattr(inputs, "shape") or not isinstance(inputs, Iterable)
        is_one = is_one or memory.is_pair(inputs) or memory.is_dataset(inputs)
        named = {f"source_{i}": data for i, data in enumerate([inputs] if is_one else inputs, 1)}
    if len(named) > 1 and not _is_path(target):
        x = target[0] if memory.is_pair(target) else target
        named = {n: d for n, d in named.items() if (d[0] if memory.is_pair(d) else d) is not x}
    in_memory = {name: data for name, data in named.items() if not _is_path(data)}
    _must_be_few(in_memory)
    on_disk = {name: files.as_path(data) for name, data in named.items() if _is_path(data)}
    sources = {name: layout.read(data, name, options) for name, data in in_memory.items()}
    by_path = _read_paths(list(on_disk.values()), target_path, options, out=out, notes=notes)
    if isinstance(inputs, Mapping):
        return sources | {name: by_path[path] for name, path in on_disk.items() if path in by_path}
    roots = [Path(source.origin) for source in by_path.values()]
    return sources | dict(zip(paths.source_names(roots), by_path.values(), strict=True))


def _read_paths(
    inputs: list[Path],
    target: Path | None,
    options: ReadOptions,
    *,
    out: Path | None,
    notes: list[str],
) -> dict[Path, RawDomain]:
    for path in inputs:
        _must_exist(path)
    inputs = [path for path in inputs if not run_folder.is_output(path, out)]
    inputs = paths.without_target(inputs, target, notes)
    # Beside folders of images, a stray table is a source only if tables are expected.
    expected = options.label or options.domain or (target and files.is_table(target))
    tables = data_tables(inputs) if expected or not any(map(Path.is_dir, inputs)) else []
    _must_be_few([*tables, *filter(Path.is_dir, inputs)])
    sources = {path: layout.read(path, str(path), options) for path in tables}
    notes += [note for table in [*sources.values()][:1] if (note := _of_unused_images(table))]
    listed = {os.path.dirname(p) for table in sources.values() for p in _image_files(table) if p}
    for path in inputs:
        if path in tables:
            continue
        if path.suffix.lower() in files.COMPRESSIONS and (
            len(inputs) == 1 or files.is_table_name(path.stem)
        ):
            raise CrmaError(f"{path} is compressed. Unpack it, and give the table itself.")
        if not path.is_dir():
            notes.append(f"{path} is not a folder or a table of samples, so it is not a source.")
        elif any(Path(folder).is_relative_to(path.resolve()) for folder in listed):
            notes.append(f"{path} holds the images that a table lists, so it is not a source too.")
        elif listing := paths.list_source(path, target, notes):
            sources[path] = listing.to_raw(labelled=True)
    unknown = [str(path) for path in inputs if path.is_file() and not files.is_table(path)]
    if unknown and not sources:
        raise CrmaError(
            f"crma cannot read this type of file as a source: {list_of(unknown, 3)}. Give "
            f"{files.TABLES}, or a folder of class folders of images or sounds."
        )
    return sources


def _must_be_few(sources: Collection[Any]) -> None:
    fix = "Give each place as one source, and not its classes or its files."
    limits.at_most(limits.DOMAINS, len(sources), "There are {} sources", fix)


def data_tables(inputs: Sequence[Path]) -> list[Path]:
    """Return the tables, without files such as `README.txt` or Excel's lock files."""
    tables = [path for path in inputs if files.is_table(path) and not path.name.startswith("~$")]
    return [path for path in tables if path.suffix.lower() not in MAYBE_TABLES] or tables


def _of_unused_images(table: RawDomain) -> str | None:
    """A table may describe the images beside it, without their paths."""
    if not table.names or table.channels or len(table) < LEAST_ROWS or _image_files(table):
        return None
    if not (folder := folders.holding_images(table.folder, len(table))):
        return None
    return (
        f"{table.origin} has no column of paths, so no image in {folder} is used. To learn from "
        "those images, add a column with each one's path."
    )


def _image_files(raw: RawDomain) -> list[str | None]:
    """Return the real path of each sample's image, or [] if no column holds images."""
    for key, column in raw.columns.items():
        if media.holds_images(column) or media.holds_audio(column):
            images = media.items(raw, key)
            return [os.path.realpath(path) if isinstance(path, str) else None for path in images]
    return []


def _without_target_images(
    target: RawDomain, sources: dict[str, RawDomain], notes: list[str]
) -> dict[str, RawDomain]:
    """Remove the target's own images from the sources, since a manifest may list them too."""
    if not any(raw.names for raw in (target, *sources.values())):
        return sources
    in_target, kept = set(_image_files(target)) - {None}, {}
    for name, source in sources.items():
        shared = [path in in_target for path in _image_files(source)] if in_target else []
        if any(shared):
            notes.append(f"{source}: left out {plural(sum(shared), 'file')} of the target.")
            source = source.take(np.flatnonzero(np.logical_not(shared)))
        if len(source):
            kept[name] = source
    if not kept:
        raise CrmaError(f"Every source file is also in {target}. Give other sources.")
    return kept


def _without_target_domains(
    sources: dict[str, RawDomain], target: RawDomain, column: str, notes: list[str]
) -> dict[str, RawDomain]:
    """Remove the sources that the target's --domain column names, unless none would be left."""
    if column_key(column) not in target.columns:
        return sources
    keys = set(map(classes.class_key, set(layout.texts(target, column, "--domain"))))
    others = {name: raw for name, raw in sources.items() if classes.class_key(name) not in keys}
    if others and (removed := sorted(sources.keys() - others.keys())):
        notes.append(f"The target has rows of {list_of(removed)}, which is therefore not a source.")
    return others or sources
