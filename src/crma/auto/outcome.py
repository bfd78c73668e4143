"""What `auto` found and chose, as data and in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from crma.blueprint import Member
from crma.data.task import Task
from crma.errors import CrmaError, count, some
from crma.finding import Finding
from crma.fitting import Fitting
from crma.methods.base import Classifier
from crma.options import AutoOptions
from crma.settings import Settings
from crma.trust.estimate import Check
from crma.trust.verdict import Verdict, judge
from crma.trust.watch import Watch

SPLIT = "a third of the sources"  # what a rehearsal hides, where it has no whole source to


@dataclass
class Candidate:
    about: str
    adapted: bool
    rehearsed: list[float] = field(default_factory=list)  # its score in each rehearsal
    weight: float = 0
    collapsed: bool = False


@dataclass(frozen=True)
class Outcome:
    classifier: Classifier
    earlier: float = 0  # seconds, of attempts that were stopped
    members: dict[str, Member] = field(default_factory=dict)
    candidates: dict[str, Candidate] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)  # one for each rehearsal
    ignored: list[str] = field(default_factory=list)  # sources that were given no say
    remarks: list[str] = field(default_factory=list)
    signal: float | None = None  # on the target, if the checks' was other than steadiness
    unadapted: nn.Module | None = None  # the best such model, if any was fitted on the way

    def judged(
        self, fitting: Fitting, task: Task, findings: Sequence[Finding] = ()
    ) -> tuple[Verdict, Watch]:
        return judge(
            self.classifier,
            task,
            self.checks,
            self.signal,
            balanced=fitting.settings.metric == "balanced",
            at_once=fitting.blueprint.inputs.in_a_pass,
            findings=findings,
        )

    def summary(self) -> dict[str, Any] | None:
        if not self.candidates:
            return None
        return {
            "explanation": " ".join([*self._trial(), self._choice(), *self._rest()]),
            "candidates": {name: vars(candidate) for name, candidate in self.candidates.items()},
            "ignored_sources": self.ignored,
        }

    def _trial(self) -> list[str]:
        tried = [c for c in self.candidates.values() if c.rehearsed]
        if not tried:
            return []
        hidden = list(dict.fromkeys(check.hidden for check in self.checks))
        times = count(len(self.checks), "time")
        return [
            f"Rehearsed {count(len(tried), 'candidate')} {times}, hiding the labels of "
            f"{some(hidden)}{' in turn' * (len(hidden) > 1)}."
        ]

    def _choice(self) -> str:
        used = sorted((c for c in self.candidates.values() if c.weight), key=lambda c: -c.weight)
        if len(used) == 1:
            return f"The model is {used[0].about}."
        if not self.checks:
            return f"The model is the mean of {some([candidate.about for candidate in used])}."
        return (
            f"The model blends {len(used)} of them, by how well they did, and gives most weight "
            f"({used[0].weight:.0%}) to {used[0].about}."
        )

    def _rest(self) -> list[str]:
        collapsed = [name for name, candidate in self.candidates.items() if candidate.collapsed]
        found = [
            (collapsed, "Rejected, for gathering the target into too few classes: {}."),
            (self.ignored, "Given no say, as its labels are no easier to learn than noise: {}."),
        ]
        return [*self.remarks, *(text.format(some(names)) for names, text in found if names)]


def asked_for(settings: Settings, names: Sequence[str]) -> str | None:
    """The one candidate that the user wants, if any."""
    assert isinstance(settings.method_options, AutoOptions)
    only = settings.method_options.only
    if only and only not in names:
        raise CrmaError(f"only must be one of {', '.join(names)} for this data, not {only!r}.")
    return only
