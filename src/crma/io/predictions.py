"""A model's predictions, and their CSV file."""

import csv
import io
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crma import files
from crma.data.finding import Finding
from crma.errors import CrmaError, import_extra
from crma.tasks.metrics import threshold_of

STEPS = 10_000  # Probabilities are written with four decimal places.
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True, eq=False)
class Answers:
    """What a classifier is scored on. A run's predictions.csv holds as much."""

    classes: list[str]
    label_indices: NDArray[np.intp]
    confidence: NDArray[np.float32]  # NaN for an unreadable image
    abstained: NDArray[np.bool_]
    probabilities: NDArray[np.float32]  # The file has them only for two classes.
    positive_index: int | None
    threshold: float | None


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
    least_confidence: float = 0  # Below this, a sample gets no label.
    positive: str | None = None  # of two classes
    index: Any = None  # of these rows, if they came in a pandas DataFrame
    in_given_type: Callable[[Any], Any] = np.asarray  # makes labels numbers, if training's were

    @classmethod
    def concat(cls, blocks: Sequence[Predictions]) -> Predictions:
        flags = [block.unfamiliar for block in blocks if block.unfamiliar is not None]
        return replace(
            _joined(blocks),
            probabilities=np.concatenate([block.probabilities for block in blocks]),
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
    def abstained(self) -> NDArray[np.bool_]:
        """Whether the model declined to label each sample."""
        return self.confidence < np.float32(self.least_confidence)

    @property
    def is_readable(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.probabilities[:, 0])

    @property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.classes.index(self.positive)

    @property
    def is_labelled(self) -> NDArray[np.bool_]:
        return self.confidence >= np.float32(self.least_confidence)

    @property
    def labels(self) -> NDArray[np.str_]:
        """The label of each sample, or "" if it is unreadable or the model abstained."""
        return np.where(self.is_labelled, np.array(self.classes)[self.label_indices], "")

    @property
    def risk(self) -> NDArray[np.float32] | None:
        """Each sample's probability of the positive class, if there are two classes."""
        return None if self.positive is None else self.probabilities[:, self.positive_index]

    @property
    def n_unfamiliar(self) -> int:
        """The number of unfamiliar samples."""
        return 0 if self.unfamiliar is None else int(self.unfamiliar.sum())

    def counts(self) -> dict[str, int]:
        """Return the number of samples predicted as each class."""
        predicted = self.label_indices[self.is_labelled]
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

    def answers(self) -> Answers:
        return Answers(
            self.classes,
            self.label_indices,
            self.confidence,
            self.abstained,
            self.probabilities,
            self.positive_index,
            threshold_of(self.decision_weights, self.positive_index),
        )

    def to_frame(self, probabilities: bool = False) -> Any:
        """Return the CSV file's columns as a pandas DataFrame, with the index that the data had."""
        classes = self.in_given_type(np.array(self.classes)).tolist()
        labels = [
            classes[k] if is_given else None
            for k, is_given in zip(self.label_indices, self.is_labelled, strict=True)
        ]
        columns: dict[str, Any] = {"label": labels, "confidence": self.confidence}
        extra = {"unfamiliar": self.unfamiliar, "risk": self.risk}
        columns |= {name: column for name, column in extra.items() if column is not None}
        by_class = zip(self.classes, self.probabilities.T, strict=True) if probabilities else ()
        return _frame(self, columns | {f"p_{name}": p for name, p in by_class})

    def csv(self, probabilities: bool = False, header: bool = True) -> bytes:
        """Return the CSV file. With `probabilities`, it has a column `p_CLASS` for each class."""
        blank, names = ~self.is_readable, [*map(escape_formula, self.classes), ""]
        labels = np.where(self.is_labelled, self.label_indices, -1)
        columns: dict[str, Iterable[str]] = {
            "id": map(escape_formula, self.ids),
            "label": map(names.__getitem__, labels.tolist()),
            "confidence": _format(self.confidence),
        }
        if self.unfamiliar is not None:
            marks = np.where(self.unfamiliar, "yes", "no")
            columns["unfamiliar"] = np.where(blank, "", marks).tolist()
        if (risk := self.risk) is not None:
            columns["risk"] = _format(risk)
        if probabilities:
            by_class = zip(self.classes, self.probabilities.T, strict=True)
            columns |= {f"p_{name}": _format(p) for name, p in by_class}
        return files.csv_bytes(chain([columns] * header, zip(*columns.values(), strict=True)))


@dataclass(frozen=True, eq=False)
class NumericPredictions:
    """A regression's predictions: one row per sample, as in `Predictions`."""

    ids: list[str]
    values: NDArray[np.float64]  # NaN for an unreadable image
    intervals: NDArray[np.float64]  # [N, 2]: each is meant to hold the truth nine times in ten
    unreadable: dict[str, str]
    unlike_target: bool = False
    checks: Sequence[Finding] = ()
    decimals: int = 6  # that are written
    index: Any = None

    n_unfamiliar: ClassVar[int] = 0  # A wide interval does that job.

    @classmethod
    def concat(cls, blocks: Sequence[NumericPredictions]) -> NumericPredictions:
        return replace(
            _joined(blocks),
            values=np.concatenate([block.values for block in blocks]),
            intervals=np.concatenate([block.intervals for block in blocks]),
        )

    @property
    def is_labelled(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.values)

    def with_known(self, rows: Sequence[int], known: Sequence[float]) -> NumericPredictions:
        """Return a copy in which each of the `rows` has its known value, with no interval."""
        values, intervals = self.values.copy(), self.intervals.copy()
        values[rows], intervals[rows] = known, np.array(known)[:, None]
        return replace(self, values=values, intervals=intervals)

    def to_frame(self) -> Any:
        """Return the CSV file's columns as a pandas DataFrame, with the index that the data had."""
        low, high = self.intervals.T
        return _frame(self, {"value": self.values, "low": low, "high": high})

    def csv(self, probabilities: bool = False, header: bool = True) -> bytes:
        if probabilities:
            raise CrmaError("This model predicts a number, not classes. Leave out --probabilities.")
        columns = (
            ["" if math.isnan(x) else f"{x:z.{self.decimals}f}" for x in column.tolist()]
            for column in (self.values, *self.intervals.T)
        )
        rows = zip(map(escape_formula, self.ids), *columns, strict=True)
        return files.csv_bytes(chain([("id", "value", "low", "high")] * header, rows))


type AnyPredictions = Predictions | NumericPredictions


def _frame(predictions: AnyPredictions, columns: dict[str, Any]) -> Any:
    pandas, index = import_extra("pandas", "pandas"), predictions.index
    return pandas.DataFrame(
        columns, pandas.Index(predictions.ids, name="id") if index is None else index
    )


def _joined[Block: (Predictions, NumericPredictions)](blocks: Sequence[Block]) -> Block:
    """Return the last block, with the ids of all."""
    return replace(
        blocks[-1],
        ids=list(chain.from_iterable(block.ids for block in blocks)),
        unreadable={k: why for block in blocks for k, why in block.unreadable.items()},
    )


@cache
def _formatted_steps() -> NDArray[np.object_]:
    return np.array([*(f"{step / STEPS:.4f}" for step in range(STEPS + 1)), ""], object)


def _format(p: NDArray[np.float32]) -> Iterable[str]:
    """Format probabilities by lookup, for speed. NaN becomes an empty cell."""
    steps = np.nan_to_num(p.astype(np.float64) * STEPS, nan=-1).round().astype(int)
    return _formatted_steps()[steps].tolist()


def write(path: Path | None, blocks: Iterable[AnyPredictions], probabilities: bool) -> Counter[str]:
    """Write any CSV file as the blocks come, and count the `rows`, `blank` and `unfamiliar`."""
    totals = Counter[str]()
    with (
        files.atomic(path) if path else nullcontext(os.devnull) as draft,
        open(draft, "wb") as file,
    ):
        for block in blocks:
            file.write(block.csv(probabilities, header=not totals))
            totals.update(
                rows=len(block.ids),
                blank=int((~block.is_labelled).sum()),
                unfamiliar=block.n_unfamiliar,
            )
    return totals


def parse_csv(content: bytes) -> pl.DataFrame:
    """Return a run's predictions.csv, with its ids and labels exactly as they are written there."""
    try:
        header, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
        if ",".join(header[:3]) not in ("id,label,confidence", "id,value,low"):
            raise ValueError("other columns")
        table = pl.DataFrame(rows, dict.fromkeys(header, pl.String), orient="row")
        numbers = pl.exclude("id", "label", "unfamiliar")
        return table.with_columns(numbers.replace("", "nan").cast(pl.Float64))
    except (ValueError, csv.Error, pl.exceptions.PolarsError) as error:
        raise CrmaError(
            "This run's predictions.csv is not as crma wrote it. Restore it from a copy."
        ) from error


def escape_formula(cell: str) -> str:
    """Escape a cell that a spreadsheet would run as a formula. `-1` and `+` are left alone."""
    text = cell.strip()
    is_formula = len(text) > 1 and text[0] in "=+-@" and not _NUMBER.fullmatch(text)
    return f"'{cell}" if is_formula else cell
