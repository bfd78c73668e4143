"""What a modality must provide, and what all modalities have in common."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from crma import files
from crma.config import limits
from crma.config.options import flag
from crma.config.settings import ReadOptions, Settings
from crma.data.domain import Chunk, DomainData
from crma.data.raw import Column, Levels, RawDomain
from crma.encoders.defaults import ResolveRevision
from crma.encoders.hub import HubModel
from crma.errors import CrmaError, list_of, suggestion
from crma.io import decode
from crma.io.tables import cells, kinds, media
from crma.io.tables.kinds import ColumnSpec
from crma.io.unreadable import with_rows
from crma.modalities.onnx_inputs import InputGraph
from crma.nn.architecture import Architecture
from crma.nn.extractors import Extractor
from crma.progress import Reporter

INFERENCE_NUMBERS = 3 * 256 * 32 * 32  # in a batch, so that its activations stay in the cache
INFERENCE_BATCH_SIZES = (16, 4096)
WARMUP_SHARES = (0.1, 0.4)  # Short runs need the larger, to learn labels that are worth trusting.
FINETUNED_WARMUP_STEPS = 100  # New heads on a pretrained network have learnt the sources by then.
SWAPPED_SHARE = 0.15  # of a sample's entries, to perturb it and still leave its class plain
SKETCH_BLOCK, WIDEST_SKETCH, TOKEN_BINS = 2**22, 4096, 256  # numbers


@dataclass(frozen=True)
class ReadContext:
    reporter: Reporter
    device: torch.device


@dataclass(frozen=True)
class Request:
    """What a modality is recognised by."""

    settings: Settings
    columns: tuple[ColumnSpec, ...]  # that are used
    sources: list[RawDomain]
    target: RawDomain
    adapts: bool  # whether the method may see the target
    device: torch.device
    has_extractor: bool  # whether the user brings a network
    resolve_revision: ResolveRevision

    @property
    def kinds(self) -> set[str]:
        return {column.kind for column in self.columns}

    def is_only(self, kind: str) -> bool:
        return [column.kind for column in self.columns] == [kind]

    def refuse(self, reason: str, *options: str) -> None:
        for name in options:
            if getattr(self.settings, name):
                raise CrmaError(f"{flag(name)} has no use here, as {reason}. Leave it out.")

    def must_allow_training_an_encoder(self) -> None:
        if len(self.columns) > 1:
            raise CrmaError(
                "An encoder can be trained only on its own column, and this table has "
                f"{list_of([column.name for column in self.columns])}. Leave the others out with "
                "--ignore, or keep a pretrained encoder frozen."
            )
        if self.settings.precision == "int8":
            raise CrmaError("--precision int8 is for a frozen encoder, and this one is trained.")


class Choice(NamedTuple):
    settings: Settings  # with the modality's own options filled in
    preprocessor: Preprocessor
    architecture: Architecture


class Schedule(NamedTuple):
    """A network's default training. It gets a step for so many samples, within bounds."""

    samples_per_step: int
    least_steps: int
    most_steps: int
    learning_rate: float
    batch_size: int  # for each domain

    def steps(self, n_samples: int) -> int:
        return min(max(n_samples // self.samples_per_step, self.least_steps), self.most_steps)


# The rate is the paper's, and the steps are what two CPU cores do in a few minutes.
SMALL_NETWORK, LARGE_NETWORK = Schedule(4, 500, 1500, 1e-3, 32), Schedule(4, 500, 1500, 1e-3, 16)
FINE_TUNING = Schedule(40, 100, 2000, 1e-3, 16)


@dataclass(frozen=True)
class Preprocessor:
    """A modality implements the methods that raise here. Its fields are keys of `model.json`."""

    kind: ClassVar[str]  # its name in a saved run
    gives_pixels: ClassVar[bool] = False  # which can be shown
    is_augmented: ClassVar[bool] = False  # by `crma.data.augment`
    aligns_sources: ClassVar[bool] = False  # whether a source is read otherwise than new data
    has_repeating_subjects: ClassVar[bool] = True  # whether a subject's samples teach about as one
    trains_in_bf16: ClassVar[bool] = True
    default_frozen_batch_norm: ClassVar[float | None] = 0.5  # a ResNet-18's last two stages

    columns: tuple[ColumnSpec, ...]  # that are read
    # The target's black and white, if it has deep images. New data is read with them too.
    image_levels: Levels | None = field(default=None, kw_only=True)

    @classmethod
    def recognise(cls, request: Request) -> Choice | None:
        """Return how to treat the data, or None if it is of another modality."""
        raise NotImplementedError

    def transform(self, raw: RawDomain, context: ReadContext) -> Iterator[Chunk]:
        """Yield all samples in order, some at a time."""
        raise NotImplementedError

    def example(self) -> Tensor:
        """Return two made-up samples, as they are stored."""
        raise NotImplementedError

    def build_extractor(self, architecture: Architecture, pretrained: bool) -> Extractor:
        raise NotImplementedError

    def onnx_inputs(self, read_options: ReadOptions) -> InputGraph:
        """Return the first part of an exported model."""
        raise NotImplementedError

    def fit(self, sources: Sequence[RawDomain], context: ReadContext) -> Self:
        """Return this preprocessor, with whatever it must learn from the sources."""
        return self

    def adapted_to(self, target: RawDomain) -> Self:
        """Return this fitted preprocessor, with whatever it must learn from the target."""
        return self

    def describe(self, network: str) -> str:
        return network

    def schedule(self, settings: Settings, n_sources: int) -> Schedule:
        if settings.encoder is None:
            return SMALL_NETWORK
        return FINE_TUNING if settings.pretrained else LARGE_NETWORK

    def warmup(self, settings: Settings, steps: int) -> float:
        """Return the share of CRMA's steps that learn the sources before the target is trusted."""
        least, most = WARMUP_SHARES
        if settings.fine_tunes:
            return round(min(max(FINETUNED_WARMUP_STEPS / steps, least), most), 3)
        return least

    def perturb(self, batch: Tensor) -> Tensor:
        """Return the samples changed at random, so little that their classes should stay."""
        swapped = torch.rand(batch.shape, device=batch.device) < SWAPPED_SHARE
        return torch.where(swapped, batch.roll(1, 0), batch)

    def sketch(self, values: NDArray[Any]) -> Tensor:
        """Return stored samples as short vectors, whose distances show a change of domain."""
        blocks = torch.from_numpy(values).split(max(1, SKETCH_BLOCK // values[0].size))
        return torch.cat([*map(self._sketch_block, blocks)])

    def _sketch_block(self, values: Tensor) -> Tensor:
        flat = values.reshape(len(values), -1)
        if flat.is_floating_point():
            return flat[:, :: -(-flat.shape[1] // WIDEST_SKETCH)]
        bins, ones = flat.long() % TOKEN_BINS, torch.ones(flat.shape)
        return torch.zeros(len(flat), TOKEN_BINS).scatter_add(1, bins, ones).sqrt()

    def with_encoder(self, moved: HubModel) -> Self:
        """Return this preprocessor, with the name of `moved` for any encoder of its revision."""
        return self

    @property
    def encoder_revisions(self) -> list[str | None]:
        """Those of the frozen encoders."""
        return []

    @property
    def gives_colours(self) -> bool:
        """Whether its samples are pixels of red, green and blue."""
        return self.gives_pixels and self.example().shape[3] == 3

    @property
    def text_encoder(self) -> str | None:
        return None

    @property
    def inference_batch_size(self) -> int:
        least, most = INFERENCE_BATCH_SIZES
        return min(max(least, INFERENCE_NUMBERS // self.example()[0].numel()), most)

    @property
    def numbers_held(self) -> int:
        """How many numbers `transform` holds at once for each sample of its domain."""
        return 0

    def read(self, raw: RawDomain, context: ReadContext) -> DomainData:
        unreadable: dict[int, str] = {}
        values = np.empty(0)
        for rows, part in with_rows(
            raw, self.transform(raw, context), unreadable, context.reporter
        ):
            if len(part) == len(raw):
                values = part
                continue
            if rows.start == 0:
                values = np.empty((len(raw), *part.shape[1:]), part.dtype)
            values[rows] = part
        return DomainData.from_raw(raw, values, unreadable)

    def read_all(self, domains: Sequence[RawDomain], context: ReadContext) -> list[DomainData]:
        """Read the domains of one run."""
        return [self.read(raw, context) for raw in domains]

    def identities(self, raw: RawDomain, context: ReadContext) -> list[str]:
        """Return a hash of each sample, whatever its name or its file.

        Embeddings differ in their last digits between machines, so images and texts are hashed.
        """
        contents: list[Sequence[bytes]] = [
            [
                *map(
                    decode.content_hash if column.kind == "image" else files.encode,
                    self.items(raw, column),
                )
            ]
            for column in self.columns
            if column.kind in ("image", "text")
        ] or [[row.tobytes() for row in self.read(raw, context).values]]
        by_sample = zip(*contents, strict=True)
        return [hashlib.sha256(b"\0".join(parts)).hexdigest()[:16] for parts in by_sample]

    def to_json(self) -> dict[str, Any]:
        saved = asdict(self)
        return {"kind": self.kind, "uses": saved.pop("columns"), **saved}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        fields = {key: value for key, value in saved.items() if key != "uses"}
        if levels := fields.get("image_levels"):
            fields["image_levels"] = Levels(*levels)
        return cls(tuple(ColumnSpec(**column) for column in saved["uses"]), **fields)

    def key(self, raw: RawDomain, column: ColumnSpec) -> str:
        """Return the key under which `raw` has the column."""
        key = kinds.find_column(raw, column, alone=len(self.columns) == 1)
        if key is not None:
            return key
        if column.kind == "image":
            raise CrmaError(
                f"{raw} has no images. Give a folder of them, a table of paths, or a list, "
                "even of one."
            )
        if column.kind == "signal":
            raise CrmaError(f"{raw} has no signals. Give them in the form that the sources had.")
        if column.kind == "vector" and len(self.columns) == 1 and raw.in_memory:
            raise CrmaError(f"The model takes arrays, and {raw} is a table. Give an array [N, D].")
        if not raw.names:
            wanted = list_of([each.name for each in self.columns])
            raise CrmaError(f"{raw} has no named columns. Give a table with {wanted}.")
        known = {each.key for each in self.columns}
        others = [raw.name(key) for key in raw.columns if key not in known]
        raise CrmaError(
            f"{raw} has no column {column.name}, which the model needs. Add it, with empty cells "
            f"if it is not known.{suggestion(column.name, others)}"
        )

    def items(self, raw: RawDomain, column: ColumnSpec) -> Sequence[Any]:
        """Return a column's images or texts."""
        key = self.key(raw, column)
        if column.kind == "image":
            pictures, levels = media.items(raw, key), raw.levels or self.image_levels
            return (
                [decode.ImageWithLevels(picture, levels) for picture in pictures]
                if levels
                else pictures
            )
        texts = must_be_cells(raw, column, raw.columns[key]).cast(pl.String)
        lengths = texts.str.len_chars().fill_null(0)
        longest = lengths.arg_max() or 0
        has = f"{raw.location(longest)}: the text in {column.name} has {{}} characters"
        limits.at_most(
            limits.CHARACTERS, lengths[longest], has, "Shorten it, or split it into rows."
        )
        return cells.texts(texts.str.normalize("NFC"))


def must_be_cells(raw: RawDomain, column: ColumnSpec, content: Column) -> pl.Series:
    if isinstance(content, pl.Series):
        return content
    if media.holds_images(content):
        raise CrmaError(f"{raw} holds images, and the model takes {column.kind}s. Give a table.")
    raise CrmaError(f"{raw} must have one {column.kind} for each row in {column.name}, not more.")
