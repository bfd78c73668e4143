"""The results that the command line prints on stdout."""

import json
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from crma.diagnostics.evaluation import Scores
from crma.diagnostics.regression_scores import RegressionScores
from crma.encoders.cache import Entry
from crma.errors import list_of, plural
from crma.io.review import Review
from crma.io.run_folder import FINDINGS, MODEL, PREDICTIONS, REPORT, SUMMARY, WEIGHTS
from crma.io.summary import Summary, noun_of, size_of
from crma.progress import duration, printable
from crma.reporting import measured

if TYPE_CHECKING:
    from crma.pipeline.dry_run import Preview

MOST_CLASSES, MOST_SOURCES = 50, 8  # A dry run's table must fit a screen.
MOST_NAMES, WIDEST_TEXT = 12, 100  # Longer lists and lines are hard to read.


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def text(message: str = "") -> None:
    _console().print(printable(message), soft_wrap=True)


def paragraph(words: str) -> None:
    width = min(_console().width, WIDEST_TEXT)
    text("\n" + textwrap.fill(words, width, break_long_words=False, break_on_hyphens=False))


def table(rows: Sequence[Sequence[str]]) -> None:
    """Print a table whose first row is the header, and whose first column holds names."""
    drawn = Table(box=None, pad_edge=False, padding=(0, 2))
    for column, title in enumerate(rows[0]):
        is_words = not column or title == "Meaning"
        drawn.add_column(printable(title), justify="left" if is_words else "right", overflow="fold")
    for row in rows[1:]:
        drawn.add_row(*map(printable, row))
    console = _console()
    if not console.is_terminal:  # A file has no width to fit.
        console.width = 1000
    console.print(drawn)


def run_summary(summary: Summary, out: Path, records: Mapping[str, bytes]) -> None:
    from crma.reporting import expectations, words  # They import PyTorch.

    data, verdict, selection = summary["data"], summary["verdict"], summary["auto"]
    noun, findings = noun_of(data["target"]), json.loads(records.get(FINDINGS, b"{}"))
    text(f"\nLabelled {plural(size_of(data['target']), noun)} in {duration(summary['seconds'])}.")
    if scored := words.measured(summary, findings):
        figure, title = words.headline(summary, scored)
        paragraph(
            f"Measured {title} {figure} on {plural(scored['samples'], 'sample')} "
            f"of {scored['data']}. The estimate below was made without those labels."
        )
    meaning = " ".join(expectations.sentences(summary))
    for sentences in (verdict and verdict["text"], meaning, selection and selection["explanation"]):
        if sentences:
            paragraph(sentences)
    for warning in words.warnings(summary, findings):
        paragraph(f"Check: {warning}")
    commonest = sorted(summary["predicted"].items(), key=lambda item: -item[1])
    counts = list_of([f"{name} ({times:,})" for name, times in commonest], MOST_NAMES)
    if not (is_regression := summary["task"] == "regression"):
        text(f"\nPredicted {words.outcome(summary)}: {counts}")
    if not verdict and (never := [name for name, times in commonest if not times]):
        text(f"No {noun} was labelled {list_of(never)}.")
    unfamiliar(summary["unfamiliar"], noun)
    if unreadable := sum(len(d["unreadable"]) for d in (*data["sources"].values(), data["target"])):
        text(f"{plural(unreadable, 'image')} could not be read. {SUMMARY} lists them.")
    if unused := [f"{name} ({why})" for name, why in summary["unused_columns"].items()]:
        text(f"Columns not used: {list_of(unused, MOST_NAMES)}")
    # In an ensemble, the pseudo-label weights belong to only one member, so they are not shown.
    weights = summary["authority"] if summary["sources"] else None
    rows = [["Source", f"{noun.title()}s", *(["Pseudo-label weight"] if weights else [])]]
    for name, source in data["sources"].items():
        rows.append([name, f"{size_of(source):,}", *([f"{weights[name]:.1%}"] if weights else [])])
    text()
    table(rows)
    if weights:
        paragraph(words.PSEUDO_LABEL_WEIGHT)
    text(f"\nThe run is in {out}")
    if REPORT in records:
        shown = "a few of your samples" if "samples" in findings else "none of your samples"
        text(f"  {f'{REPORT}, {FINDINGS}':<31}the report, which shows {shown}")
    columns = "a value and its interval" if is_regression else "a label and a confidence"
    if (rule := summary["decision_rule"]) and rule["positive"] is not None:
        columns = "a label, a confidence and a risk"
    text(
        f"  {PREDICTIONS:<31}{columns} for each target {noun}\n"
        f"  {SUMMARY:<31}these figures, and the settings to repeat the run\n"
        f"  {f'{MODEL}, {WEIGHTS}':<31}the model, for `crma predict` and `crma export`\n"
        f"\nTo measure and improve the model, label a few {noun}s: run `crma label {quoted(out)}` "
        f"for a page, or `crma review {quoted(out)}` for a spreadsheet."
    )


