"""A table's row as one vector: its numbers, categories, dates, and embedded texts and images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise, zip_longest
from typing import Any, Self

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from crma import limits
from crma.data import domains
from crma.data.decode import Chunk
from crma.data.samples import Samples
from crma.encoders.frozen import Frozen
from crma.errors import CrmaError
from crma.inputs.base import Context, Inputs, must_be_cells
from crma.inputs.scaling import Scaling
from crma.tables import cells, dates
from crma.tables.kinds import Use

MOST_LEVELS = 256  # of a category. Rarer ones count as never seen.
LEAST_SUBJECTS = 5  # that share a level. A saved model lists its levels, so none may be personal.
NUMBERS_AT_ONCE = 4_000_000
NUMBERS_TO_FIT_ON = 8_000_000
WIDE_COUNTS_AS = 16  # plain columns, where an embedding stands beside others


@dataclass(frozen=True)
class Features(Inputs):
    kind = "features"
    encoders: dict[str, Frozen]  # for `image` and for `text`
    levels: dict[str, list[str]] = field(default_factory=dict)  # of each category
    widths: list[int] = field(default_factory=list)  # of each use
    scaling: Scaling | None = None
    # By a column's key: the numbers that stand for empty in each of its entries, and for an
    # array, the entries that are left out.
    missing_codes: dict[str, list[list[float]]] = field(default_factory=dict)
    left_out: dict[str, list[int]] = field(default_factory=dict)

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        encoders = {kind: Frozen(**encoder) for kind, encoder in saved["encoders"].items()}
        return super().restore(
            saved | {"encoders": encoders, "scaling": Scaling(**saved["scaling"])}
        )

    def example(self) -> Tensor:
        return torch.zeros(2, sum(self.widths))

    def fit(self, sources: Sequence[Samples], context: Context) -> Self:
        levels = {
            use.key: self._levels(sources, use, context)
            for use in self.uses
            if use.kind == "category"
        }
        fitted, parts = replace(self, levels=levels), []
        for source in sources:
            blocks, _ = fitted._blocks(source, context)
            fitted = replace(fitted, widths=[_width(block) for block in blocks])
            fix = "Keep fewer columns, or project the vectors to fewer numbers."
            has = f"{source} has {{}} numbers for each sample"
            limits.at_most(limits.NUMBERS, sum(fitted.widths), has, fix)
            most = max(NUMBERS_TO_FIT_ON // sum(fitted.widths) // len(sources), 100)
            parts.append(_matrix(blocks, slice(None, None, -(-len(source) // most))))
        values = fitted._emptied(torch.from_numpy(np.concatenate(parts))).numpy()
        for use, place in fitted.places().items():  # What has no spread is always scaled to 0.
            values[:, place][:, self.left_out.get(use.key, [])] = np.nan
        return replace(fitted, scaling=Scaling.fit(values))

    def chunks(self, samples: Samples, context: Context) -> Iterator[Chunk]:
        blocks, unreadable = self._blocks(samples, context)
        size = NUMBERS_AT_ONCE // sum(self.widths) + 1
        for at in range(0, len(samples), size):
            values = self.scaled(torch.from_numpy(_matrix(blocks, slice(at, at + size)))).numpy()
            yield Chunk(values, domains.within(unreadable, at, size))

    def scaled(self, raw: Tensor) -> Tensor:
        """Rows of all the uses' numbers side by side, in float64, as a model takes them."""
        weights = np.repeat([*map(self._weight, self.uses, self.widths, strict=True)], self.widths)
        return (self.standardised(raw) * raw.new_tensor(weights.tolist())).float()

    def standardised(self, raw: Tensor) -> Tensor:
        assert self.scaling
        return self.scaling(self._emptied(raw))

    @cached_property
    def codes_by_place(self) -> NDArray[np.float64]:
        """Return the missing codes as a few rows of the model's width, filled up with NaN."""
        columns: list[list[float]] = [[] for _ in range(sum(self.widths))]
        for use, place in self.places().items():
            own = self.missing_codes.get(use.key, [])
            columns[place.start : place.start + len(own)] = own
        return np.array([*zip_longest(*columns, fillvalue=np.nan)])

    def _emptied(self, raw: Tensor) -> Tensor:
        for codes in self.codes_by_place:  # in single precision, in which a file may have held them
            raw = torch.where(raw.float() == torch.tensor(codes.tolist()), torch.nan, raw)
        return raw

    def places(self) -> dict[Use, slice]:
        """Where each use's numbers are in a row."""
        ends = pairwise(accumulate(self.widths, initial=0))
        return {use: slice(*each) for use, each in zip(self.uses, ends, strict=True)}

    def _weight(self, use: Use, width: int) -> float:
        """So that a column's say does not grow with the numbers that it takes to write it down."""
        if len(self.uses) == 1 or not width:
            return 1
        counts_as = {"category": 2, "date": 2}.get(use.kind, WIDE_COUNTS_AS)
        return min(1, counts_as / width) ** 0.5

    def _levels(self, sources: Sequence[Samples], use: Use, context: Context) -> list[str]:
        def rows_of(source: Samples) -> pl.DataFrame:
            column = must_be_cells(source, use, source.columns[self.key(source, use)])
            return pl.DataFrame({"level": cells.categories(column), "subject": source.groups or ""})

        rows = pl.concat(map(rows_of, sources))
        unnamed = pl.col("subject") == ""
        once = rows.filter(unnamed | pl.struct(pl.all()).is_first_distinct())
        subjects = rows.filter(unnamed | pl.col("subject").is_first_distinct()).height
        # Where the groups are a few batches, what half of them share is nobody's own.
        least = min(LEAST_SUBJECTS, max(subjects // 2, 2))
        counts = once["level"].value_counts()
        commonest = counts.sort(["count", "level"], descending=[True, False]).head(MOST_LEVELS)
        if levels := sorted(commonest.filter(pl.col("count") >= least)["level"]):
            return levels
        context.reporter.note(
            f"The column {use.name} tells the model nothing: fewer than {least} subjects share "
            "each of its values, and a saved model holds no such value. Use broader ones."
        )
        return [""]

    def _blocks(self, samples: Samples, context: Context) -> tuple[list[Any], dict[int, str]]:
        """Each use's numbers, before scaling; and the rows whose image cannot be read."""
        blocks: dict[Use, Any] = {}
        unreadable: dict[int, str] = {}
        # Encoding comes last, so that a bad cell is found at once.
        for use in sorted(self.uses, key=lambda use: use.kind in self.encoders):
            if use.kind in self.encoders:
                items, encoder = self.items(samples, use), self.encoders[use.kind]
                chunk = encoder.embed(items, context.device, context.reporter, str(samples))
                domains.must_have_readable(samples, chunk.unreadable)
                blocks[use], unreadable = chunk.values, unreadable | chunk.unreadable
                if not chunk.values.size:  # no image of this block could be read
                    blocks[use] = np.zeros((len(samples), self.widths[self.uses.index(use)]))
            else:
                blocks[use] = self.block(samples, use)
        for use, width in zip(self.uses, self.widths, strict=False):
            if _width(blocks[use]) != width:
                raise CrmaError(
                    f"{samples} has {_width(blocks[use]):,} numbers for each sample, where "
                    f"{width:,} are expected. Give all domains the same features."
                )
        return [blocks[use] for use in self.uses], unreadable

    def block(self, samples: Samples, use: Use) -> Any:
        """Return the numbers of a column that takes no encoder, before scaling."""
        key = self.key(samples, use)
        column = samples.columns[key]
        if use.kind == "vector":
            if not isinstance(column, np.ndarray):
                raise CrmaError(
                    f"{samples} must be an array [N, D], with a row for each sample. For one, "
                    "give [x]."
                    if not samples.names
                    else f"{samples} must have a list of numbers for each row in {use.name}."
                )
            return column.reshape(len(column), -1)
        must_be_cells(samples, use, column)
        if use.kind == "number":
            return cells.numbers(samples, key)[:, None]
        if use.kind == "date":
            return calendar(torch.tensor(dates.days(samples, key))).numpy()
        levels = self.levels[use.key]
        codes = cells.categories(column).replace_strict(levels, range(len(levels)), default=-1)
        return _OneHot(codes.to_numpy(), len(levels))


@dataclass(frozen=True)
class _OneHot:
    """A category as a column for each level, made a few rows at a time."""

    codes: NDArray[np.int64]
    width: int

    def __getitem__(self, rows: slice) -> NDArray[np.float64]:
        return one_hot(torch.tensor(self.codes[rows]), self.width).numpy()


def one_hot(codes: Tensor, width: int) -> Tensor:
    """A level that training never met is NaN in every place, and so counts as the average level."""
    codes = codes[:, None]
    return torch.where(codes < 0, torch.nan, (codes == torch.arange(width)).double())


def _width(block: Any) -> int:
    return block[:1].shape[1]


def _matrix(blocks: Sequence[Any], rows: slice) -> NDArray[np.float64]:
    return np.concatenate([block[rows] for block in blocks], axis=1, dtype=np.float64)


def calendar(days: Tensor) -> Tensor:
    """The moment itself, and its place on the circles of the year, the week and the day."""
    whole = days.floor()
    # Constants are tensors here, as an exporter would round plain numbers to float32.
    moments, periods = torch.stack([whole, whole, days], dim=1), days.new_tensor([365.2425, 7, 1])
    turns = (moments - (moments / periods).floor() * periods) / periods
    angles = turns * days.new_tensor([2 * torch.pi])
    return torch.cat([days[:, None], angles.sin(), angles.cos()], dim=1)
