"""Render `report.html` from a run's summary and findings. It has no script and loads nothing."""

import json
import os
import re
from collections.abc import Collection
from dataclasses import asdict
from functools import cache
from pathlib import Path, PurePath
from statistics import fmean

import jinja2

from crma import files
from crma.diagnostics.evaluation import Scores
from crma.diagnostics.regression_scores import RegressionScores
from crma.errors import CrmaError, plural
from crma.io import run_folder
from crma.io.folders import SPLITS
from crma.io.summary import Summary, noun_of, size_of
from crma.modalities.table import LEAST_SUBJECTS
from crma.progress import printable
from crma.reporting import charts, expectations, measured, words
from crma.reporting.charts import Data
from crma.version import __version__

SCORES_KEPT = 3  # Each adds a long section to the page.
LONGEST_NAME = 60  # characters. A longer name would crowd the figures out of a table.
_FOLDERS_ABOVE = re.compile(r"(?<!\S)(\w:|~)?([\\/][^\s\\/]+)+(?=([\\/][^\s\\/]+){2})")


def render_files(summary: Summary, findings: Data) -> dict[str, bytes]:
    """Return the contents of the report's two files."""
    if findings.get("private", True) and "scores" in findings:
        known = [_impersonal(s, summary["predicted"]) for s in findings["scores"]]
        findings = findings | {"scores": known}
    content = files.encode(json.dumps(findings, ensure_ascii=False, allow_nan=False))
    html = _html(summary, json.loads(content))
    return {run_folder.FINDINGS: content, run_folder.REPORT: files.encode(html)}


def read_findings(run: Path) -> Data:
    """Return a run's findings, which are empty if it was made without a report."""
    with run_folder.reporting_damage(run):
        file = run / run_folder.FINDINGS
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def rewrite(run: Path, findings: Data) -> Path:
    run_folder.read_model_json(run)
    kept = run_folder.records(run)
    if run_folder.SUMMARY not in kept:
        raise CrmaError(f"{run} has lost its {run_folder.SUMMARY}. Restore it to make a report.")
    with run_folder.reporting_damage(run):
        contents = render_files(run_folder.summary(kept[run_folder.SUMMARY]), findings)
    for name, content in contents.items():
        files.write(run / name, content, shared=True)
    return run / run_folder.REPORT


def with_scores(findings: Data, scores: Scores | RegressionScores) -> Data:
    """Return the findings with these scores first, replacing any on the same data."""
    new = asdict(scores) | {"unreadable": len(scores.unreadable)}
    others = [old for old in findings.get("scores", ()) if old["data"] != scores.data]
    return findings | {"scores": [new, *others][:SCORES_KEPT]}


def without_samples(findings: Data) -> Data:
    """Return the findings without anything that shows or names a sample."""
    return {k: value for k, value in findings.items() if k != "samples"} | {"private": True}


def _impersonal(scores: Data, classes: Collection[str]) -> Data:
    """Drop the subgroups of a few subjects, and labels that are not classes but anything typed."""
    tables = scores.keys() & {"classes", "confusion"}
    known = {t: {n: row for n, row in scores[t].items() if n in classes} for t in tables}
    subgroups = scores.get("subgroups", {}).items()
    return (
        scores
        | known
        | {"subgroups": {n: s for n, s in subgroups if s["subjects"] >= LEAST_SUBJECTS}}
    )


def _html(summary: Summary, findings: Data) -> str:
    data = summary["data"]
    return _template().render(
        summary=summary,
        findings=findings,
        noun=noun_of(data["target"]),
        target=findings.get("target") or _last_part(data["target"]["path"]),
        size=size_of(data["target"]),
        sources={name: size_of(source) for name, source in data["sources"].items()},
        version=__version__,
        is_regression=(is_regression := summary["task"] == "regression"),
        part="range" if is_regression else "class",
    )


def _last_part(path: str) -> str:
    """Return enough of a path to recognise it, without the folders above."""
    *_, above, name = "", "", *PurePath(path).parts
    return f"{above}/{name}" if name.casefold() in SPLITS and above else name or "the target"


def _short_paths(text: str) -> str:
    """Shorten the absolute paths in a text to their last two parts, and hide the home folder."""
    text = printable(text).replace(f"{Path.home()}{os.sep}", f"~{os.sep}")
    return _FOLDERS_ABOVE.sub("…", text)


def _name(value: object) -> str:
    text = printable(str(value))
    half = LONGEST_NAME // 2
    return text if len(text) <= LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}"


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("crma.reporting")
    environment = jinja2.Environment(loader=loader, autoescape=True, lstrip_blocks=True)
    environment.filters.update(name=_name, short_paths=_short_paths, counted=plural, mean=fmean)
    environment.filters.update(percent=words.percent, width=charts.width, size=measured.SIZE)
    environment.globals.update(
        charts=charts, words=words, measured=measured, expectations=expectations, zip=zip
    )
    return environment.get_template("page.html")
