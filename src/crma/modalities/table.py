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

from crma.config import limits
from crma.config.settings import ReadOptions, Settings
from crma.data.domain import Chunk, within
from crma.data.raw import RawDomain
from crma.encoders import defaults
from crma.encoders.frozen import FrozenEncoder
from crma.encoders.hub import HubModel
from crma.errors import CrmaError
from crma.io.tables import cells, dates
from crma.io.tables.kinds import ColumnSpec
from crma.io.unreadable import must_have_readable
from crma.modalities.base import (
    WARMUP_SHARES,
    Choice,
    Preprocessor,
    ReadContext,
    Request,
    Schedule,
    must_be_cells,
)
from crma.modalities.scaling import Scaling, calendar, one_hot
from crma.modalities.table_onnx import TableGraph
from crma.nn import extractors
from crma.nn.architecture import ADAPTER, CUSTOM, Architecture

MOST_LEVELS = 256  # of a category. Rarer ones count as never seen.
LEAST_SUBJECTS = 5  # that share a level. A saved model lists its levels, so none may be personal.
NUMBERS_AT_ONCE = 4_000_000
NUMBERS_TO_FIT_ON = 8_000_000
WIDE_COUNTS_AS = 16  # plain columns, where an embedding stands beside others
CODED_COUNTS_AS = 2  # the same for a category or a date
LEAST_ROWS_TO_FIT_ON = 100  # of each source
ADAPTER_SCHEDULE = Schedule(20, 300, 3000, 1e-3, 64)  # A step takes a few milliseconds.


