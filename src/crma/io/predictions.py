"""A model's answers for some samples, and their form as a CSV file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crma import files
from crma.data.finding import Finding
from crma.errors import CrmaError
from crma.tasks.classification import Classification

STEPS = 10_000  # of a probability as it is written
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


class Answer(NamedTuple):
    label: str  # empty for an unreadable image
    confidence: float


@dataclass(frozen=True, eq=False)
class Predictions:
    """One row a sample. An id is an image's path within its folder, or a row's number or key."""

    ids: list[str]
    classes: list[str]
    probabilities: NDArray[np.float32]  # [N, K]; NaN for an unreadable image
    unreadable: dict[str, str]  # id to reason
    unfamiliar: NDArray[np.bool_] | None = None  # whether a sample may be of no known class
    unlike_target: bool = False  # whether, as a whole, these differ from what was adapted to
    checks: Sequence[Finding] = ()  # what the checks of new data found

    @classmethod
    def joined(cls, blocks: Sequence[Predictions]) -> Predictions:
        flags = [block.unfamiliar for block in blocks if block.unfamiliar is not None]
        return replace(
            blocks[-1],
            ids=[each for block in blocks for each in block.ids],
            probabilities=np.concatenate([block.probabilities for block in blocks]),
            unreadable={k: why for block in blocks for k, why in block.unreadable.items()},
            unfamiliar=np.concatenate(flags) if flags else None,
        )

    @property
    def confidence(self) -> NDArray[np.float32]:
        return self.probabilities.max(axis=1)

    @property
    def labels(self) -> NDArray[np.str_]:
        """The likeliest class of each sample; empty for an unreadable one."""
        return Classification(self.classes).decode(self.probabilities)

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

    def with_known(self, rows: Sequence[int], classes: Sequence[int]) -> Predictions:
        """Return these predictions, with a certain class in each of the `rows`."""
        probabilities = self.probabilities.copy()
        probabilities[rows] = 0
        probabilities[rows, classes] = 1
        flags = self.unfamiliar
        if flags is not None:
            flags = flags & ~np.isin(np.arange(len(flags)), rows)
        return replace(self, probabilities=probabilities, unfamiliar=flags)

    def answers(self) -> list[Answer]:
        return [*map(Answer, self.labels.tolist(), self.confidence.tolist(), strict=True)]

    def csv(self, probabilities: bool = False, header: bool = True) -> bytes:
        """With `probabilities`, there is a column `p_CLASS` for each class too."""
        blank, spelt = np.isnan(self.confidence), [*map(as_text, self.classes), ""]
        labels = np.where(blank, -1, self.probabilities.argmax(axis=1))
        columns: dict[str, Iterable[str]] = {
            "id": map(as_text, self.ids),
            "label": map(spelt.__getitem__, labels.tolist()),
            "confidence": _figures(self.confidence),
        }
        if self.unfamiliar is not None:
            marks = np.where(self.unfamiliar, "yes", "no")
            columns["unfamiliar"] = np.where(blank, "", marks).tolist()
        if probabilities:
            each = zip(self.classes, self.probabilities.T, strict=True)
            columns |= {f"p_{name}": _figures(p) for name, p in each}
        return files.csv_bytes(chain([columns] * header, zip(*columns.values(), strict=True)))


@cache
def _spelt_figures() -> NDArray[np.object_]:
    return np.array([*(f"{step / STEPS:.4f}" for step in range(STEPS + 1)), ""], object)


def _figures(p: NDArray[np.float32]) -> Iterable[str]:
    """Probabilities to four places, and nothing for NaN."""
    steps = np.nan_to_num(p.astype(np.float64) * STEPS, nan=-1).round().astype(int)
    return _spelt_figures()[steps].tolist()


def write(path: Path, blocks: Iterable[Predictions], probabilities: bool) -> Counter[str]:
    """Write a CSV file as the blocks come, and count its `rows`, `unreadable` and `unfamiliar`."""
    totals = Counter[str]()
    with files.atomic(path) as draft, draft.open("wb") as file:
        for block in blocks:
            file.write(block.csv(probabilities, header=not totals))
            totals.update(
                rows=len(block.ids), unreadable=len(block.unreadable), unfamiliar=block.flagged
            )
    return totals


def stored(content: bytes) -> tuple[list[str], list[Answer]]:
    """The ids and answers in a run's own CSV file. Ids and labels stay as written there."""
    try:
        _, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
        return [row[0] for row in rows], [Answer(row[1], float(row[2] or 0)) for row in rows]
    except (IndexError, ValueError, csv.Error) as error:
        raise CrmaError(
            "This run's predictions.csv is not as crma wrote it. Restore it from a copy."
        ) from error


def as_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula; `-1` and `+` are not."""
    bare = cell.strip()
    runs = len(bare) > 1 and bare[0] in "=+-@" and not _NUMBER.fullmatch(bare)
    return f"'{cell}" if runs else cell
