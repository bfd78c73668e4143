"""A domain's samples as the user gave them: a folder's images, or a table's rows."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

# A polars Series of cells, an array with two or more axes, or a list of images or signals.
Column = Any
ALL_ROWS = 2**60  # a block size that puts all rows in one block


def spans(rows: int, size: int) -> list[slice]:
    """Return slices of `size` rows. The last includes the remainder, so that none is tiny."""
    return [slice(*ends) for ends in pairwise([0, *range(size, rows - size + 1, size), rows])]


@lru_cache(maxsize=1 << 16)
def column_key(name: str) -> str:
    """Return a key that is the same for `Blood Pressure` and `blood_pressure`."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


class Levels(NamedTuple):
    """The pixel values that become 0 and 255 in an image of more than 8 bits."""

    black: float
    white: float


@dataclass(frozen=True)
class CellFormat:
    """How one file writes numbers and dates. A field is None if the file does not show it."""

    decimal: str | None = "point"
    dates: str | None = None


@dataclass(frozen=True, eq=False)
class RawDomain:
    origin: str  # a path, or a description of data in memory
    ids: list[str]
    columns: dict[str, Column]  # by `column_key`. The label is never among them.
    labels: list[str] | None = None
    noun: str = "row"
    names: dict[str, str] = field(default_factory=dict)  # by key; empty if columns have no names
    row_numbers: NDArray[np.int64] | None = None  # each row's number in its table, from 1
    folder: Path = Path()  # where relative paths of images start
    cell_format: CellFormat = field(default_factory=CellFormat)
    in_memory: bool = False
    label_type: str = "str"  # of labels that came as Python values: str, int, float or bool
    has_numeric_labels: bool = False  # whether they were stored as numbers, and not as text
    outcomes: NDArray[np.float64] | None = None  # the labels as numbers, in a regression
    notes: list[str] = field(default_factory=list)
    subset_name: str = ""  # which rows of its table these are, such as `hospital cleveland`
    groups: list[str] | None = None  # each row's subject
    levels: Levels | None = None  # of its images of more than 8 bits
    partial: bool = False  # whether these are one block of several
    is_source: bool = False  # whether it is a run's source, and not the target's labelled samples
    channels: tuple[str, ...] = ()  # the columns that its windows were cut from
    window_spans: NDArray[np.float64] | None = None  # of each, in the units of its time column
    has_open_width: bool = False  # whether its array may lack columns of zeros at the end
    index: Any = None  # of its whole DataFrame, if that is pandas'

    @property
    def is_folder(self) -> bool:
        return self.noun in ("image", "recording")

    @property
    def usual_span(self) -> float | None:
        spans = np.nan_to_num([0] if self.window_spans is None else self.window_spans)
        return float(spans.mean()) or None

    @property
    def own_index(self) -> Any:
        if self.index is None or self.row_numbers is None:
            return self.index
        return self.index[self.row_numbers - 1]

    def __str__(self) -> str:
        return f"{self.subset_name} of {self.origin}" if self.subset_name else self.origin

    def __len__(self) -> int:
        return len(self.ids)

    def name(self, key: str) -> str:
        return self.names.get(key, key)

    def location(self, row: int) -> str:
        """Return a sample's file and row number, for a message."""
        return (
            f"{self.origin}, row {row + 1 if self.row_numbers is None else self.row_numbers[row]}"
        )

    def thinned(self, most: int) -> Self:
        """Return at most `most` samples, evenly spaced."""
        if len(self) <= most:
            return self
        return self.take(np.arange(0, len(self), -(-len(self) // most)))

    def subsampled(self, most: int) -> Self:
        """Return up to `most` random samples, in order. Every n-th might all be of one class."""
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def take(self, rows: NDArray[np.int64]) -> Self:
        def select(column: Column) -> Column:
            return [column[row] for row in rows] if isinstance(column, list) else column[rows]

        return replace(
            self,
            ids=select(self.ids),
            columns={key: select(column) for key, column in self.columns.items()},
            labels=self.labels and select(self.labels),
            outcomes=None if self.outcomes is None else self.outcomes[rows],
            window_spans=None if self.window_spans is None else self.window_spans[rows],
            groups=self.groups and select(self.groups),
            row_numbers=rows + 1 if self.row_numbers is None else self.row_numbers[rows],
        )
