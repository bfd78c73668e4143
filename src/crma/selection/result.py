"""A fitted classifier, and what `auto` found on the way to it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor, nn

from crma.config.method_options import AutoOptions
from crma.config.registry import CANDIDATES, REGRESSORS
from crma.config.settings import Settings
from crma.data.adaptation import AdaptationData
from crma.data.finding import Finding
from crma.diagnostics.assessment import Assessment, Assessor, Evidence
from crma.diagnostics.estimate import FoldScore, Prospects
from crma.diagnostics.measurement import HeldOutLabels
from crma.errors import CrmaError, list_of, plural
from crma.io.summary import CandidateSummary, SelectionSummary
from crma.methods.base import Classifier
from crma.model.fit_context import FitContext
from crma.model.spec import MemberSpec


@dataclass(frozen=True)
class Fitted:
    classifier: Classifier
    members: dict[str, MemberSpec] = field(default_factory=dict)
    candidates: dict[str, CandidateSummary] = field(default_factory=dict)
    excluded_sources: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    source_counts: list[list[int]] | None = None  # that it trained on, if not all of the run's
    site_offset: float = 0  # that a regression expects of the target, in standard deviations
    unadapted: nn.Module | None = None  # the best such model, if any was fitted on the way

    weighted_by: ClassVar[str] = "those scores"

    @property
    def fold_names(self) -> list[str]:
        """What each fold held out."""
        raise NotImplementedError

    def summary(self) -> SelectionSummary | None:
        if not self.candidates:
            return None
        sentences = [*self._what_was_tested(), self._what_was_chosen(), *self.remarks]
        if collapsed := [name for name, each in self.candidates.items() if each["collapsed"]]:
            sentences.append(
                f"Rejected {list_of(collapsed)}, which put the target into too few classes."
            )
        sentences += [
            f"Excluded the source {name}: its labels could not be predicted better than chance."
            for name in self.excluded_sources
        ]
        return SelectionSummary(
            explanation=" ".join(sentences),
            candidates=self.candidates,
            ignored_sources=self.excluded_sources,
            site_offset=round(self.site_offset, 4),
        )

    def _what_was_tested(self) -> list[str]:
        n_tested = sum(bool(each["rehearsed"]) for each in self.candidates.values())
        if not n_tested:
            return []
        held_out = list(dict.fromkeys(self.fold_names))
        return [
            f"Cross-validated {plural(n_tested, 'candidate model')} in "
            f"{plural(len(self.fold_names), 'fold')}, holding out "
            f"{list_of(held_out)}{' in turn' * (len(held_out) > 1)}."
        ]

    def _what_was_chosen(self) -> str:
        used = sorted(
            (c for c in self.candidates.values() if c["weight"]), key=lambda c: -c["weight"]
        )
        if len(used) == 1:
            return f"The model is {used[0]['about']}."
        if not self.fold_names:
            return f"The model is the mean of {list_of([each['about'] for each in used])}."
        return (
            f"The model is an ensemble of {len(used)} of them, weighted by {self.weighted_by}. The "
            f"largest weight ({used[0]['weight']:.0%}) goes to {used[0]['about']}."
        )


@dataclass(frozen=True)
class FitResult(Fitted):
    folds: list[FoldScore] = field(default_factory=list)
    prospects: Prospects | None = None  # of an ensemble. A network's stability is measured instead.
    of_auc: Evidence = field(default_factory=Evidence)
    risk_ratio: Tensor | None = None  # undoes what the classifier does only to suit the metric

    towards_uniform: float = 0  # the exponent with which it favours the rarer classes
    held_out_labels: HeldOutLabels | None = None

    weighted_by = "those scores and by how well each fits the target"

    @property
    def fold_names(self) -> list[str]:
        return [fold.held_out for fold in self.folds]

    def assess(
        self, context: FitContext, data: AdaptationData, findings: Sequence[Finding] = ()
    ) -> Assessment:
        assessor = Assessor(
            self.classifier,
            data,
            preprocessor=context.preprocessor,
            metric=context.metric,
            risk_ratio=self.risk_ratio,
            findings=[*findings, *self.findings],
            labels=self.held_out_labels,
        )
        return assessor.assess(Evidence(self.prospects, self.folds), self.of_auc, context.settings)


def candidate_summary(
    description: str, uses_target: bool, scores: Sequence[float] = ()
) -> CandidateSummary:
    return CandidateSummary(
        about=description, adapted=uses_target, rehearsed=[*scores], weight=0, collapsed=False
    )


def requested_candidate(settings: Settings, names: Collection[str]) -> str | None:
    """Return the one candidate that the user asks for, if any."""
    assert isinstance(settings.method_options, AutoOptions)
    only = settings.method_options.only
    if only and only not in names:
        is_known = only in CANDIDATES or only in REGRESSORS
        why = " It does not suit the task, or the size or kind of the data." * is_known
        raise CrmaError(f"only must be one of {', '.join(names)} for this data, not {only!r}.{why}")
    return only
