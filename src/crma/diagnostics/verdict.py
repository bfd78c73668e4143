"""A run's verdict: its status, and the estimate in words."""

from collections.abc import Mapping, Sequence

import numpy as np

from crma.data.finding import Status, worst
from crma.diagnostics.assessment import Assessment
from crma.errors import list_of
from crma.io.predictions import Predictions
from crma.io.summary import CollapseSummary, FoldSummary, Verdict
from crma.tasks.collapse import Collapse

TELLING_COPIES = 0.01  # of the target. Fewer cannot move the estimate by a point.
HIGHEST_SHOWN = 0.99  # An estimate is never rounded up to certainty.


def verdict(assessment: Assessment, predictions: Predictions, noun: str, n_copies: int) -> Verdict:
    """`n_copies` of the target's samples are in a source too."""
    estimate, collapse = assessment.estimate, assessment.collapse
    readable = ~np.isnan(predictions.confidence)
    shares = predictions.probabilities[readable].mean(0, dtype=np.float64)
    commonest, baseline = predictions.classes[shares.argmax()], assessment.metric.baseline(shares)
    sentences = _sentences(assessment, commonest, baseline, predictions.counts(), noun)
    statuses: list[Status] = [finding.status for finding in assessment.findings]
    if collapse:
        statuses.append("unreliable" if collapse.is_certain else "doubtful")
    if estimate.doubts or estimate.low <= baseline:
        statuses.append("doubtful")
    if n_copies >= TELLING_COPIES * readable.sum():
        statuses.append("doubtful")
        sentences.append(
            f"The sources have copies of {n_copies / readable.sum():.0%} of the target, which "
            f"inflates the estimate: expect less on new {noun}s."
        )
    return Verdict(
        status=worst(statuses),
        text=" ".join(sentences),
        metric=assessment.metric.name,
        commonest_class=commonest,
        baseline=round(baseline, 4),
        copies=n_copies,
        doubts=estimate.doubts,
        collapse=_collapse_summary(collapse, predictions.classes) if collapse else None,
        signal=assessment.signal,
        distance=assessment.distance,
        rehearsals=[
            FoldSummary(
                hidden=fold.held_out,
                whole_source=fold.whole_source,
                weight=fold.weight,
                score=fold.score,
                signal=fold.signal,
                distance=fold.distance,
            )
            for fold in assessment.folds
        ],
    )


def _collapse_summary(collapse: Collapse, classes: Sequence[str]) -> CollapseSummary:
    return CollapseSummary(
        certain=collapse.is_certain,
        evidence=collapse.evidence,
        classes=[classes[index] for index in collapse.classes],
        stopped_at=collapse.stopped_at,
    )


def _sentences(
    assessment: Assessment, commonest: str, baseline: float, counts: Mapping[str, int], noun: str
) -> list[str]:
    estimate, collapse, findings = assessment.estimate, assessment.collapse, assessment.findings
    value, low = (f"{min(x, HIGHEST_SHOWN):.0%}" for x in (estimate.value, estimate.low))
    sentences = [
        f"Estimated {assessment.metric.title} {value}, likely between {low} and "
        f"{estimate.high:.0%}. Always answering {commonest} would score an estimated "
        f"{baseline:.0%}"
        + (", so the model may be no better than that." if estimate.low <= baseline else ".")
    ]
    sentences += [finding.text for finding in findings if finding.status == "doubtful"]
    if faults := [finding.text for finding in findings if finding.status == "unreliable"]:
        sentences[:0] = ["This run is unreliable.", *faults]
    if collapse:
        sentences.insert(0, _about_collapse(collapse, list(counts), noun))
    named = collapse.classes if collapse else ()
    if never := [name for k, (name, n) in enumerate(counts.items()) if not (n or k in named)]:
        sentences.append(
            f"No {noun} was labelled {list_of(never)}: if the target has any, all are missed."
        )
    if estimate.doubts:
        sentences.append(f"The interval is wider than usual, as {' and '.join(estimate.doubts)}.")
    return sentences


def _about_collapse(collapse: Collapse, classes: Sequence[str], noun: str) -> str:
    names, held = list_of([classes[index] for index in collapse.classes]), f"{collapse.held:.0%}"
    if not collapse.is_certain:
        return (
            f"The model may have collapsed: it gives hardly any {noun} to {names}, which make up "
            f"{held} of the sources. The estimate is lowered for that, and is too low if the "
            "target really lacks them."
        )
    cause = (
        f"even among the sources it hardly finds {names}, which make up {held} of them"
        if collapse.evidence == "source labels"
        else f"adaptation emptied {names}, which held {held} of the target before"
    )
    stop = ""
    if collapse.stopped_at:
        stop = f" Training was stopped at step {collapse.stopped_at:,}; --full-length would go on."
    return (
        f"The model collapsed: {cause}.{stop} Do not rely on these labels. Try the default "
        "settings, or a lower --learning-rate."
    )
