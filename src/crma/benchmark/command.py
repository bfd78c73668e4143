"""`crma benchmark` from end to end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crma import files
from crma.benchmark import domains, grid, paper, plan, suites
from crma.benchmark.results import Results
from crma.errors import CrmaError, list_of
from crma.io import outcomes
from crma.progress import Reporter

DEFAULT_METHODS, DEFAULT_SEEDS = ("source-only", "crma", "auto"), 3


@dataclass(frozen=True)
class Benchmark:
    data: Path
    out: Path
    methods: Sequence[str] = ()
    protocols: Sequence[str] = ()
    targets: Sequence[str] = ()
    seeds: int | None = None
    suite: str | None = None
    download: bool = False
    preset: str | None = None
    study: str | None = None
    shard: tuple[int, int] = (1, 1)
    overwrite: bool = False
    quiet: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)

    def run(self) -> tuple[Results, list[Path]] | None:
        """Return the results and the files written, or None for a shard, which is incomplete."""
        if self.study and (self.methods or self.protocols):
            raise CrmaError("A study has its own rows. Leave out --methods and --protocols.")
        if self.download and not self.suite:
            raise CrmaError("--download needs a --suite, to know what to fetch.")
        if self.study:
            rows = plan.study(self.study)
        else:
            rows = plan.comparison(self.methods or DEFAULT_METHODS, self.protocols)
        settings = plan.settings(rows, self.options, self.preset)
        grid.must_be_free(self.out, overwrite=self.overwrite)
        reporter, published = Reporter(self.quiet), {}
        if self.suite:
            splits = suites.read(self.suite, self.data, reporter, fetch=self.download)
            if wrong := suites.differences(self.suite, splits):
                reporter.note(f"This is not all of {self.suite} as published: {list_of(wrong, 6)}.")
            elif self.suite == self.preset and self.options.keys() <= {"device"}:
                published = paper.figures(self.suite)
        else:
            splits = domains.read(self.data, self.out, settings[0])
            for each in settings[1:]:  # Any method that cannot do the task is refused at once.
                outcomes.for_task({name: s.source for name, s in splits.items()}, each, [])
        targets = domains.chosen(splits, self.targets, self.data)
        seeds = range(self.seeds or (plan.PRESET_SEEDS if self.preset else DEFAULT_SEEDS))
        runs = grid.Grid(splits, targets, rows, settings, seeds=seeds, out=self.out)
        cells = runs.run(reporter, overwrite=self.overwrite, shard=self.shard)
        if self.shard[1] > 1:
            return None
        results, written = Results.of(cells, published), []
        for suffix, content in results.files().items():
            written.append(self.out / f"{self.study or 'results'}.{suffix}")
            files.write(written[-1], content)
        return results, written + self._draw(runs, results, reporter)

    def _draw(self, runs: grid.Grid, results: Results, reporter: Reporter) -> list[Path]:
        if self.study not in ("ablation", "lambda"):
            return []
        from crma.benchmark import figures

        if self.study == "lambda":
            figures.lambda_sweep(results, self.out / "lambda.png")
            return [self.out / "lambda.png"]
        paths = [runs.folder(t, runs.rows[0], 0).with_name("tsne.png") for t in runs.targets]
        for target, path in zip(runs.targets, paths, strict=True):
            reporter.info(f"Drawing {path}")
            figures.tsne_panels(runs, target, path, Reporter(quiet=True))
        return paths
