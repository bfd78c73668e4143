"""The content of `summary.json`. Users' scripts read these keys, so none may be renamed.

docs/reference.md says what each means. A "rehearsal" in a key is a fold of cross-validation.
"""

from typing import Any, NotRequired, TypedDict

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
    commonest_class: str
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


class DomainSummary(TypedDict):
    path: str
    images: NotRequired[int]  # or else `rows`
    rows: NotRequired[int]
    unreadable: dict[str, str]
    notes: list[str]
    fingerprint: NotRequired[str]  # of the target, from format 3


class DataSummary(TypedDict):
    sources: dict[str, DomainSummary]
    target: DomainSummary


class Summary(TypedDict):
    method: str
    sources: dict[str, float] | None
    authority: dict[str, float] | None
    estimated_accuracy: Interval | None  # None before format 3, like the verdict
    seconds: float
    verdict: Verdict | None
    checks: list[FindingSummary]
    auto: SelectionSummary | None
    predicted: dict[str, int]
    unfamiliar: int
    data: DataSummary
    columns: dict[str, str]
    unused_columns: dict[str, str]
    settings: dict[str, Any]
    environment: dict[str, Any]


def noun_of(domain: DomainSummary) -> str:
    return "image" if "images" in domain else "row"


def size_of(domain: DomainSummary) -> int:
    return domain["images"] if "images" in domain else domain["rows"]
