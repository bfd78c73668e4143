"""Each domain as the target in turn, for several methods and seeds.

Every cell of the grid is an ordinary run in its own folder, so a benchmark resumes as runs do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from crma import files, runs
from crma.data import domains, folders, survey
from crma.data.folders import Listing
from crma.errors import CrmaError, some, suggestion
from crma.evaluation import score
from crma.progress import Reporter, duration
from crma.settings import METHOD_OPTIONS, Settings, names


@dataclass(frozen=True)
class Cell:
    target: str
    method: str
    seed: int
    accuracy: float
    seconds: float


@dataclass(frozen=True)
class Split:
    train: Listing
    test: Listing  # the same listing, where a domain has no held-out folder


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
    found = _domains(data, out)
    targets = [Path(name).name for name in targets]  # a domain may be given by its path
    for name in targets:
        if name not in found:
            raise CrmaError(
                f"{data} has no domain {name}: it has {some(list(found), 12)}."
                + suggestion(name, found)
            )

    from crma import job

    out.mkdir(parents=True, exist_ok=True)
    if not runs.is_benchmark(out):
        files.write(out / runs.BENCHMARK, files.json_bytes([]))
    read = cache(domains.read)  # each image is decoded once for the whole grid
    order = list(product(seeds, dict.fromkeys(targets or found), methods))
    cells: list[Cell] = []
    for seed, target, method in order:
        reporter.say(f"\n[{len(cells) + 1} of {len(order)}] {target}, {method}, seed {seed}")
        sources = {name: split.train for name, split in found.items() if name != target}
        task = survey.Survey(sources, found[target].train, notes=[])
        folder = runs.RunFolder(out / target / f"{method}-seed{seed}", overwrite, reuse=True)
        model = job.run(task, grid[method, seed], folder, reporter, read)
        test = read(found[target].test, model.blueprint.image_size, reporter)
        scores = score(
            model.classify(test.listing, reporter, test.chunks()), test.listing, reporter
        )
        seconds = model.summary.get("seconds", 0.0)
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


def _domains(data: Path, out: Path) -> dict[str, Split]:
    folders.must_exist(data)
    found = {}
    for path in sorted(data.iterdir()) if data.is_dir() else []:
        ours = path.resolve() == out.resolve() or runs.is_benchmark(path) or runs.is_run(path)
        if path.is_dir() and not files.is_clutter(path.name) and not ours:
            listing = folders.images(path)
            train, test = folders.labelled(listing), folders.labelled(listing, folders.HELD_OUT)
            found[path.name] = Split(train, train if test.root == train.root else test)
    if len(found) < 2 or all(folders.class_key(name) in folders.SPLITS for name in found):
        raise CrmaError(
            f"{data} is not a folder of domains. Give a folder with two or more domains in it, "
            "each of which holds class folders."
        )
    survey.classes({name: split.train.labels() for name, split in found.items()})
    return found
