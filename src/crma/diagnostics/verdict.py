"""A classifier's verdict: its status, and the estimate in words."""

from collections.abc import Sequence

import numpy as np

from crma.data.finding import Finding, Status, worst
from crma.diagnostics.assessment import Assessment
from crma.diagnostics.estimate import Estimate, FoldScore, NewGroup
from crma.errors import list_of
from crma.io.predictions import Predictions
from crma.io.summary import CollapseSummary, FoldSummary, Verdict
from crma.tasks.collapse import Collapse
from crma.tasks.metrics import Metric
from crma.tasks.risk_metrics import Auc

TELLING_COPIES = 0.01  # of the target. Fewer cannot move the estimate by a point.
TELLING_GROUPS = 0.03  # of the target
HIGHEST_SHOWN = 0.99  # An estimate is never rounded up to certainty.
USEFUL_AUC = 0.55  # Risks that surely rank better than this are of use, whatever the labels score.


def verdict(assessment: Assessment, predictions: Predictions, noun: str, n_copies: int) -> Verdict:
    """`n_copies` of the target's samples are in a source too."""
    estimate, collapse, metric = assessment.estimate, assessment.collapse, assessment.metric
    readable = predictions.is_readable
    shares = predictions.probabilities[readable].mean(0, dtype=np.float64)
    baseline, auc = metric.baseline(shares), assessment.auc
    may_be_useless = estimate.low <= baseline and not (auc and auc.low > USEFUL_AUC)
    constant = predictions.classes[metric.constant_answer(shares)]
    sentences = [
        f"{_estimated(metric, estimate)} Always answering {constant} would score an estimated "
        f"{metric.shown(baseline)}{', so the model may be no better than that' * may_be_useless}."
    ]
    if auc and not isinstance(metric, Auc):
        sentences.append(_estimated(Auc(), auc))
        if estimate.low <= baseline and not may_be_useless:
            sentences.append(f"So the risks tell the {noun}s apart better than the labels do.")
    sentences = with_findings(sentences, assessment.findings)
    sentences += _about_missing_classes(predictions, collapse, noun)
    statuses: list[Status] = [finding.status for finding in assessment.findings]
    if groups := assessment.new_groups:
        sentences.append(_about_groups(groups, predictions.classes, noun))
        statuses.append("doubtful" if sum(g.share for g in groups) >= TELLING_GROUPS else "ok")
    if collapse:
        sentences.insert(0, _about_collapse(collapse, predictions.classes, noun))
        statuses.append("unreliable" if collapse.is_certain else "doubtful")
    if cautions := about_doubts(estimate, n_copies / readable.sum(), noun):
        sentences += cautions
    return Verdict(
        status=worst([*statuses, "doubtful" if cautions or may_be_useless else "ok"]),
        text=" ".join(sentences),
        metric=metric.name,
        commonest_class=predictions.classes[shares.argmax()],
        baseline=round(baseline, 4),
        copies=n_copies,
        doubts=estimate.doubts,
        collapse=_collapse_summary(collapse, predictions.classes) if collapse else None,
        signal=assessment.signal,
        distance=assessment.distance,
        rehearsals=[*map(fold_summary, assessment.folds)],
    )


def fold_summary(fold: FoldScore) -> FoldSummary:
    return FoldSummary(
        hidden=fold.held_out,
        whole_source=fold.whole_source,
        weight=fold.weight,
        score=fold.score,
        signal=fold.signal,
        distance=fold.distance,
    )


def with_findings(sentences: list[str], findings: Sequence[Finding]) -> list[str]:
    """Put what makes a run unreliable before the sentences, and what makes it doubtful after."""
    faults = [finding.text for finding in findings if finding.status == "unreliable"]
    doubts = [finding.text for finding in findings if finding.status == "doubtful"]
    return [*["This run is unreliable."] * bool(faults), *faults, *sentences, *doubts]


def about_doubts(estimate: Estimate, copied: float, noun: str) -> list[str]:
    """Return why the estimate is doubtful. The sources have the share `copied` of the target."""
    sentences = []
    if estimate.doubts:
        sentences.append(f"The interval is wider than usual, as {' and '.join(estimate.doubts)}.")
    if copied >= TELLING_COPIES:
        sentences.append(
            f"The sources have copies of {copied:.0%} of the target, which flatters the estimate: "
            f"expect worse on new {noun}s."
        )
    return sentences


def _estimated(metric: Metric, estimate: Estimate) -> str:
    value, low = (metric.shown(min(x, HIGHEST_SHOWN)) for x in (estimate.value, estimate.low))
    high = metric.shown(estimate.high)
    return f"Estimated {metric.title} {value}, likely between {low} and {high}."


def _collapse_summary(collapse: Collapse, classes: Sequence[str]) -> CollapseSummary:
    return CollapseSummary(
        certain=collapse.is_certain,
        evidence=collapse.evidence,
        classes=[classes[index] for index in collapse.classes],
        stopped_at=collapse.stopped_at,
    )


def _about_missing_classes(
    predictions: Predictions, collapse: Collapse | None, noun: str
) -> list[str]:
    named, counts = collapse.classes if collapse else (), predictions.counts()
    never = [name for k, (name, n) in enumerate(counts.items()) if not (n or k in named)]
    if not never or len(never) == len(counts):
        return []
    return [f"No {noun} was labelled {list_of(never)}: if the target has any, all are missed."]


def _about_groups(groups: Sequence[NewGroup], classes: Sequence[str], noun: str) -> str:
    share, names = sum(g.share for g in groups), dict.fromkeys(classes[g.taken_for] for g in groups)
    which = f"{len(groups)} groups that are" if len(groups) > 1 else "a group that is"
    return (
        f"About {max(share, 0.01):.0%} of the {noun}s form {which} unlike the sources, and may be "
        f"of a new class. They are mostly labelled {list_of([*names])}, and the estimate allows "
        "for that being wrong. `crma label` shows them."
    )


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
