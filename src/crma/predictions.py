"""A model's answers for some samples, and their form as a CSV file."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crma import files

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True, eq=False)
class Predictions:
    """One row a sample. An id is an image's path within its folder, or a row's number or key."""

    ids: list[str]
    classes: list[str]
    probabilities: NDArray[np.float32]  # [N, K]; NaN for an unreadable image
    unreadable: dict[str, str]  # id to reason
    unfamiliar: NDArray[np.bool_] | None = None  # whether a sample may be of no known class
    unlike_target: bool = False  # whether, as a whole, these differ from what was adapted to

    @property
    def confidence(self) -> NDArray[np.float32]:
        return self.probabilities.max(axis=1)

    @property
    def labels(self) -> NDArray[np.str_]:
        """The likeliest class of each sample; empty for an unreadable one."""
        likeliest = np.array(self.classes)[self.probabilities.argmax(axis=1)]
        return np.where(np.isnan(self.confidence), "", likeliest)

    @property
    def flagged(self) -> int:
        """How many samples are unfamiliar."""
        return 0 if self.unfamiliar is None else int(self.unfamiliar.sum())

    def counts(self) -> dict[str, int]:
        """How many samples each class was given to."""
        likeliest = self.probabilities.argmax(axis=1)[~np.isnan(self.confidence)]
        return dict(
            zip(
                self.classes,
                np.bincount(likeliest, minlength=len(self.classes)).tolist(),
                strict=True,
            )
        )

    def csv(self) -> bytes:
        pairs = zip(self.labels.tolist(), self.confidence.tolist(), strict=True)
        columns: dict[str, Iterable[str]] = {
            "id": map(as_text, self.ids),
            "label": map(as_text, self.labels.tolist()),
            "confidence": (f"{confidence:.4f}" if label else "" for label, confidence in pairs),
        }
        if self.unfamiliar is not None:
            columns["unfamiliar"] = np.where(
                np.isnan(self.confidence), "", np.where(self.unfamiliar, "yes", "no")
            ).tolist()
        return files.csv_bytes([list(columns), *zip(*columns.values(), strict=True)])


def stored(content: bytes) -> tuple[list[str], list[str]]:
    """The ids and labels in a run's own CSV file. The ids stay as they are written there."""
    _, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
    return [row[0] for row in rows], [row[1] for row in rows]


def as_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula; `-1` and `+` are not."""
    bare = cell.strip()
    runs = len(bare) > 1 and bare[0] in "=+-@" and not _NUMBER.fullmatch(bare)
    return f"'{cell}" if runs else cell
