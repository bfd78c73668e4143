"""`crma benchmark` from end to end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crma import files
from crma.benchmark import domains, grid, paper, plan, suites
from crma.benchmark.results import Results
from crma.errors import CrmaError, some
from crma.progress import Reporter

USUAL_METHODS, USUAL_SEEDS = ("source-only", "crma", "auto"), 3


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
        """The table, and the files that hold it and its figures. A shard has no whole table."""
        if self.study and (self.methods or self.protocols):
            raise CrmaError("A study has its own rows. Leave out --methods and --protocols.")
        if self.download and not self.suite:
            raise CrmaError("--download needs a --suite, to know what to fetch.")
        if self.study:
            rows = plan.study(self.study)
        else:
            rows = plan.comparison(self.methods or USUAL_METHODS, self.protocols)
        settings = plan.settings(rows, self.options, self.preset)
        grid.must_be_free(self.out, self.overwrite)
        reporter, published = Reporter(self.quiet), {}
        if self.suite:
            found = suites.read(self.suite, self.data, self.download, reporter)
            if odd := suites.differences(self.suite, found):
                reporter.note(f"This is not all of {self.suite} as published: {some(odd, 6)}.")
            elif self.suite == self.preset and self.options.keys() <= {"device"}:
                published = paper.figures(self.suite)
        else:
            found = domains.read(self.data, self.out, settings[0])
        targets = domains.chosen(found, self.targets, self.data)
        seeds = range(self.seeds or (plan.PRESET_SEEDS if self.preset else USUAL_SEEDS))
        whole = grid.Grid(found, targets, rows, settings, seeds, self.out)
        cells = whole.run(reporter, self.overwrite, self.shard)
        if self.shard[1] > 1:
            return None
        results, written = Results.of(cells, published), []
        for suffix, content in results.files().items():
            written.append(self.out / f"{self.study or 'results'}.{suffix}")
            files.write(written[-1], content)
        return results, written + self._draw(whole, results, reporter)

    def _draw(self, whole: grid.Grid, results: Results, reporter: Reporter) -> list[Path]:
        if self.study not in ("ablation", "lambda"):
            return []
        from crma.benchmark import figures

        if self.study == "lambda":
            figures.lambda_sweep(results, self.out / "lambda.png")
            return [self.out / "lambda.png"]
        paths = [whole.folder(t, whole.rows[0], 0).with_name("tsne.png") for t in whole.targets]
        for target, path in zip(whole.targets, paths, strict=True):
            reporter.say(f"Drawing {path}")
            figures.tsne_panels(whole, target, path, Reporter(quiet=True))
        return paths
