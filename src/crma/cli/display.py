"""Results as the command line prints them, on stdout."""

import json
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from crma.diagnostics.evaluation import Scores
from crma.encoders.cache import Entry
from crma.errors import count, some
from crma.io.run_folder import FINDINGS, MODEL, PREDICTIONS, REPORT, SUMMARY, WEIGHTS
from crma.io.summary import Summary, noun_of, size_of
from crma.progress import duration, printable

if TYPE_CHECKING:
    from crma.pipeline.dry_run import Preview

MOST_CLASSES, MOST_SOURCES = 50, 8  # in a dry run's table


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def text(message: str = "") -> None:
    _console().print(printable(message), soft_wrap=True)


def paragraph(words: str) -> None:
    width = min(_console().width, 100)
    text("\n" + textwrap.fill(words, width, break_long_words=False, break_on_hyphens=False))


def table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header. The first column is names, and the others are figures."""
    drawn = Table(box=None, pad_edge=False, padding=(0, 2))
    for at, title in enumerate(rows[0]):
        drawn.add_column(title, justify="right" if at else "left", overflow="fold")
    for row in rows[1:]:
        drawn.add_row(*map(printable, row))
    console = _console()
    if not console.is_terminal:  # a file has no width to fit
        console.width = 1000
    console.print(drawn)


def run_summary(summary: Summary, out: Path, records: Mapping[str, bytes]) -> None:
    data, authority = summary["data"], summary["sources"] and summary["authority"]  # not a blend's
    noun = noun_of(data["target"])
    text(f"\nLabelled {count(size_of(data['target']), noun)} in {duration(summary['seconds'])}.")
    verdict, choice = summary["verdict"], summary["auto"]
    from crma.reporting import words  # which imports PyTorch

    found = json.loads(records.get(FINDINGS, b"{}"))
    if scored := words.measured(summary, found):
        paragraph(
            f"Measured accuracy {scored['accuracy']:.1%} on {count(scored['samples'], 'sample')} "
            f"of {scored['data']}. The estimate below was made before that."
        )
    for told in (verdict and verdict["text"], choice and choice["explanation"]):
        if told:
            paragraph(told)
    for warning in words.warnings(summary, found):
        paragraph(f"Check: {warning}")
    text()
    commonest = sorted(summary["predicted"].items(), key=lambda item: -item[1])
    text(f"Labels   {some([f'{name} ({times:,})' for name, times in commonest], 12)}")
    if not verdict and (never := [name for name, times in commonest if not times]):
        text(f"No {noun} was labelled {some(never)}.")
    unfamiliar(summary["unfamiliar"])
    if unreadable := sum(len(d["unreadable"]) for d in (*data["sources"].values(), data["target"])):
        text(f"{count(unreadable, 'image')} could not be read; {SUMMARY} names each.")
    if unused := summary["unused_columns"]:
        text(f"Left out {some([f'{name} ({why})' for name, why in unused.items()], 12)}")
    rows = [["Source", f"{noun.title()}s", *(["Authority"] if authority else [])]]
    for name, source in data["sources"].items():
        rows.append(
            [name, f"{size_of(source):,}", *([f"{authority[name]:.1%}"] if authority else [])]
        )
    text()
    table(rows)
    if authority:
        text("Authority is higher where a source's two classifiers agreed more on the target.")
    text(f"\nThe run is in {out}")
    if REPORT in records:
        shown = "a few of your samples" if "samples" in found else "no samples"
        text(f"  {f'{REPORT}, {FINDINGS}':<31}the verdict and its evidence, with {shown}")
    text(
        f"  {PREDICTIONS:<31}a label and a confidence for each target {noun}\n"
        f"  {SUMMARY:<31}these figures, and the settings that repeat the run\n"
        f"  {f'{MODEL}, {WEIGHTS}':<31}the model, for `crma predict` and `crma export`\n"
        f"\nTo measure the accuracy, label the sample that `crma review {quoted(out)}` draws."
    )


def unfamiliar(samples: int) -> None:
    if samples:
        text(f"Marked unfamiliar: {samples:,}. Look there first for errors, or for a new class.")


def review(
    size: int, margins: tuple[float, float], classes: list[str], run: Path, out: Path
) -> None:
    likely, widest = (f"{100 * margin:.0f}" for margin in margins)
    buys = (
        f"That measures the accuracy to about ±{likely} points (a 95% interval), and at worst "
        f"±{widest}.\nFour times as many labels halve that."
    )
    text(
        f"Wrote {count(size, 'sample')} to {out}, drawn at random, without their predictions.\n"
        f"Fill in its label column, with {some(classes, 12)}. Then:\n\n"
        f"  crma evaluate {quoted(run)} {quoted(out)}\n\n"
        + (buys if margins[1] else "That is every sample, so it gives the accuracy exactly.")
    )


def quoted(path: Path) -> str:
    return shlex.quote(path.as_posix())


def preview(found: Preview) -> None:
    text(found.description + "\n")
    shown = list(found.classes.items())[:MOST_CLASSES]
    if len(found.sources) <= MOST_SOURCES:
        table([["Class", *found.sources], *([name, *(f"{n:,}" for n in ns)] for name, ns in shown)])
    else:
        rows = [[name, f"{sum(ns):,}", str(sum(map(bool, ns)))] for name, ns in shown]
        table([["Class", "Samples", "Sources that have it"], *rows])
    if more := len(found.classes) - len(shown):
        text(f"and {count(more, 'more class')}")
    stages = ", ".join(f"{stage} {duration(s)}" for stage, s in found.seconds.items() if s >= 0.5)
    total = duration(max(sum(found.seconds.values()), 1))
    besides = f", besides {' and '.join(found.untimed)}" if found.untimed else ""
    text(f"\nExpected time: about {total}{f' ({stages})' if stages else ''}{besides}.")
    text("This was a dry run: nothing was trained.")


def scores(result: Scores) -> None:
    text(f"Accuracy {result.accuracy:.1%} on {count(result.samples, 'sample')} in {result.data}")
    text(f"95% interval {result.low:.1%} to {result.high:.1%}, if these are a random sample")
    text(f"Balanced accuracy {result.balanced_accuracy:.1%}")
    text(f"Always answering the commonest class {result.commonest_class_accuracy:.1%}")
    if result.trained_on:
        text(f"Not counted: {count(result.trained_on, 'sample')} that the model was trained on")
    if result.unreadable:
        text(f"Not counted: {count(len(result.unreadable), 'unreadable image')}")
    text()
    rows = [[n, f"{c['samples']:,}", f"{c['accuracy']:.1%}"] for n, c in result.classes.items()]
    table([["Class", "Samples", "Accuracy"], *rows])


def cached(entries: Sequence[Entry], root: Path) -> None:
    if not entries:
        text(f"The cache in {root} is empty.")
        return
    rows = [["Encoder", "Precision", "Samples", "Size"]]
    for entry in entries:
        about = entry.about
        name = about.get("name", "damaged") + (
            f" at {about['size']} pixels" if about.get("size") else ""
        )
        rows.append([name, about.get("precision", ""), f"{entry.samples:,}", decimal(entry.size)])
    table(rows)
    total = decimal(sum(entry.size for entry in entries))
    text(f"\n{total} in {root}. `crma cache clear` deletes it.")
