"""The content of `summary.json`."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from crma import auto, ranks, review
from crma.data.domains import Domain
from crma.data.problem import Problem
from crma.defaults import Design
from crma.fitting import Fitting
from crma.predictions import Predictions
from crma.trust.verdict import Verdict
from crma.version import __version__


def summarise(
    problem: Problem,
    design: Design,
    outcome: auto.Outcome,
    verdict: Verdict,
    predictions: Predictions,
    fitting: Fitting,
) -> dict[str, Any]:
    copies = problem.copies(design.adapts)
    copied = int(np.any([*copies.values()], axis=0).sum())

    def described(domain: Domain) -> dict[str, Any]:
        samples = domain.samples
        return {
            "path": samples.origin,
            f"{samples.noun}s": len(domain.rows),
            "unreadable": {samples.ids[row]: why for row, why in domain.unreadable.items()},
            "notes": samples.notes,
        }

    return {
        "method": design.settings.method,
        "sources": problem.by_source(outcome.classifier.shares(), outcome.ignored),
        "authority": problem.by_source(outcome.classifier.authority(), outcome.ignored),
        "estimated_accuracy": verdict.interval(),
        "seconds": None,
        "verdict": verdict.summary(predictions, problem.target.samples.noun, copied),
        "checks": [*map(asdict, verdict.findings)],
        "auto": outcome.summary(),
        "predicted": predictions.counts(),
        "unfamiliar": predictions.flagged,
        "data": {
            "sources": {name: described(domain) for name, domain in problem.sources.items()},
            "target": described(problem.target)
            | {"fingerprint": review.fingerprint(problem.target.samples)},
        },
        "columns": {use.name: use.kind for use in design.uses if use.kind != "unused"},
        "unused_columns": {use.name: use.why for use in design.uses if use.kind == "unused"},
        "settings": design.settings.flat() | {"device": str(fitting.device)},
        "environment": {
            "crma": __version__,
            "torch": str(torch.__version__),
            "threads": torch.get_num_threads(),
            "ranks": ranks.count(),
            "trained_in": "bf16" if fitting.in_bf16() else "fp32",
        },
    }
