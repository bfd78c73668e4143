"""Running a benchmark. Every cell is an ordinary run in its own folder, and resumes as runs do."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from itertools import product
from pathlib import Path
from urllib.parse import quote

from crma import files
from crma.benchmark.domains import Split
from crma.benchmark.plan import Row
from crma.config.registry import METRICS
from crma.config.settings import Settings
from crma.diagnostics.truth import Truth
from crma.errors import CrmaError, capitalised
from crma.io import run_folder
from crma.io.discovery import RawDomains
from crma.progress import Reporter, duration
from crma.tasks.metrics import Metric


@dataclass(frozen=True)
class Cell:
    target: str
    method: str
    seed: int
    accuracy: float | None  # None for a regression
    seconds: float
    row: str  # its title
    source: str | None = None  # the only one, under the single-best protocol
    collapsed: bool = False
    metric: str = "accuracy"  # that the table reports
    score: float | None = None  # in that metric

    @property
    def reported(self) -> float:
        return (self.accuracy or 0) if self.score is None else self.score


@dataclass(frozen=True)
class Grid:
    domains: Mapping[str, Split]
    targets: Sequence[str]
    rows: Sequence[Row]
    settings: Sequence[Settings]  # of each row
    _: KW_ONLY
    seeds: Sequence[int]
    out: Path

    def folder(self, target: str, row: Row, seed: int, source: str | None = None) -> Path:
        suffix = f"-from-{_folder_name(source)}" if source else ""
        target_folder = _folder_name(target) if self.settings[0].domain else target
        return self.out / target_folder / f"{row.name}{suffix}-seed{seed}"

    def run(self, reporter: Reporter, *, overwrite: bool, shard: tuple[int, int]) -> list[Cell]:
        """Train and score the cells; with a `shard` (i, n), the i-th of n shares of them."""
        from crma import pipeline
        from crma.model import scoring

        self.out.mkdir(parents=True, exist_ok=True)
        if not run_folder.is_benchmark(self.out):
            self._record([])
        rows = list(zip(self.rows, self.settings, strict=True))
        order = [
            (seed, target, row, settings, source)
            for seed, target, (row, settings) in product(self.seeds, self.targets, rows)
            for source in (self._others(target) if row.single_best else [None])
        ]
        if shard[1] > 1:  # by row, so that each share gets its part of the slow methods
            order = sorted(order, key=lambda cell: cell[2].title)[shard[0] - 1 :: shard[1]]
        cache, cells = pipeline.DataCache(), list[Cell]()
        for seed, target, row, settings, source in order:
            title = f"{target}, {row.title}{f' from {source}' if source else ''}, seed {seed}"
            reporter.info(f"\n[{len(cells) + 1} of {len(order)}] {title}")
            names = [source] if source else self._others(target)
            sources = {name: self.domains[name].source for name in names}
            if source and settings.epochs:  # as many steps as all the sources together get
                largest = max(len(self.domains[name].source) for name in self._others(target))
                epochs = settings.epochs * largest / len(sources[source])
                settings = replace(settings, epochs=epochs)
            split = self.domains[target]
            unlabelled = replace(split.target, labels=None)
            target_value = target if settings.domain else None
            domains = RawDomains(sources, unlabelled, target_value=target_value)
            path = self.folder(target, row, seed, source)
            folder = run_folder.RunFolder(path, overwrite, reuse=True)
            model = pipeline.run(
                domains, replace(settings, seed=seed), reporter=reporter, folder=folder, cache=cache
            )
            context = model.read_context(reporter)
            (test,) = cache.read(model.spec.preprocessor, [split.test], context)
            predictions = model.classify(split.test, reporter, test.chunks())
            scores = scoring.scored(model, predictions, Truth(split.test), reporter)
            seconds, verdict = model.summary["seconds"], model.summary["verdict"]
            collapsed = bool(verdict and verdict["collapse"] and verdict["collapse"]["certain"])
            metric = _reported_metric(model.is_regression, settings)
            measured = scores.metrics.get(metric.headline)
            if not (measured or model.is_regression):
                raise CrmaError(
                    f"{scores.data} has one class only, and so no {metric.title}. "
                    "Leave it out of --targets."
                )
            score = measured["value"] if measured else getattr(scores, metric.headline)
            cell = Cell(
                target,
                row.method,
                seed,
                getattr(scores, "accuracy", None),
                seconds,
                row.title,
                source,
                collapsed,
                metric.name,
                score,
            )
            cells.append(cell)
            if verdict and collapsed:
                reporter.info(verdict["text"])
            shown = metric.shown(score) if model.is_regression else f"{score:.1%}"
            reporter.info(
                f"{capitalised(metric.title)} {shown} on {scores.data}, in {duration(seconds)}"
            )
            if shard[1] == 1:
                self._record(cells)
        return cells

    def _others(self, target: str) -> list[str]:
        return [name for name in self.domains if name != target]

    def _record(self, cells: Sequence[Cell]) -> None:
        content = files.json_bytes([asdict(cell) for cell in cells])
        files.write(self.out / run_folder.BENCHMARK, content, shared=True)


def _reported_metric(is_regression: bool, settings: Settings) -> type[Metric]:
    """Any kind of accuracy is reported as the plain one."""
    metric = METRICS[settings.metric or ("mae" if is_regression else "accuracy")]
    return METRICS["accuracy"] if metric.is_an_accuracy else metric


def must_be_free(out: Path, *, overwrite: bool) -> None:
    if out.is_file() or not (overwrite or files.is_vacant(out) or run_folder.is_benchmark(out)):
        raise CrmaError(f"{out} holds something other than a benchmark. Choose another --out.")


def _folder_name(name: str) -> str:
    """Return a safe folder name for a value from a table, which may hold anything."""
    return quote(name, safe=" ").replace(".", "%2E")
