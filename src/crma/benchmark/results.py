"""A benchmark's table, for the terminal and as Markdown, LaTeX and CSV."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from crma import files
from crma.benchmark.grid import Cell
from crma.config.registry import METRICS
from crma.errors import capitalised
from crma.io.predictions import escape_formula
from crma.progress import duration
from crma.tasks.error_metrics import ErrorMetric

ORACLE = "An oracle row takes each target's best source, by the target's labels. No user could."


@dataclass(frozen=True)
class Score:
    """A score in percent, or a regression's error, over seeds."""

    mean: float
    std: float | None  # if there are several seeds
    is_error: bool = False

    def __str__(self) -> str:
        shown = ErrorMetric.shown if self.is_error else "{:.1f}".format
        return " ± ".join(shown(x) for x in (self.mean, self.std) if x is not None)

    def cells(self) -> list[str]:
        form = ".6g" if self.is_error else ".2f"
        return ["" if x is None else format(x, form) for x in (self.mean, self.std)]


@dataclass(frozen=True)
class Line:
    title: str
    scores: list[Score]  # for each target, then their mean
    seconds: float  # for one target and seed
    sources: list[str | None]  # that the oracle took, for each target
    paper: list[float] | None


@dataclass(frozen=True)
class Results:
    targets: list[str]
    seeds: int
    lines: list[Line]
    collapsed: list[str]  # descriptions of the runs that collapsed
    measure: str = "Accuracy in percent"

    @classmethod
    def of(cls, cells: Sequence[Cell], paper: Mapping[str, Mapping[str, float]]) -> Results:
        """`paper` has published figures by row title and target, for rows that have any."""
        targets = list(dict.fromkeys(cell.target for cell in cells))
        seeds = len({cell.seed for cell in cells})
        lines, collapsed, metric = [], list[str](), METRICS[cells[0].metric]
        is_error = issubclass(metric, ErrorMetric)
        for title in dict.fromkeys(cell.row for cell in cells):
            row_cells = [cell for cell in cells if cell.row == title]
            best = [_of_best_source([c for c in row_cells if c.target == t]) for t in targets]
            for target, runs in zip(targets, best, strict=True):
                if n_collapsed := sum(cell.collapsed for cell in runs):
                    how_often = f" ({n_collapsed} of {seeds})" if seeds > 1 else ""
                    collapsed.append(f"{title} on {target}{how_often}")
            by_seed = [[cell.reported * (1 if is_error else 100) for cell in runs] for runs in best]
            by_seed.append([fmean(values) for values in zip(*by_seed, strict=True)])
            scores = [Score(fmean(x), stdev(x) if seeds > 1 else None, is_error) for x in by_seed]
            published = [paper[title][target] for target in targets] if title in paper else None
            published = published and [*published, fmean(published)]
            seconds = sum(cell.seconds for cell in row_cells) / len(targets) / seeds
            sources = [runs[0].source for runs in best]
            lines.append(Line(title, scores, seconds, sources, published))
        return cls(
            targets,
            seeds,
            lines,
            collapsed,
            capitalised(metric.title) + " in percent" * (not is_error),
        )

    def caption(self) -> str:
        spread = f"mean ± standard deviation over {self.seeds} seeds"
        oracle = f" {ORACLE}" if any(line.sources[0] for line in self.lines) else ""
        collapsed = f" Runs that collapsed: {'; '.join(self.collapsed)}." * bool(self.collapsed)
        seeds = spread if self.seeds > 1 else "one seed"
        return " ".join(f"{self.measure}, {seeds}.{oracle}{collapsed}".split())

    def table(self) -> list[list[str]]:
        rows = [["Method", *self.targets, "Mean", "Time a run"]]
        for line in self.lines:
            rows.append([line.title, *map(str, line.scores), duration(line.seconds)])
            if line.paper:
                rows.append([f"{line.title}, in the paper", *(f"{x:.1f}" for x in line.paper), ""])
        return rows

    def files(self) -> dict[str, bytes]:
        """Return the content of each file, by its suffix."""
        markdown, latex = files.encode(self._markdown()), files.encode(self._latex())
        return {"md": markdown, "tex": latex, "csv": files.csv_bytes(self._csv_rows())}

    def _markdown(self) -> str:
        header, *rows = ([*map(_markdown, row)] for row in self.table())
        rule = ["---", *["---:"] * (len(header) - 1)]
        lines = (f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
        return f"{_markdown(self.caption())}\n\n{''.join(lines)}"

    def _latex(self) -> str:
        header, *rows = (" & ".join(map(_tex, row)) + r" \\" for row in self.table())
        columns = "l" + "r" * (len(self.targets) + 2)
        start = [
            f"% {self.caption()}",
            r"% Needs \usepackage{booktabs}.",
            rf"\begin{{tabular}}{{{columns}}}",
        ]
        lines = [*start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def _csv_rows(self) -> Iterator[list[str]]:
        yield ["method", "target", "mean", "std", "seeds", "seconds", "oracle_source", "paper"]
        targets = [*self.targets, "Mean"]
        for line in self.lines:
            for i, (target, score) in enumerate(zip(targets, line.scores, strict=True)):
                yield [
                    escape_formula(line.title),
                    escape_formula(target),
                    *score.cells(),
                    str(self.seeds),
                    f"{line.seconds:.1f}",
                    escape_formula([*line.sources, None][i] or ""),
                    f"{line.paper[i]:.1f}" if line.paper else "",
                ]


def _of_best_source(cells: Sequence[Cell]) -> list[Cell]:
    """Return the cells of the source with the best mean, from one row's cells for one target."""
    by_source = defaultdict(list)
    for cell in cells:
        by_source[cell.source].append(cell)
    best = min if issubclass(METRICS[cells[0].metric], ErrorMetric) else max
    return best(by_source.values(), key=lambda runs: fmean(cell.reported for cell in runs))


def _markdown(text: str) -> str:
    return re.sub(r"[\\|*`<>\[\]&]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def _tex(text: str) -> str:
    words = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    marks = words | {mark: "\\" + mark for mark in "&%$#_{}"} | {"±": r"$\pm$"}
    return " ".join(text.split()).translate(str.maketrans(marks))
