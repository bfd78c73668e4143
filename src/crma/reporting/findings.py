"""All that the report shows beyond the summary, as the plain data of `report.json`."""

from collections.abc import Iterable
from typing import Any

from crma.methods.ensemble import network_of
from crma.reporting import columns, gallery, maps, sources, words
from crma.reporting.evidence import Evidence


def gather(evidence: Evidence, notes: Iterable[str], samples: bool) -> dict[str, Any]:
    """Whatever names or shows a sample is under `samples`, so that it can be left out as one."""
    data, summary = evidence.data, evidence.summary
    ignored = summary["auto"]["ignored_sources"] if summary["auto"] else []
    counts, earlier, table = data.class_counts().sum(0), evidence.earlier, columns.of(evidence)
    found: dict[str, Any] = {
        "target": evidence.model.spec.target_value,
        "model": evidence.model.spec.describe(),
        "looked_at": len(evidence.rows),
        "changed": None if earlier is None else (earlier != evidence.labels[evidence.rows]).mean(),
        "class_shares": dict(zip(data.task.classes, (counts / counts.sum()).tolist(), strict=True)),
        "sources": sources.of(evidence, ignored),
        "maps": maps.of(evidence),
        "columns": table,
    }
    if (network := network_of(evidence.model.classifier)) and network.curves:
        found["curves"] = network.curves | {
            name: [
                (step, [*(data.by_source(figures, ignored) or {}).values()])
                for step, figures in network.curves[name]
            ]
            for name in ("authority", "shares")
        }
    pictured = samples and any(
        use.kind == "image" for use in evidence.model.spec.preprocessor.columns
    )
    costly = {
        "a comparison with an unadapted model": earlier is None and words.adapted(summary),
        "maps of where the model looks": pictured,
    }
    found["more"] = " and ".join(view for view, lacking in costly.items() if lacking)
    notes = list(notes)
    found["notes"], found["private"] = len(notes), not samples
    if samples:
        shifted, leaned_on = (
            [column["name"] for column in table[key]] if table else []
            for key in ("shifted", "leaned_on")
        )
        found["samples"] = {
            "notes": notes,
            "galleries": gallery.of(evidence, leaned_on),
            "shifts": columns.details(evidence, shifted),
        }
    return found
