"""Gather what the report shows beyond the summary, as the plain data of `report.json`."""

from collections.abc import Iterable
from typing import Any

from crma.methods.ensemble import network_of
from crma.reporting import columns, gallery, maps, sources, words
from crma.reporting.evidence import Evidence


def gather(evidence: Evidence, notes: Iterable[str], samples: bool) -> dict[str, Any]:
    """Return the findings. All that names or shows a sample is under the key `samples`."""
    data, summary = evidence.data, evidence.summary
    excluded = summary["auto"]["ignored_sources"] if summary["auto"] else []
    counts, before = data.class_counts().sum(0), evidence.unadapted_labels
    table = columns.shift_and_importance(evidence)
    findings: dict[str, Any] = {
        "target": evidence.model.spec.target_value,
        "model": evidence.model.spec.describe(),
        "looked_at": len(evidence.rows),
        "changed": None if before is None else (before != evidence.labels[evidence.rows]).mean(),
        "class_shares": dict(zip(data.task.classes, (counts / counts.sum()).tolist(), strict=True)),
        "sources": sources.contributions(evidence, excluded),
        "maps": maps.before_and_after(evidence),
        "columns": table,
    }
    if (network := network_of(evidence.model.classifier)) and network.curves:
        findings["curves"] = network.curves | {
            name: [
                (step, [*(data.by_source(figures, excluded) or {}).values()])
                for step, figures in network.curves[name]
            ]
            for name in ("authority", "shares")
        }
    shows_images = samples and any(spec.kind == "image" for spec in evidence.preprocessor.columns)
    costly = {
        "a comparison with a model without adaptation": before is None
        and words.is_adapted(summary),
        "heat maps of where the model looks": shows_images,
    }
    findings["more"] = " and ".join(view for view, lacking in costly.items() if lacking)
    notes = list(notes)
    findings["notes"], findings["private"] = len(notes), not samples
    if samples:
        shifted = [column["name"] for column in table["shifted"]] if table else []
        important = [column["name"] for column in table["leaned_on"]] if table else []
        findings["samples"] = {
            "notes": notes,
            "galleries": gallery.galleries(evidence, important),
            "shifts": columns.details(evidence, shifted),
        }
    return findings
