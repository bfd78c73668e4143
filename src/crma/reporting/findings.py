"""Gather what the report shows beyond the summary, as the plain data of `report.json`."""

from collections.abc import Iterable
from typing import Any

from crma.methods.ensemble import network_of
from crma.reporting import columns, gallery, maps, sources, words
from crma.reporting.finished_run import FinishedRun


def gather(run: FinishedRun, notes: Iterable[str], samples: bool) -> dict[str, Any]:
    """Return the findings. All that names or shows a sample is under the key `samples`."""
    data, summary = run.data, run.summary
    excluded = summary["auto"]["ignored_sources"] if summary["auto"] else []
    counts, before = data.without_target_labels().class_counts().sum(0), run.unadapted_labels
    table = columns.shift_and_importance(run)
    findings: dict[str, Any] = {
        "target": run.model.spec.target_value,
        "model": run.model.spec.describe(),
        "looked_at": len(run.rows),
        "changed": None if before is None else (before != run.labels[run.rows]).mean(),
        "class_shares": dict(zip(data.task.classes, (counts / counts.sum()).tolist(), strict=True)),
        "sources": sources.contributions(run, excluded),
        "maps": maps.before_and_after(run),
        "columns": table,
    }
    if (network := network_of(run.model.classifier)) and network.curves:
        findings["curves"] = network.curves | {
            name: [
                (step, [*(data.by_source(figures, excluded) or {}).values()])
                for step, figures in network.curves[name]
            ]
            for name in ("authority", "shares")
        }
    shows_images = samples and any(spec.kind == "image" for spec in run.preprocessor.columns)
    costly = {
        "a comparison with a model without adaptation": before is None
        and words.is_adapted(summary)
        and not run.model.spec.is_corrected,
        "heat maps of where the model looks": shows_images,
    }
    lacking = [view for view, is_lacking in costly.items() if is_lacking]
    findings["more"] = "" if run.model.is_regression else " and ".join(lacking)
    notes = list(notes)
    findings["notes"], findings["private"] = len(notes), not samples
    if samples:
        shifted = [column["name"] for column in table["shifted"]] if table else []
        important = [column["name"] for column in table["leaned_on"]] if table else []
        findings["samples"] = {
            "notes": notes,
            "galleries": gallery.galleries(run, important),
            "shifts": columns.details(run, shifted),
        }
    return findings
