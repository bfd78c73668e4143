"""The third step: estimate the model's score, calibrate it, label the target and sum it all up."""

from dataclasses import asdict, replace
from typing import cast

import numpy as np
import torch

from crma import ranks
from crma.data.adaptation import AdaptationData
from crma.data.domain import DomainData
from crma.diagnostics.assessment import Assessment
from crma.diagnostics.verdict import verdict
from crma.io import review
from crma.io.predictions import Predictions
from crma.io.run_folder import Plan
from crma.io.summary import DataSummary, DomainSummary, FindingSummary, Interval, Summary
from crma.model.fit_context import FitContext
from crma.model.model import Model
from crma.pipeline import overview
from crma.pipeline.config import ResolvedConfig
from crma.reporting.finished_run import FinishedRun
from crma.selection.ablation import with_estimate
from crma.selection.result import FitResult
from crma.version import __version__


def assess(
    result: FitResult,
    data: AdaptationData,
    *,
    context: FitContext,
    resolved: ResolvedConfig,
    plan: Plan,
) -> FinishedRun:
    findings = [with_estimate(finding, context, data) for finding in resolved.findings]
    assessment = result.assess(context, data, findings)
    model = Model(
        replace(context.spec, members=result.members),
        result.classifier,
        plan,
        calibrator=assessment.calibrator,
        novelty=assessment.novelty,
    )
    predictions = model.classify(data.target.raw, context.reporter, data.target.chunks())
    for source in data.sources:
        if source.from_target:
            rows = [resolved.domains.labelled_rows[row] for row in source.rows]
            predictions = predictions.with_known(rows, source.y.tolist())
    summary = _summary(
        result, assessment, predictions, data=data, context=context, resolved=resolved
    )
    return FinishedRun(model, summary, data, predictions, result.unadapted)


def _summary(
    result: FitResult,
    assessment: Assessment,
    predictions: Predictions,
    *,
    data: AdaptationData,
    context: FitContext,
    resolved: ResolvedConfig,
) -> Summary:
    copied = overview.copied(data, context.spec, adapts=resolved.adapts)
    n_copies, estimate = int(np.any([*copied.values()], axis=0).sum()), assessment.estimate
    target = _domain_summary(data.target)
    target["fingerprint"] = review.fingerprint(data.target.raw)
    return Summary(
        method=resolved.settings.method,
        sources=data.by_source(result.classifier.shares(), result.excluded_sources),
        authority=data.by_source(result.classifier.authority(), result.excluded_sources),
        estimated_accuracy=Interval(
            value=round(estimate.value, 4), low=round(estimate.low, 4), high=round(estimate.high, 4)
        ),
        seconds=result.classifier.resumed_seconds,  # Writing adds this attempt's.
        verdict=verdict(assessment, predictions, data.target.raw.noun, n_copies),
        checks=[cast(FindingSummary, asdict(finding)) for finding in assessment.findings],
        auto=result.summary(),
        predicted=predictions.counts(),
        unfamiliar=predictions.n_unfamiliar,
        data=DataSummary(sources={s.name: _domain_summary(s) for s in data.sources}, target=target),
        columns={c.name: c.kind for c in resolved.columns if c.kind != "unused"},
        unused_columns={c.name: c.why for c in resolved.columns if c.kind == "unused"},
        settings=resolved.settings.flat() | {"device": str(context.device)},
        environment={
            "crma": __version__,
            "torch": str(torch.__version__),
            "threads": torch.get_num_threads(),
            "ranks": ranks.world_size(),
            "trained_in": "bf16" if context.in_bf16() else "fp32",
        },
    )


def _domain_summary(domain: DomainData) -> DomainSummary:
    raw = domain.raw
    unreadable = {raw.ids[row]: why for row, why in domain.unreadable.items()}
    size = {"images" if raw.noun == "image" else "rows": len(domain)}
    return cast(
        DomainSummary, {"path": raw.origin, **size, "unreadable": unreadable, "notes": raw.notes}
    )