@dataclass(frozen=True)
class TablePreprocessor(Preprocessor):
    kind = "features"
    trains_in_bf16 = False  # Its network is too small to gain.
    encoders: dict[str, FrozenEncoder]  # for `image` and for `text`
    levels: dict[str, list[str]] = field(default_factory=dict)  # the known values of each category
    widths: list[int] = field(default_factory=list)  # of each column
    scaling: Scaling | None = None
    # By a column's key: the numbers that stand for empty in each of its entries, and for an
    # array, the entries that are left out.
    missing_codes: dict[str, list[list[float]]] = field(default_factory=dict)
    left_out: dict[str, list[int]] = field(default_factory=dict)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        encoders = {kind: FrozenEncoder(**encoder) for kind, encoder in saved["encoders"].items()}
        return super().from_json(
            saved | {"encoders": encoders, "scaling": Scaling(**saved["scaling"])}
        )

    @classmethod
    def recognise(cls, request: Request) -> Choice:
        settings, kinds, resolve_revision = (
            request.settings,
            request.kinds,
            request.resolve_revision,
        )
        if settings.precision == "bf16":
            raise CrmaError("--precision bf16 is for an encoder that is trained. Leave it out.")
        # int8 costs some encoders many points, so it is the default only where that is measured.
        named = {n.partition("@")[0] for n in (settings.encoder, settings.text_encoder) if n}
        is_measured = named <= {defaults.PHOTO_ENCODER, defaults.TEXT_ENCODER}
        usual_precision = "int8" if request.device.type == "cpu" and is_measured else "fp32"
        precision, encoders = settings.precision or usual_precision, {}
        if "image" in kinds:
            image = encoders["image"] = defaults.frozen_encoder(
                "image", settings.encoder, precision, settings.image_size, resolve_revision
            )
            settings = replace(settings, encoder=str(image.hub_model), image_size=image.size)
        if "text" in kinds:
            name = settings.text_encoder or (None if "image" in kinds else settings.encoder)
            encoders["text"] = defaults.frozen_encoder(
                "text", name, precision, resolve_revision=resolve_revision
            )
            pinned = str(encoders["text"].hub_model)
            first, second = (settings.encoder, pinned) if "image" in kinds else (pinned, None)
            settings = replace(settings, encoder=first, text_encoder=second)
        settings = replace(settings, precision=precision if encoders else None)
        architecture = Architecture(CUSTOM if request.has_extractor else ADAPTER)
        return Choice(settings, cls(request.columns, encoders), architecture)

    def build_extractor(self, architecture: Architecture, pretrained: bool) -> extractors.Extractor:
        return extractors.adapter(sum(self.widths))

    def onnx_inputs(self, read_options: ReadOptions) -> TableGraph:
        return TableGraph(self, read_options)

    def describe(self, network: str) -> str:
        frozen = (f"{each.name} (frozen, {each.precision})" for each in self.encoders.values())
        return " and ".join(frozen) or network

    def schedule(self, settings: Settings, n_sources: int) -> Schedule:
        return ADAPTER_SCHEDULE

    def warmup(self, settings: Settings, steps: int) -> float:
        return max(WARMUP_SHARES)

    def with_encoder(self, moved: HubModel) -> Self:
        encoders = {
            kind: replace(each, name=moved.name) if each.revision == moved.revision else each
            for kind, each in self.encoders.items()
        }
        return replace(self, encoders=encoders)

    @property
    def encoder_revisions(self) -> list[str | None]:
        return [encoder.revision for encoder in self.encoders.values()]

    @property
    def text_encoder(self) -> str | None:
        return self.encoders["text"].name if "text" in self.encoders else None

    @property
    def numbers_held(self) -> int:
        return sum(self.widths)

    def example(self) -> Tensor:
        return torch.zeros(2, sum(self.widths))

    def fit(self, sources: Sequence[RawDomain], context: ReadContext) -> Self:
        levels = {
            column.key: self._levels(sources, column, context)
            for column in self.columns
            if column.kind == "category"
        }
        fitted, parts = replace(self, levels=levels), []
        for source in sources:
            blocks, _ = fitted._encoded_columns(source, context)
            fitted = replace(fitted, widths=[_width(block) for block in blocks])
            fix = "Keep fewer columns, or project the vectors to fewer numbers."
            has = f"{source} has {{}} numbers for each sample"
            limits.at_most(limits.NUMBERS, sum(fitted.widths), has, fix)
            most = max(
                NUMBERS_TO_FIT_ON // sum(fitted.widths) // len(sources), LEAST_ROWS_TO_FIT_ON
            )
            parts.append(_matrix(blocks, slice(None, None, -(-len(source) // most))))
        values = fitted._without_missing_codes(torch.from_numpy(np.concatenate(parts))).numpy()
        for (
            column,
            place,
        ) in fitted.column_slices().items():  # What has no spread is always scaled to 0.
            values[:, place][:, self.left_out.get(column.key, [])] = np.nan
        return replace(fitted, scaling=Scaling.fit(values))

    def transform(self, raw: RawDomain, context: ReadContext) -> Iterator[Chunk]:
        blocks, unreadable = self._encoded_columns(raw, context)
        size = NUMBERS_AT_ONCE // sum(self.widths) + 1
        for start in range(0, len(raw), size):
            values = self.scaled(
                torch.from_numpy(_matrix(blocks, slice(start, start + size)))
            ).numpy()
            yield Chunk(values, within(unreadable, start, size))

    def scaled(self, numbers: Tensor) -> Tensor:
        """Rows of all columns' numbers side by side, in float64, as a model takes them."""
        weights = np.repeat(
            [*map(self._weight, self.columns, self.widths, strict=True)], self.widths
        )
        return (self.standardised(numbers) * numbers.new_tensor(weights.tolist())).float()

    def standardised(self, numbers: Tensor) -> Tensor:
        assert self.scaling
        return self.scaling(self._without_missing_codes(numbers))

    @cached_property
    def codes_by_place(self) -> NDArray[np.float64]:
        """Return the missing codes as a few rows of the model's width, filled up with NaN."""
        by_place: list[list[float]] = [[] for _ in range(sum(self.widths))]
        for column, place in self.column_slices().items():
            codes = self.missing_codes.get(column.key, [])
            by_place[place.start : place.start + len(codes)] = codes
        return np.array([*zip_longest(*by_place, fillvalue=np.nan)])

    def _without_missing_codes(self, numbers: Tensor) -> Tensor:
        for codes in self.codes_by_place:  # in single precision, in which a file may have held them
            numbers = torch.where(
                numbers.float() == torch.tensor(codes.tolist()), torch.nan, numbers
            )
        return numbers

    def column_slices(self) -> dict[ColumnSpec, slice]:
        """Return where each column's numbers are in a row."""
        ends = pairwise(accumulate(self.widths, initial=0))
        return {column: slice(*each) for column, each in zip(self.columns, ends, strict=True)}

    def _weight(self, column: ColumnSpec, width: int) -> float:
        """Return a factor, so that a column's weight does not grow with its width."""
        if len(self.columns) == 1 or not width:
            return 1
        counts_as = CODED_COUNTS_AS if column.kind in ("category", "date") else WIDE_COUNTS_AS
        return min(1, counts_as / width) ** 0.5

    def _levels(
        self, sources: Sequence[RawDomain], column: ColumnSpec, context: ReadContext
    ) -> list[str]:
        def rows_of(source: RawDomain) -> pl.DataFrame:
            content = must_be_cells(source, column, source.columns[self.key(source, column)])
            return pl.DataFrame(
                {"level": cells.categories(content), "subject": source.groups or ""}
            )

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
            f"The column {column.name} tells the model nothing: fewer than {least} subjects share "
            "each of its values, and a saved model holds no such value. Use broader ones."
        )
        return [""]

    def _encoded_columns(
        self, raw: RawDomain, context: ReadContext
    ) -> tuple[list[Any], dict[int, str]]:
        """Return each column's numbers, before scaling; and the rows whose image cannot be read."""
        blocks: dict[ColumnSpec, Any] = {}
        unreadable: dict[int, str] = {}
        # Encoding comes last, so that a bad cell is found at once.
        for column in sorted(self.columns, key=lambda column: column.kind in self.encoders):
            if column.kind in self.encoders:
                items, encoder = self.items(raw, column), self.encoders[column.kind]
                chunk = encoder.embed(items, context.device, context.reporter, str(raw))
                must_have_readable(raw, chunk.unreadable)
                blocks[column], unreadable = chunk.values, unreadable | chunk.unreadable
                if not chunk.values.size:  # no image of this block could be read
                    blocks[column] = np.zeros((len(raw), self.widths[self.columns.index(column)]))
            else:
                blocks[column] = self.encode_column(raw, column)
        for column, width in zip(self.columns, self.widths, strict=False):
            if _width(blocks[column]) != width:
                raise CrmaError(
                    f"{raw} has {_width(blocks[column]):,} numbers for each sample, where "
                    f"{width:,} are expected. Give all domains the same features."
                )
        return [blocks[column] for column in self.columns], unreadable

    def encode_column(self, raw: RawDomain, column: ColumnSpec) -> Any:
        """Return the numbers of a column that takes no encoder, before scaling."""
        key = self.key(raw, column)
        content = raw.columns[key]
        if column.kind == "vector":
            if not isinstance(content, np.ndarray):
                raise CrmaError(
                    f"{raw} must be an array [N, D], with a row for each sample. For one, give [x]."
                    if not raw.names
                    else f"{raw} must have a list of numbers for each row in {column.name}."
                )
            return content.reshape(len(content), -1)
        must_be_cells(raw, column, content)
        if column.kind == "number":
            return cells.numbers(raw, key)[:, None]
        if column.kind == "date":
            return calendar(torch.tensor(dates.days(raw, key))).numpy()
        levels = self.levels[column.key]
        codes = cells.categories(content).replace_strict(levels, range(len(levels)), default=-1)
        return _OneHot(codes.to_numpy(), len(levels))


@dataclass(frozen=True)
class _OneHot:
    """A category as a column for each level, made a few rows at a time."""

    codes: NDArray[np.int64]
    width: int

    def __getitem__(self, rows: slice) -> NDArray[np.float64]:
        return one_hot(torch.tensor(self.codes[rows]), self.width).numpy()


def _width(block: Any) -> int:
    return block[:1].shape[1]


def _matrix(blocks: Sequence[Any], rows: slice) -> NDArray[np.float64]:
    return np.concatenate([block[rows] for block in blocks], axis=1, dtype=np.float64)
