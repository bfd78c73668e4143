"""The last step: make the run's files, and put them in its folder."""

import time
from collections.abc import Collection
from pathlib import Path

from crma import files
from crma.errors import CrmaError, list_of
from crma.io.run_folder import PREDICTIONS, SUMMARY, RunFolder
from crma.model import loading
from crma.model.fit_context import FitContext
from crma.model.model import Model
from crma.progress import Reporter
from crma.reporting import findings, page
from crma.reporting.finished_run import FinishedRun


def write(
    run: FinishedRun,
    folder: RunFolder | None,
    reporter: Reporter,
    *,
    notes: Collection[str],
    started: float,
    report: bool,
    samples: bool | None,
) -> Model:
    """`notes` are those that the run printed. Without a folder, only the model has the files."""
    model, summary = run.model, run.summary
    model.records[PREDICTIONS] = run.predictions.csv()
    if report:
        checks = [check["text"] for check in summary["checks"]]
        other_notes = [note for note in notes if not any(c.startswith(note) for c in checks)]
        model.records |= page.render_files(
            summary, findings.gather(run, other_notes, bool(samples))
        )
    summary["seconds"] = round(summary["seconds"] + time.monotonic() - started, 1)
    model.records[SUMMARY] = files.json_bytes(summary)
    if folder:
        folder.finish(model.files())
        model.folder = folder.path
    elif summary["verdict"] and summary["verdict"]["status"] == "unreliable":
        reporter.note(summary["verdict"]["text"])  # Nothing else would show it.
    return model


def reopen(path: Path, context: FitContext, *, samples: bool | None) -> Model:
    """Return the model of a folder that already holds this very run."""
    if samples is False and not (shown := page.read_findings(path)).get("private"):
        page.rewrite(path, page.without_samples(shown))
    if samples and "samples" not in page.read_findings(path):
        context.reporter.note(
            "To show samples in a finished run's report, run `crma report --samples`."
        )
    model = loading.load(path, context.settings.device, context.extractor)
    if missing := sorted({PREDICTIONS, SUMMARY} - model.records.keys()):
        raise CrmaError(
            f"{path} holds this run's model, but not its {list_of(missing)}. Get the labels with "
            "`crma predict`, or train again in another folder."
        )
    context.reporter.info(f"{path} already holds this run, so it is left as it is.")
    return model
