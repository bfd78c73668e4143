"""The labelled domains of a benchmark, from a user's folder or table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from crma import files
from crma.config.settings import ReadOptions, Settings
from crma.data.raw import RawDomain
from crma.errors import CrmaError
from crma.io import discovery, folders, outcomes, paths, run_folder
from crma.io.tables import layout, svmlight
from crma.tasks import classes


@dataclass(frozen=True)
class Split:
    """A domain in each of its roles. Where it has no held-out part, all three are the same."""

    source: RawDomain
    target: RawDomain  # to adapt to. The grid takes its labels away.
    test: RawDomain


def subsample(raw: RawDomain, size: int) -> RawDomain:
    """Return up to `size` random samples, which are the same for every seed and method."""
    return raw.take(np.sort(np.random.default_rng(0).permutation(len(raw))[:size]))


def chosen(known: Collection[str], targets: Sequence[str], data: Path) -> list[str]:
    """Return the domains that `targets` name, by name or by path, or all if it is empty."""
    names = (
        layout.match_domain(known, t) or layout.require_domain(known, _name(t), str(data))
        for t in targets
    )
    return list(dict.fromkeys(names)) or list(known)


def _name(path: str) -> str:
    return Path(path).stem if Path(path).is_file() else Path(path).name


def read(data: Path, out: Path, options: Settings) -> dict[str, Split]:
    if files.is_table(data):
        if not options.domain:
            raise CrmaError(f"Name the column that splits {data} into domains, with --domain.")
        table = layout.read(data, str(data), options)
        splits = _table_splits(discovery.split({"": table}, options), options)
    else:
        folders.must_exist(data)
        entries = sorted(data.iterdir()) if data.is_dir() else []
        entries = [p for p in entries if not files.is_clutter(p.name)]
        entries = [p for p in entries if not run_folder.is_output(p, out)]
        entries = [p for p in entries if p.resolve() != out.resolve()]
        tables = discovery.data_tables(entries)
        if tables and (options.label or options.domain or sum(map(Path.is_dir, entries)) < 2):
            raws = [layout.read(path, str(path), options) for path in tables]
            named = svmlight.with_one_width(
                dict(zip(paths.source_names(tables), raws, strict=True))
            )
            named = discovery.split(named, options) if options.domain else named
            splits = _table_splits(named, options)
        else:
            splits = {path.name: folder(path) for path in entries if path.is_dir()}
    if len(splits) < 2 or all(classes.class_key(name) in folders.SPLITS for name in splits):
        raise CrmaError(
            f"{data} does not hold two or more domains. Give a folder of tables, a folder of "
            "domains that each hold class folders, or one table with --domain."
        )
    sources = outcomes.for_task({name: split.source for name, split in splits.items()}, options, [])
    if outcomes.regression_of(sources.values()):
        return {
            name: Split(
                sources[name], split.target, outcomes.with_outcomes(split.test, options.label)
            )
            for name, split in splits.items()
        }
    sources = discovery.unify_label_spellings(sources)
    classes.shared_classes({name: source.labels or [] for name, source in sources.items()})
    return splits


def _table_splits(tables: Mapping[str, RawDomain], options: ReadOptions) -> dict[str, Split]:
    layout.must_have_named(tables.values(), options)
    labelled = (layout.with_labels(layout.with_ids(t, options), options) for t in tables.values())
    return {name: Split(raw, raw, raw) for name, raw in zip(tables, labelled, strict=True)}


def folder(path: Path) -> Split:
    listing = folders.list_files(path)
    train, test = folders.labelled(listing), folders.labelled(listing, folders.HELD_OUT)
    raw = train.to_raw(labelled=True)
    return Split(raw, raw, test.to_raw(labelled=True))
