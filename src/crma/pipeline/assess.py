"""The third step: estimate the model's score, calibrate it, label the target and sum it all up."""

from dataclasses import asdict, replace
from typing import Any, cast

import numpy as np
import torch

from crma import ranks
from crma.data.adaptation import AdaptationData
from crma.data.domain import DomainData
from crma.data.purposes import PURPOSES
from crma.diagnostics import outlooks
from crma.diagnostics.assessment import Assessment
from crma.diagnostics.checks import signals
from crma.diagnostics.regression_assessment import RegressionAssessment
from crma.io import review
from crma.io.predictions import AnyPredictions, Predictions
from crma.io.run_folder import Plan
from crma.io.summary import DataSummary, DomainSummary, FindingSummary, LabelsSummary, Summary
from crma.methods.ensemble import CorrectedEnsemble
from crma.model.decoders import ClassDecoder, Decoder, NumberDecoder
from crma.model.fit_context import FitContext
from crma.model.model import Model
from crma.pipeline import overview
from crma.pipeline.config import ResolvedConfig
from crma.reporting.finished_run import FinishedRun
from crma.selection.ablation import with_estimate
from crma.selection.regression.fit import RegressionResult
from crma.selection.result import FitResult, Fitted
from crma.tasks.classification import Classification
from crma.tasks.regression import Regression
from crma.version import __version__


def assess(
    result: FitResult | RegressionResult,
    data: AdaptationData,
    *,
    context: FitContext,
    resolved: ResolvedConfig,
    plan: Plan,
) -> FinishedRun:
    findings = [with_estimate(finding, context, data) for finding in resolved.findings]
    findings += signals.of_alignment(context.preprocessor, result.classifier, data)
    assessment, spec = result.assess(context, data, findings), context.spec
    decoder: Decoder
    if isinstance(assessment, Assessment):
        decoder = ClassDecoder(
            cast(Classification, spec.task), assessment.calibrator, assessment.rule
        )
    else:
        decoder = NumberDecoder(cast(Regression, spec.task), assessment.calibrator)
    spec = replace(
        spec, members=result.members, is_corrected=isinstance(result.classifier, CorrectedEnsemble)
    )
    if result.source_counts and not result.members:  # A lone network's heads follow its sources.
        spec = replace(spec, trained_counts=result.source_counts)
    model = Model(spec, result.classifier, plan, decoder=decoder, novelty=assessment.novelty)
    predictions = own = model.classify(data.target.raw, context.reporter, data.target.chunks())
    for source in data.sources:
        if source.from_target:
            rows = [resolved.domains.labelled_rows[row] for row in source.rows]
            known: Any = source.labels if source.raw.outcomes is None else source.raw.outcomes
            predictions = predictions.with_known(rows, known[source.rows].tolist())
    summary = _summary(
        result, assessment, predictions, own, data=data, context=context, resolved=resolved
    )
    return FinishedRun(model, summary, data, predictions, result.unadapted)


def _summary(
    result: Fitted,
    assessment: Assessment | RegressionAssessment,
    predictions: AnyPredictions,
    own: Any,
    *,
    data: AdaptationData,
    context: FitContext,
    resolved: ResolvedConfig,
) -> Summary:
    """The model's `own` predictions lack any labels that the user gave."""
    copied = overview.copied(data, context.spec, adapts=resolved.adapts)
    n_copies, target = int(np.any([*copied.values()], axis=0).sum()), _domain_summary(data.target)
    target["fingerprint"] = review.fingerprint(data.target.raw)
    if isinstance(assessment, Assessment):
        outlook = outlooks.of_classes(
            assessment, cast(Predictions, predictions), data, resolved.settings, n_copies, own=own
        )
    else:
        outlook = outlooks.of_numbers(assessment, own, data, n_copies)
    unused = result.excluded_sources
    return Summary(
        task=context.spec.task.name,
        method=resolved.settings.method,
        sources=data.by_source(result.classifier.shares(), unused),
        authority=data.by_source(result.classifier.authority(), unused),
        seconds=result.classifier.resumed_seconds,  # Writing adds this attempt's.
        **outlook,
        checks=[cast(FindingSummary, asdict(finding)) for finding in assessment.findings],
        auto=result.summary(),
        target_labels=_labels_summary(data, assessment),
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


def _labels_summary(
    data: AdaptationData, assessment: Assessment | RegressionAssessment
) -> LabelsSummary | None:
    if not (labelled := data.target_labels):
        return None
    purposes = labelled.purposes[labelled.rows].tolist()
    gain = assessment.gain if isinstance(assessment, Assessment) else None
    return LabelsSummary(
        counts={purpose: purposes.count(purpose) for purpose in PURPOSES},
        gain=gain and round(gain, 4),
    )


def _domain_summary(domain: DomainData) -> DomainSummary:
    raw = domain.raw
    unreadable = {raw.ids[row]: why for row, why in domain.unreadable.items()}
    size = {"images" if raw.noun == "image" else "rows": len(domain)}
    noun = {} if raw.noun in ("image", "row") else {"noun": raw.noun}
    return cast(
        DomainSummary,
        {"path": raw.origin, **size, **noun, "unreadable": unreadable, "notes": raw.notes},
    )
