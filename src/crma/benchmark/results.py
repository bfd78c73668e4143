"""A benchmark's table, for the terminal and as Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from crma import files
from crma.benchmark.grid import Cell
from crma.io.predictions import as_text
from crma.progress import duration

ORACLE = "An oracle row takes each target's best source, by the target's labels. No user could."


@dataclass(frozen=True)
class Figure:
    """Accuracy in percent, over seeds."""

    mean: float
    spread: float | None  # the standard deviation, if there are several seeds

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.spread is None else f" ± {self.spread:.1f}")


@dataclass(frozen=True)
class Line:
    title: str
    figures: list[Figure]  # for each target, then their mean
    seconds: float  # for one target and seed
    sources: list[str | None]  # that the oracle took, for each target
    paper: list[float] | None


@dataclass(frozen=True)
class Results:
    targets: list[str]
    seeds: int
    lines: list[Line]
    collapsed: list[str]  # the runs behind the figures that did, in words

    @classmethod
    def of(cls, cells: Sequence[Cell], paper: Mapping[str, Mapping[str, float]]) -> Results:
        """`paper` has published figures by row title and target, for rows that have any."""
        targets = list(dict.fromkeys(cell.target for cell in cells))
        seeds = len({cell.seed for cell in cells})
        lines, collapsed = [], list[str]()
        for title in dict.fromkeys(cell.row for cell in cells):
            own = [cell for cell in cells if cell.row == title]
            best = [_best([cell for cell in own if cell.target == target]) for target in targets]
            for target, runs in zip(targets, best, strict=True):
                if times := sum(cell.collapsed for cell in runs):
                    collapsed.append(
                        f"{title} on {target}" + f" ({times} of {seeds})" * (seeds > 1)
                    )
            by_seed = [[100 * cell.accuracy for cell in runs] for runs in best]
            by_seed.append([fmean(each) for each in zip(*by_seed, strict=True)])
            figures = [Figure(fmean(each), stdev(each) if seeds > 1 else None) for each in by_seed]
            published = [paper[title][target] for target in targets] if title in paper else None
            lines.append(
                Line(
                    title,
                    figures,
                    sum(cell.seconds for cell in own) / len(targets) / seeds,
                    [runs[0].source for runs in best],
                    published and [*published, fmean(published)],
                )
            )
        return cls(targets, seeds, lines, collapsed)

    def caption(self) -> str:
        spread = f"mean ± standard deviation over {self.seeds} seeds"
        oracle = f" {ORACLE}" if any(line.sources[0] for line in self.lines) else ""
        collapsed = f" Runs that collapsed: {'; '.join(self.collapsed)}." * bool(self.collapsed)
        seeds = spread if self.seeds > 1 else "one seed"
        return " ".join(f"Accuracy in percent, {seeds}.{oracle}{collapsed}".split())

    def table(self) -> list[list[str]]:
        rows = [["Method", *self.targets, "Mean", "Time a run"]]
        for line in self.lines:
            rows.append([line.title, *map(str, line.figures), duration(line.seconds)])
            if line.paper:
                rows.append([f"{line.title}, in the paper", *(f"{x:.1f}" for x in line.paper), ""])
        return rows

    def files(self) -> dict[str, bytes]:
        """By suffix."""
        texts = {"md": self._markdown(), "tex": self._latex(), "csv": self._csv()}
        return {suffix: files.encode(text) for suffix, text in texts.items()}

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

    def _csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(
            ["method", "target", "mean", "std", "seeds", "seconds", "oracle_source", "paper"]
        )
        for line in self.lines:
            for at, (target, figure) in enumerate(
                zip([*self.targets, "Mean"], line.figures, strict=True)
            ):
                writer.writerow(
                    [
                        as_text(line.title),
                        as_text(target),
                        f"{figure.mean:.2f}",
                        "" if figure.spread is None else f"{figure.spread:.2f}",
                        self.seeds,
                        f"{line.seconds:.1f}",
                        as_text([*line.sources, None][at] or ""),
                        f"{line.paper[at]:.1f}" if line.paper else "",
                    ]
                )
        return text.getvalue()


def _best(cells: Sequence[Cell]) -> list[Cell]:
    """One row's cells for one target. Of single sources, those of the best over all seeds."""
    by_source = defaultdict(list)
    for cell in cells:
        by_source[cell.source].append(cell)
    return max(by_source.values(), key=lambda runs: fmean(cell.accuracy for cell in runs))


def _markdown(text: str) -> str:
    return re.sub(r"[\\|*`<>\[\]&]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def _tex(text: str) -> str:
    words = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    marks = words | {mark: "\\" + mark for mark in "&%$#_{}"} | {"±": r"$\pm$"}
    return " ".join(text.split()).translate(str.maketrans(marks))
