"""A model's predictions, and their CSV file."""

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

STEPS = 10_000  # Probabilities are written with four decimal places.
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


class Answer(NamedTuple):
    label: str  # empty for an unreadable image
    confidence: float


@dataclass(frozen=True, eq=False)
class Predictions:
    """One row per sample. An id is an image's path in its folder, or a row's number or key."""

    ids: list[str]
    classes: list[str]
    probabilities: NDArray[np.float32]  # [N, K]; NaN for an unreadable image
    unreadable: dict[str, str]  # id to reason
    unfamiliar: NDArray[np.bool_] | None = None  # whether a sample may be of no known class
    unlike_target: bool = False  # whether, as a whole, these differ from what was adapted to
    checks: Sequence[Finding] = ()  # what the checks of new data found
    # The label is the class with the highest probability times its weight, [K].
    decision_weights: NDArray[np.float32] | float = 1

    @classmethod
    def concat(cls, blocks: Sequence[Predictions]) -> Predictions:
        flags = [block.unfamiliar for block in blocks if block.unfamiliar is not None]
        return replace(
            blocks[-1],
            ids=list(chain.from_iterable(block.ids for block in blocks)),
            probabilities=np.concatenate([block.probabilities for block in blocks]),
            unreadable={k: why for block in blocks for k, why in block.unreadable.items()},
            unfamiliar=np.concatenate(flags) if flags else None,
        )

    @property
    def label_indices(self) -> NDArray[np.intp]:
        """Each label's place in `classes`. An unreadable sample's means nothing."""
        return (self.probabilities * self.decision_weights).argmax(axis=1)

    @property
    def confidence(self) -> NDArray[np.float32]:
        """The probability of each sample's label."""
        return self.probabilities[np.arange(len(self.probabilities)), self.label_indices]

    @property
    def labels(self) -> NDArray[np.str_]:
        """The label of each sample, or "" for an unreadable one."""
        return Classification(self.classes).decode(self.probabilities * self.decision_weights)

    @property
    def n_unfamiliar(self) -> int:
        """The number of unfamiliar samples."""
        return 0 if self.unfamiliar is None else int(self.unfamiliar.sum())

    def counts(self) -> dict[str, int]:
        """Return the number of samples predicted as each class."""
        predicted = self.label_indices[~np.isnan(self.confidence)]
        counts = np.bincount(predicted, minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def with_known(self, rows: Sequence[int], classes: Sequence[int]) -> Predictions:
        """Return a copy in which each of the `rows` has its known class, with probability 1."""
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
        """Return the CSV file. With `probabilities`, it has a column `p_CLASS` for each class."""
        blank, names = np.isnan(self.confidence), [*map(escape_formula, self.classes), ""]
        labels = np.where(blank, -1, self.label_indices)
        columns: dict[str, Iterable[str]] = {
            "id": map(escape_formula, self.ids),
            "label": map(names.__getitem__, labels.tolist()),
            "confidence": _format(self.confidence),
        }
        if self.unfamiliar is not None:
            marks = np.where(self.unfamiliar, "yes", "no")
            columns["unfamiliar"] = np.where(blank, "", marks).tolist()
        if probabilities:
            by_class = zip(self.classes, self.probabilities.T, strict=True)
            columns |= {f"p_{name}": _format(p) for name, p in by_class}
        return files.csv_bytes(chain([columns] * header, zip(*columns.values(), strict=True)))


@cache
def _formatted_steps() -> NDArray[np.object_]:
    return np.array([*(f"{step / STEPS:.4f}" for step in range(STEPS + 1)), ""], object)


def _format(p: NDArray[np.float32]) -> Iterable[str]:
    """Format probabilities by lookup, for speed. NaN becomes an empty cell."""
    steps = np.nan_to_num(p.astype(np.float64) * STEPS, nan=-1).round().astype(int)
    return _formatted_steps()[steps].tolist()


def write(path: Path, blocks: Iterable[Predictions], probabilities: bool) -> Counter[str]:
    """Write a CSV file as the blocks come, and count its `rows`, `unreadable` and `unfamiliar`."""
    totals = Counter[str]()
    with files.atomic(path) as draft, draft.open("wb") as file:
        for block in blocks:
            file.write(block.csv(probabilities, header=not totals))
            totals.update(
                rows=len(block.ids), unreadable=len(block.unreadable), unfamiliar=block.n_unfamiliar
            )
    return totals


def parse_csv(content: bytes) -> tuple[list[str], list[Answer]]:
    """Return the ids and answers in a run's predictions.csv, exactly as they are written there."""
    try:
        _, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
        return [row[0] for row in rows], [Answer(row[1], float(row[2] or 0)) for row in rows]
    except (IndexError, ValueError, csv.Error) as error:
        raise CrmaError(
            "This run's predictions.csv is not as crma wrote it. Restore it from a copy."
        ) from error


def escape_formula(cell: str) -> str:
    """Escape a cell that a spreadsheet would run as a formula. `-1` and `+` are left alone."""
    text = cell.strip()
    is_formula = len(text) > 1 and text[0] in "=+-@" and not _NUMBER.fullmatch(text)
    return f"'{cell}" if is_formula else cell
