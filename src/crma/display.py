"""Results as the command line prints them, on stdout."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from crma import runs
from crma.errors import count, some
from crma.evaluation import Scores
from crma.progress import duration, printable


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def text(message: str = "") -> None:
    _console().print(printable(message), soft_wrap=True)


def table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header. The first column is names, and the others are figures."""
    drawn = Table(box=None, pad_edge=False, padding=(0, 2))
    for at, title in enumerate(rows[0]):
        drawn.add_column(title, justify="right" if at else "left", overflow="fold")
    for row in rows[1:]:
        drawn.add_row(*map(printable, row))
    _console().print(drawn)


def run_summary(summary: dict[str, Any], out: Path) -> None:
    data, authority = summary["data"], summary["authority"]
    text(
        f"\nLabelled {count(data['target']['images'], 'image')} in {duration(summary['seconds'])}."
    )
    commonest = sorted(summary["predicted"].items(), key=lambda item: -item[1])
    text(f"Labels   {some([f'{name} ({images:,})' for name, images in commonest], 12)}")
    if never := [name for name, images in commonest if not images]:
        text(f"No image was labelled {some(never)}.")
    if unreadable := sum(len(d["unreadable"]) for d in (*data["sources"].values(), data["target"])):
        text(f"{count(unreadable, 'image')} could not be read; {runs.SUMMARY} names each.")
    rows = [["Source", "Images", *(["Authority"] if authority else [])]]
    for name, source in data["sources"].items():
        rows.append(
            [name, f"{source['images']:,}", *([f"{authority[name]:.1%}"] if authority else [])]
        )
    text()
    table(rows)
    if authority:
        text("Authority is higher where a source's two classifiers agreed more on the target.")
    text(
        f"\nThe run is in {out}\n"
        f"  {runs.PREDICTIONS:<31}a label and a confidence for each target image\n"
        f"  {runs.SUMMARY:<31}these figures, and the settings that repeat the run\n"
        f"  {f'{runs.MODEL}, {runs.WEIGHTS}':<31}the model, for `crma predict`\n"
        "\nAccuracy on the target is not known. To measure it, sort a random sample into class\n"
        "folders and run `crma evaluate`."
    )


def scores(result: Scores) -> None:
    text(f"Accuracy {result.accuracy:.1%} on {count(result.samples, 'image')} in {result.data}")
    text(f"Balanced accuracy {result.balanced_accuracy:.1%}")
    if result.unreadable:
        text(f"Not counted: {count(len(result.unreadable), 'unreadable image')}")
    text()
    rows = [[n, f"{c['samples']:,}", f"{c['accuracy']:.1%}"] for n, c in result.classes.items()]
    table([["Class", "Images", "Accuracy"], *rows])
