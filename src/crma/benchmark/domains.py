"""The labelled domains of a benchmark, from a user's folder or table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from crma import files
from crma.config.settings import ReadOptions
from crma.data.raw import RawDomain
from crma.errors import CrmaError
from crma.io import discovery, folders, paths, run_folder
from crma.io.tables import layout
from crma.tasks import classes


@dataclass(frozen=True)
class Split:
    """A domain in each of its roles. Where it has no held-out part, all three are the same."""

    source: RawDomain
    target: RawDomain  # to adapt to. The grid takes its labels away.
    test: RawDomain


def chosen(found: Collection[str], targets: Sequence[str], data: Path) -> list[str]:
    """The domains that `targets` name, by name or by path; all, if they name none."""
    names = (layout.match(found, t) or layout.choose(found, _name(t), str(data)) for t in targets)
    return list(dict.fromkeys(names)) or list(found)


def _name(path: str) -> str:
    return Path(path).stem if Path(path).is_file() else Path(path).name


def read(data: Path, out: Path, options: ReadOptions) -> dict[str, Split]:
    if files.is_table(data):
        if not options.domain:
            raise CrmaError(f"Name the column that splits {data} into domains, with --domain.")
        found = _tables(
            discovery.split({"": layout.read(data, str(data), options)}, options), options
        )
    else:
        folders.must_exist(data)
        inside = sorted(data.iterdir()) if data.is_dir() else []
        inside = [
            p for p in inside if not files.is_clutter(p.name) and not run_folder.is_output(p, out)
        ]
        inside = [path for path in inside if path.resolve() != out.resolve()]
        tables = discovery.data_tables(inside)
        if tables and (options.label or options.domain or sum(map(Path.is_dir, inside)) < 2):
            each = [layout.read(path, str(path), options) for path in tables]
            named = dict(zip(paths.source_names(tables), each, strict=True))
            found = _tables(discovery.split(named, options) if options.domain else named, options)
        else:
            found = {path.name: folder(path) for path in inside if path.is_dir()}
    if len(found) < 2 or all(classes.class_key(name) in folders.SPLITS for name in found):
        raise CrmaError(
            f"{data} does not hold two or more domains. Give a folder of tables, a folder of "
            "domains that each hold class folders, or one table with --domain."
        )
    sources = discovery.spelt_alike({name: split.source for name, split in found.items()})
    discovery.must_have_classes(sources.values(), options)
    classes.shared_classes({name: source.labels or [] for name, source in sources.items()})
    return found


def _tables(tables: Mapping[str, RawDomain], options: ReadOptions) -> dict[str, Split]:
    layout.must_have_named(tables.values(), options)
    rows = (
        layout.labelled(layout.identified(table, options), options) for table in tables.values()
    )
    return {name: Split(each, each, each) for name, each in zip(tables, rows, strict=True)}


def folder(path: Path) -> Split:
    listing = folders.images(path)
    train, test = folders.labelled(listing), folders.labelled(listing, folders.HELD_OUT)
    samples = train.samples(labelled=True)
    return Split(samples, samples, test.samples(labelled=True))
