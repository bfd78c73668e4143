"""What a check of the data returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

Status = Literal["ok", "doubtful", "unreliable"]
STATUSES: tuple[Status, ...] = ("ok", "doubtful", "unreliable")
LEAST_ROWS = 20  # Fewer rows say too little about a column to judge it by.


@dataclass(frozen=True)
class Finding:
    """One fault in the data, and what was done about it. It never quotes a sample."""

    check: str
    text: str
    status: Status = "ok"  # It stays ok if the fault was mended.
    columns: list[str] = field(default_factory=list)
    source: str | None = None  # the source that it concerns, if it is only one
    estimate_without: float | None = None  # the columns, where they may give the label away


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=STATUSES.index, default="ok")
