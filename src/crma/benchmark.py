"""Each domain as the target in turn, for several methods and seeds.

Every cell of the grid is an ordinary run in its own folder, so a benchmark resumes as runs do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import Any
from urllib.parse import quote

from crma import files, runs, survey
from crma.data import classes, folders, paths
from crma.data.samples import Samples
from crma.errors import CrmaError
from crma.evaluation import score
from crma.progress import Reporter, duration
from crma.options import METHOD_OPTIONS, names
from crma.settings import Layout, Settings
from crma.tables import layout


@dataclass(frozen=True)
class Cell:
    target: str
    method: str
    seed: int
    accuracy: float
    seconds: float


@dataclass(frozen=True)
class Split:
    train: Samples
    test: Samples  # the same samples, where a domain has no held-out folder


def benchmark(
    data: Path,
    out: Path,
    methods: Sequence[str],
    seeds: Sequence[int],
    targets: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> list[Cell]:
    grid = {
        (m, seed): _settings(m, seed, methods, options or {}) for m in methods for seed in seeds
    }
    if out.is_file() or not (overwrite or files.is_vacant(out) or runs.is_benchmark(out)):
        raise CrmaError(f"{out} holds something other than a benchmark. Choose another --out.")
    reporter = Reporter(quiet)
    read_as = next(iter(grid.values())).layout()
    found = _domains(data, out, read_as)
    # A domain may be given by its path.
    targets = [layout.match(found, t) or layout.choose(found, _name(t), str(data)) for t in targets]

    from crma import job

    out.mkdir(parents=True, exist_ok=True)
    if not runs.is_benchmark(out):
        files.write(out / runs.BENCHMARK, files.json_bytes([]))
    read = job.Reader()
    order = list(product(seeds, dict.fromkeys(targets or found), methods))
    cells: list[Cell] = []
    for seed, target, method in order:
        reporter.say(f"\n[{len(cells) + 1} of {len(order)}] {target}, {method}, seed {seed}")
        sources = {name: split.train for name, split in found.items() if name != target}
        rows = replace(found[target].train, labels=None)
        task = survey.Survey(sources, rows, target_value=target if read_as.domain else None)
        place = (
            out / quote(target, safe=" ").replace(".", "%2E") if read_as.domain else out / target
        )
        folder = runs.RunFolder(place / f"{method}-seed{seed}", overwrite, reuse=True)
        model = job.run(task, grid[method, seed], folder, reporter, read)
        (test,) = read([found[target].test], model.blueprint.inputs, model.context(reporter))
        predictions = model.classify(test.samples, reporter, test.chunks())
        scores, seconds = score(predictions, test.samples, reporter), model.summary["seconds"]
        cells.append(Cell(target, method, seed, scores.accuracy, seconds))
        reporter.say(f"Accuracy {scores.accuracy:.1%} on {scores.data}, in {duration(seconds)}")
        files.write(out / runs.BENCHMARK, files.json_bytes([asdict(cell) for cell in cells]))
    return cells


def table(cells: Sequence[Cell]) -> list[list[str]]:
    """A header, a row for each target, then the mean over targets and the time for one."""
    targets, methods, seeds = (
        list(dict.fromkeys(getattr(cell, key) for cell in cells))
        for key in ("target", "method", "seed")
    )
    accuracy = {(cell.target, cell.method, cell.seed): 100 * cell.accuracy for cell in cells}

    def row(title: str, over: Sequence[str]) -> list[str]:
        by_seed = [[fmean(accuracy[t, m, seed] for t in over) for seed in seeds] for m in methods]
        spreads = [f" ± {stdev(values):.1f}" if len(seeds) > 1 else "" for values in by_seed]
        return [title, *(f"{fmean(v):.1f}{s}" for v, s in zip(by_seed, spreads, strict=True))]

    times = [duration(fmean(c.seconds for c in cells if c.method == m)) for m in methods]
    rows = [row(target, [target]) for target in targets]
    return [["Target", *methods], *rows, row("Mean", targets), ["Time a run", *times]]


def _settings(method: str, seed: int, methods: Sequence[str], given: Mapping[str, Any]) -> Settings:
    """A cell's settings. An option of another method in the grid is for that method alone."""
    own = {m: set(names(METHOD_OPTIONS[Settings(method=m).method])) for m in methods}
    foreign = set().union(*own.values()) - own[method]
    options = {key: value for key, value in given.items() if key not in foreign}
    return Settings.of(options | {"method": method, "seed": seed})


def _name(path: str) -> str:
    return Path(path).stem if Path(path).is_file() else Path(path).name


def _domains(data: Path, out: Path, options: Layout) -> dict[str, Split]:
    if files.is_table(data):
        if not options.domain:
            raise CrmaError(f"Name the column that splits {data} into domains, with --domain.")
        found = _tables(survey.split({"": layout.read(data, str(data), options)}, options), options)
    else:
        folders.must_exist(data)
        inside = sorted(data.iterdir()) if data.is_dir() else []
        inside = [p for p in inside if not files.is_clutter(p.name) and not runs.is_output(p, out)]
        inside = [path for path in inside if path.resolve() != out.resolve()]
        tables = survey.data_tables(inside)
        if tables and (options.label or options.domain or sum(map(Path.is_dir, inside)) < 2):
            read = [layout.read(path, str(path), options) for path in tables]
            named = dict(zip(paths.source_names(tables), read, strict=True))
            found = _tables(survey.split(named, options) if options.domain else named, options)
        else:
            found = {path.name: _folder(path) for path in inside if path.is_dir()}
    if len(found) < 2 or all(classes.class_key(name) in folders.SPLITS for name in found):
        raise CrmaError(
            f"{data} does not hold two or more domains. Give a folder of tables, a folder of "
            "domains that each hold class folders, or one table with --domain."
        )
    classes.classes({name: split.train.labels or [] for name, split in found.items()})
    return found


def _tables(tables: Mapping[str, Samples], options: Layout) -> dict[str, Split]:
    layout.must_have_missing(tables.values(), options)
    rows = (
        layout.labelled(layout.identified(table, options), options) for table in tables.values()
    )
    return {name: Split(each, each) for name, each in zip(tables, rows, strict=True)}


def _folder(path: Path) -> Split:
    listing = folders.images(path)
    train, test = folders.labelled(listing), folders.labelled(listing, folders.HELD_OUT)
    return Split(train.samples(labelled=True), test.samples(labelled=True))