def unfamiliar(n_samples: int, noun: str = "sample") -> None:
    if n_samples:
        text(f"Marked {plural(n_samples, noun)} as unfamiliar. Check for errors or a new class.")


def review(drawn: Review, classes: list[str], run: Path, out: Path) -> None:
    answers = f"one of: {list_of(classes, MOST_NAMES)}" if classes else "the true numbers"
    if drawn.margin is None or drawn.widest_margin is None:
        text(f"Wrote the {plural(len(drawn.ids), 'sample')} that would teach most to {out}.")
        text(f"Fill in its label column with {answers}. Then run:")
        text(f"\n  crma label {quoted(run)} --add {quoted(out)}\n")
        text("and press Retrain, or give the file to `crma adapt --target-labels`.")
        return
    likely, widest = (f"{100 * margin:.0f}" for margin in (drawn.margin, drawn.widest_margin))
    precision = (
        f"That measures the accuracy to about ±{likely} points (a 95% interval), and at worst "
        f"±{widest}.\nFour times as many labels would halve that margin."
    )
    if not classes:
        precision = (
            f"That measures the mean error to about ±{measured.SIZE(drawn.margin)} (a 95% "
            "interval).\nFour times as many labels would halve that margin."
        )
    text(f"Wrote {plural(len(drawn.ids), 'random sample')} to {out}, without their predictions.")
    text(f"Fill in its label column with {answers}. Then run:")
    text(f"\n  crma evaluate {quoted(run)} {quoted(out)}\n")
    text(precision if drawn.widest_margin else "That is every sample, so the score will be exact.")


def quoted(path: Path) -> str:
    return shlex.quote(path.as_posix())


def preview(plan: Preview) -> None:
    text(plan.description + "\n")
    shown = list(plan.classes.items())[:MOST_CLASSES]
    part = "Range" if plan.task == "regression" else "Class"
    if len(plan.sources) <= MOST_SOURCES:
        table([[part, *plan.sources], *([name, *(f"{n:,}" for n in ns)] for name, ns in shown)])
    else:
        rows = [[name, f"{sum(ns):,}", str(sum(map(bool, ns)))] for name, ns in shown]
        table([[part, "Samples", "Sources that have it"], *rows])
    if more := len(plan.classes) - len(shown):
        text(f"and {plural(more, 'more class')}")
    stages = ", ".join(f"{stage} {duration(s)}" for stage, s in plan.seconds.items() if s >= 0.5)
    total = duration(max(sum(plan.seconds.values()), 1))
    besides = f", not counting {' and '.join(plan.untimed)}" if plan.untimed else ""
    text(f"\nExpected time: about {total}{f' ({stages})' if stages else ''}{besides}.")
    text("This was a dry run: nothing was trained.")


def scores(result: Scores | RegressionScores) -> None:
    where, content = f"{plural(result.samples, 'sample')} in {result.data}", asdict(result)
    if isinstance(result, Scores):
        text(f"Accuracy {result.accuracy:.1%} on {where}")
        text(f"95% confidence interval {result.low:.1%} to {result.high:.1%}, for a random sample")
        commonest = f"{result.commonest_class_accuracy:.1%}"
        text(f"Always answering the commonest class would score {commonest}")
        if len(result.classes) > 1:
            text(
                f"Balanced accuracy {result.balanced_accuracy:.1%} (the mean recall of the "
                f"classes), against {1 / len(result.classes):.1%} for always answering one class"
            )
    else:
        text(f"Mean absolute error {measured.SIZE(result.mae)} on {where}")
    if result.trained_on:
        text(f"Not counted: {plural(result.trained_on, 'sample')} that the model was trained on")
    if result.unreadable:
        text(f"Not counted: {plural(len(result.unreadable), 'unreadable image')}")
    if remarks := measured.remarks(content):
        paragraph(" ".join(remarks))
    text()
    table(measured.rows(content))
    if isinstance(result, Scores) and not result.risk:
        text()
        rows = [[n, f"{c['samples']:,}", f"{c['accuracy']:.1%}"] for n, c in result.classes.items()]
        table([["Class", "Samples", "Recall"], *rows])
        text("Recall is the share of a class's samples that the model labelled correctly.")
    if result.subgroups:
        text()
        table(measured.subgroup_rows(content))


def cached(entries: Sequence[Entry], root: Path) -> None:
    if not entries:
        text(f"The cache in {root} is empty.")
        return
    rows = [["Encoder", "Precision", "Samples", "Size"]]
    for entry in entries:
        about = entry.about
        size = f" at {about['size']} pixels" if about.get("size") else ""
        name = about.get("name", "damaged") + size
        rows.append([name, about.get("precision", ""), f"{entry.samples:,}", decimal(entry.size)])
    table(rows)
    total = decimal(sum(entry.size for entry in entries))
    text(f"\n{total} in {root}. `crma cache clear` deletes it.")
