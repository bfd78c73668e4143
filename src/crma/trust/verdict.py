"""A run's verdict: the estimate, what to compare it with, and what to check."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from crma.collapse import Collapse, suspected
from crma.data.task import Task, rare
from crma.errors import some
from crma.finding import Finding, worst
from crma.methods.base import Classifier
from crma.predictions import Predictions
from crma.training.inference import probabilities
from crma.trust import distances, steadiness
from crma.trust.estimate import Check, Estimate, after_collapse, estimate, towards_chance
from crma.trust.watch import Watch

LOOKED_AT, DISTURBED = 10_000, 1000  # target samples
MOST_NUMBERS = 100_000_000  # in them
TELLING_COPIES = 0.01  # of the target
LEARNT_BY_HEART = 200  # a network is steady on fewer samples, whether it is right or not


@dataclass(frozen=True)
class Verdict:
    estimate: Estimate
    balanced: bool
    signal: float
    distance: float
    checks: Sequence[Check]
    collapse: Collapse | None
    findings: Sequence[Finding]

    def interval(self) -> dict[str, float]:
        return {name: round(getattr(self.estimate, name), 4) for name in ("value", "low", "high")}

    def summary(self, predictions: Predictions, noun: str, copies: int) -> dict[str, Any]:
        """`copies` are the target's samples that a source has too."""
        counts, readable = predictions.counts(), ~np.isnan(predictions.confidence)
        shares = predictions.probabilities[readable].mean(0, dtype=np.float64)
        commonest = predictions.classes[shares.argmax()]
        baseline = 1 / len(counts) if self.balanced else float(shares.max())
        words = self._words(commonest, baseline, counts, noun)
        statuses = [finding.status for finding in self.findings]
        if self.collapse:
            statuses.append(
                "doubtful" if self.collapse.evidence == "source shares" else "unreliable"
            )
        if self.estimate.doubts or self.estimate.low <= baseline:
            statuses.append("doubtful")
        if copies >= TELLING_COPIES * readable.sum():
            statuses.append("doubtful")
            words.append(
                f"The sources have copies of {copies / readable.sum():.0%} of the target, which "
                f"inflates the estimate: expect less on new {noun}s."
            )
        return {
            "status": worst(statuses),
            "text": " ".join(words),
            "metric": "balanced" if self.balanced else "accuracy",
            "commonest_class": commonest,
            "baseline": round(baseline, 4),
            "copies": copies,
            "doubts": self.estimate.doubts,
            "collapse": self._collapse_summary(predictions.classes),
            "signal": self.signal,
            "distance": self.distance,
            "rehearsals": [*map(asdict, self.checks)],
        }

    def _collapse_summary(self, classes: Sequence[str]) -> dict[str, Any] | None:
        if not self.collapse:
            return None
        return {
            "certain": self.collapse.evidence != "source shares",
            "evidence": self.collapse.evidence,
            "classes": [classes[at] for at in self.collapse.classes],
            "stopped_at": self.collapse.stopped_at,
        }

    def _words(
        self, commonest: str, baseline: float, counts: Mapping[str, int], noun: str
    ) -> list[str]:
        found = self.estimate
        value, low = (f"{min(x, 0.99):.0%}" for x in (found.value, found.low))
        words = [
            f"Estimated {'balanced ' * self.balanced}accuracy {value}, likely between {low} and "
            f"{found.high:.0%}. Always answering {commonest} would score an estimated "
            f"{baseline:.0%}"
            + (", so the model may be no better than that." if found.low <= baseline else ".")
        ]
        words += [finding.text for finding in self.findings if finding.status == "doubtful"]
        if faults := [finding.text for finding in self.findings if finding.status == "unreliable"]:
            words[:0] = ["This run is unreliable.", *faults]
        if self.collapse:
            words.insert(0, _told(self.collapse, list(counts), noun))
        told = self.collapse.classes if self.collapse else ()
        if never := [
            n for at, (n, times) in enumerate(counts.items()) if not (times or at in told)
        ]:
            words.append(
                f"No {noun} was labelled {some(never)}: if the target has any, all are missed."
            )
        if found.doubts:
            words.append(f"The interval is wider than usual, as {' and '.join(found.doubts)}.")
        return words


def _told(collapse: Collapse, classes: Sequence[str], noun: str) -> str:
    names, held = some([classes[at] for at in collapse.classes]), f"{collapse.held:.0%}"
    if collapse.evidence == "source shares":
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


def judge(
    classifier: Classifier,
    task: Task,
    checks: Sequence[Check],
    signal: float | None,
    *,
    balanced: bool,
    at_once: int,
    findings: Sequence[Finding] = (),
) -> tuple[Verdict, Watch]:
    """Without a `signal` on the target, the classifier's steadiness is taken."""
    most = min(LOOKED_AT, max(MOST_NUMBERS // math.prod(task.target.values.shape[1:]), DISTURBED))
    values = task.target.sample(most, np.random.default_rng(0))
    p = probabilities(classifier, values, at_once)
    if signal is None:
        signal = steadiness.signal(classifier, values[:DISTURBED], p[:DISTURBED], at_once, balanced)
        if len(values) < LEARNT_BY_HEART and checks:
            signal = min(signal, fmean(check.signal for check in checks))
    if balanced:  # A common class that is never found may be absent. A rare one is likely missed.
        found_at_all = np.bincount(p.argmax(1), minlength=task.classes) > 0
        signal = min(signal, found_at_all.sum() / (found_at_all | rare(task.counts().sum(0))).sum())
    distance = distances.to_sources(task)
    validated = math.inf if checks else distances.between_sources(task)
    found = estimate(signal, distance, len(task.target.rows), checks, validated=validated)
    status = worst(finding.status for finding in findings)
    found, unreliable = towards_chance(found, task.classes, status), status == "unreliable"
    collapse = classifier.collapse
    if (
        not (collapse or unreliable) and found.doubts
    ):  # otherwise, the model was seen to bear so large a shift
        counts = np.bincount(p.argmax(1), minlength=task.classes)
        collapse = suspected(counts, task.counts().sum(0))
    if collapse:
        found = after_collapse(found, collapse, balanced)
    # A balanced score is no mean over samples, so there the confidence is left as it is.
    as_it_is = balanced and not unreliable
    confidence = float(p.max(1).mean()) if as_it_is else found.value
    verdict = Verdict(found, balanced, signal, distance, checks, collapse, findings)
    return verdict, Watch.of(task, values, p, confidence)
