"""`report.html`, from a run's summary and its findings. It has no script, and loads nothing."""

import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path, PurePath
from statistics import fmean
from typing import Any

import jinja2

from crma import files
from crma.diagnostics.evaluation import Scores
from crma.errors import CrmaError, count
from crma.io import run_folder
from crma.io.folders import SPLITS
from crma.io.summary import Summary, noun_of, size_of
from crma.progress import printable
from crma.reporting import charts, words
from crma.version import __version__

Data = dict[str, Any]

SCORES_KEPT = 3
LONGEST_NAME = 60
_FOLDERS_ABOVE = re.compile(r"(?<!\S)(\w:|~)?([\\/][^\s\\/]+)+(?=([\\/][^\s\\/]+){2})")


def records(summary: Summary, found: Data) -> dict[str, bytes]:
    """The report's two files."""
    if found.get("private", True) and "scores" in found:
        found = found | {"scores": [_of_known(s, summary["predicted"]) for s in found["scores"]]}
    stored = files.encode(json.dumps(found, ensure_ascii=False, allow_nan=False))
    return {
        run_folder.FINDINGS: stored,
        run_folder.REPORT: files.encode(_html(summary, json.loads(stored))),
    }


def stored(run: Path) -> Data:
    """A run's findings. One from before there were reports, or made without one, has none."""
    with run_folder.undamaged(run):
        file = run / run_folder.FINDINGS
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def rewrite(run: Path, found: Data) -> Path:
    run_folder.description(run)
    kept = run_folder.records(run)
    if run_folder.SUMMARY not in kept:
        raise CrmaError(
            f"{run} has lost its {run_folder.SUMMARY}, which the report needs. Restore it."
        )
    with run_folder.undamaged(run):
        contents = records(run_folder.summary(kept[run_folder.SUMMARY]), found)
    for name, content in contents.items():
        files.write(run / name, content, shared=True)
    return run / run_folder.REPORT


def with_scores(found: Data, scores: Scores) -> Data:
    """The latest scores come first, and take the place of any on the same data."""
    new = asdict(scores) | {"unreadable": len(scores.unreadable)}
    others = [each for each in found.get("scores", ()) if each["data"] != scores.data]
    return found | {"scores": [new, *others][:SCORES_KEPT]}


def without_samples(found: Data) -> Data:
    """The findings without anything that shows or names a sample."""
    return {key: value for key, value in found.items() if key != "samples"} | {"private": True}


def _of_known(scores: Data, classes: Collection[str]) -> Data:
    """Without the rows of labels that are no class. A person may have typed anything there."""
    tables = ("classes", "confusion")
    return scores | {t: {n: row for n, row in scores[t].items() if n in classes} for t in tables}


def _html(summary: Summary, found: Data) -> str:
    data = summary["data"]
    noun = noun_of(data["target"])
    curves = found.get("curves") or {}
    return _template().render(
        summary=summary,
        found=found,
        noun=noun,
        metric=words.metric(summary),
        target=found.get("target") or _last_part(data["target"]["path"]),
        size=size_of(data["target"]),
        sources={name: size_of(d) for name, d in data["sources"].items()},
        measured=words.measured(summary, found),
        adapted=words.adapted(summary),
        helped=words.helped(summary, found.get("changed")),
        checks=list(words.checks(summary, found, noun)),
        trends={
            name: charts.over_time(curves.get(name, ()), curves.get("steps", 1))
            for name in ("shares", "authority")
        },
        version=__version__,
    )


def _last_part(path: str) -> str:
    """Enough of a path to know it by, and none of the folders above."""
    *_, above, name = "", "", *PurePath(path).parts
    return f"{above}/{name}" if name.casefold() in SPLITS and above else name or "the target"


def _short_paths(text: str) -> str:
    """Text whose absolute paths keep only their last two parts, and never name a home folder."""
    text = printable(text).replace(f"{Path.home()}{os.sep}", f"~{os.sep}")
    return _FOLDERS_ABOVE.sub("…", text)


def _name(value: object) -> str:
    text = printable(str(value))
    half = LONGEST_NAME // 2
    return text if len(text) <= LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}"


def _percent(share: float | None, places: int = 0) -> str:
    if share is None:
        return ""
    return f"<{10**-places:g}%" if 0 < 100 * share < 0.5 * 10**-places else f"{share:.{places}%}"


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("crma.reporting"),
        autoescape=True,
        lstrip_blocks=True,
    )
    filters: Mapping[str, Any] = {
        "name": _name,
        "percent": _percent,
        "width": lambda share: f"{100 * min(max(float(share), 0), 1):.1f}%",
        "counted": count,
        "mean": fmean,
        "short_paths": _short_paths,
    }
    environment.filters.update(filters)
    environment.globals.update(charts=charts, is_source=words.is_source, zip=zip)
    return environment.get_template("page.html")
