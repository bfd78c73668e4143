"""The content of `summary.json`. Users' scripts read these keys, so none may be renamed.

docs/reference.md says what each means. A "rehearsal" in a key is a fold of cross-validation.
"""

from typing import Any, Literal, NotRequired, TypedDict

from crma.data.finding import Status


class Interval(TypedDict):
    value: float
    low: float
    high: float


class FoldSummary(TypedDict):
    hidden: str  # the source that was held out
    whole_source: bool
    weight: float
    score: float
    signal: float
    distance: float


class CollapseSummary(TypedDict):
    certain: bool
    evidence: str
    classes: list[str]
    stopped_at: int | None


class Verdict(TypedDict):
    status: Status | None  # None before format 5
    text: str
    metric: str
    commonest_class: str | None  # None for a regression
    baseline: float
    copies: int
    doubts: list[str]
    collapse: CollapseSummary | None
    signal: float
    distance: float
    rehearsals: list[FoldSummary]


class FindingSummary(TypedDict):
    check: str
    text: str
    status: Status
    columns: list[str]
    source: str | None
    estimate_without: float | None


class CandidateSummary(TypedDict):
    about: str
    adapted: bool
    rehearsed: list[float]  # its score in each fold
    weight: float
    collapsed: bool


class SelectionSummary(TypedDict):
    explanation: str
    candidates: dict[str, CandidateSummary]
    ignored_sources: list[str]
    site_offset: float


class DomainSummary(TypedDict):
    path: str
    images: NotRequired[int]  # or else `rows`
    rows: NotRequired[int]
    noun: NotRequired[str]  # what its rows are, if they are recordings or windows
    unreadable: dict[str, str]
    notes: list[str]
    fingerprint: NotRequired[str]  # of the target, from format 3


class DataSummary(TypedDict):
    sources: dict[str, DomainSummary]
    target: DomainSummary


class Abstention(TypedDict):
    accuracy: float  # that was asked for
    least_confidence: float
    share: float  # of the target, that has a label


class RuleSummary(TypedDict):
    kind: Literal["likeliest", "metric", "threshold", "sensitivity"]  # what set the rule
    positive: str | None  # This and the next four are for two classes.
    threshold: float | None
    sensitivity: float | None  # as expected on the target, like the next two
    specificity: float | None
    precision: float | None
    abstention: Abstention | None


class ValuesSummary(TypedDict):
    """What a regression predicts for the target."""

    median: float
    low: float  # A twentieth of the predictions lie below this, and as many above `high`.
    high: float
    interval_width: float  # the median one


class LabelsSummary(TypedDict):
    counts: dict[str, int]  # by purpose
    gain: float | None  # in the metric, that the correction is expected to bring


class GroupSummary(TypedDict):
    share: float  # of the target
    taken_for: str  # the class that most of them were given


class Outlook(TypedDict):
    """What a run expects of its predictions."""

    estimate: Interval | None  # in the verdict's metric. None before format 3, like the verdict.
    estimated_accuracy: Interval | None  # None for a regression too
    estimated_auc: Interval | None  # This and the next three are None where they do not apply.
    class_shares: dict[str, Interval] | None
    decision_rule: RuleSummary | None
    predicted_values: ValuesSummary | None
    new_groups: list[GroupSummary]
    verdict: Verdict | None
    predicted: dict[str, int]  # the samples of each class, or of each range of a number


class Summary(Outlook):
    task: str
    method: str
    sources: dict[str, float] | None
    authority: dict[str, float] | None
    seconds: float
    checks: list[FindingSummary]
    auto: SelectionSummary | None
    target_labels: LabelsSummary | None
    unfamiliar: int
    data: DataSummary
    columns: dict[str, str]
    unused_columns: dict[str, str]
    settings: dict[str, Any]
    environment: dict[str, Any]


def noun_of(domain: DomainSummary) -> str:
    return "image" if "images" in domain else domain.get("noun", "row")


def size_of(domain: DomainSummary) -> int:
    return domain["images"] if "images" in domain else domain["rows"]
