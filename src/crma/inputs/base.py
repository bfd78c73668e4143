"""What all kinds of input have in common."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Self

import polars as pl
import torch
from torch import Tensor

from crma import files, limits
from crma.data import decode, domains
from crma.data.decode import Chunk, Levelled
from crma.data.depth import Levels
from crma.data.domains import Domain
from crma.data.samples import Column, Samples
from crma.errors import CrmaError, some, suggestion
from crma.progress import Reporter
from crma.tables import cells, kinds
from crma.tables.kinds import Use


@dataclass(frozen=True)
class Context:
    reporter: Reporter
    device: torch.device


@dataclass(frozen=True)
class Inputs:
    kind: ClassVar[str]
    uses: tuple[Use, ...]  # the columns that are read
    # The target's black and white, if it has deep images. New data is read with them too.
    image_levels: Levels | None = field(default=None, kw_only=True)

    def fit(self, sources: Sequence[Samples], context: Context) -> Self:
        """These inputs, with whatever they must learn from the sources."""
        return self

    def chunks(self, samples: Samples, context: Context) -> Iterator[Chunk]:
        """All samples in order, some at a time."""
        raise NotImplementedError

    def example(self) -> Tensor:
        """Two made-up samples, as they are stored."""
        raise NotImplementedError

    @property
    def in_a_pass(self) -> int:
        """How many samples to predict at once."""
        return min(max(16, 3 * 256 * 32 * 32 // self.example()[0].numel()), 4096)

    @property
    def text_keys(self) -> list[str]:
        return [use.key for use in self.uses if use.kind == "text"]

    def read(self, samples: Samples, context: Context) -> Domain:
        return domains.gather(samples, self.chunks(samples, context), context.reporter)

    def read_all(self, every: Sequence[Samples], context: Context) -> list[Domain]:
        """The domains of one run."""
        return [self.read(samples, context) for samples in every]

    def identities(self, samples: Samples, context: Context) -> list[str]:
        """A hash of each sample, whatever its name or its file.

        Embeddings differ in their last digits between machines, so images and texts are hashed.
        """
        contents: list[Sequence[bytes]] = [
            [
                *map(
                    decode.content if use.kind == "image" else files.encode,
                    self.items(samples, use),
                )
            ]
            for use in self.uses
            if use.kind in ("image", "text")
        ] or [[row.tobytes() for row in self.read(samples, context).values]]
        each = zip(*contents, strict=True)
        return [hashlib.sha256(b"\0".join(parts)).hexdigest()[:16] for parts in each]

    def saved(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        levels = saved.get("image_levels")
        uses = tuple(Use(**use) for use in saved["uses"])
        parts: dict[str, Any] = {"uses": uses, "image_levels": levels and Levels(*levels)}
        return cls(**saved | parts)

    def key(self, samples: Samples, use: Use) -> str:
        """Where `samples` have the column for `use`."""
        key = kinds.find(samples, use, alone=len(self.uses) == 1)
        if key is not None:
            return key
        if use.kind == "image":
            raise CrmaError(
                f"{samples} has no images. Give a folder of them, a table of paths, or a list, "
                "even of one."
            )
        if use.kind == "vector" and len(self.uses) == 1 and samples.in_memory:
            raise CrmaError(
                f"The model takes arrays, and {samples} is a table. Give an array [N, D]."
            )
        if not samples.names:
            wanted = some([use.name for use in self.uses])
            raise CrmaError(f"{samples} has no named columns. Give a table with {wanted}.")
        known = {use.key for use in self.uses}
        others = [samples.name(key) for key in samples.columns if key not in known]
        raise CrmaError(
            f"{samples} has no column {use.name}, which the model needs. Add it, with empty cells "
            f"if it is not known.{suggestion(use.name, others)}"
        )

    def items(self, samples: Samples, use: Use) -> Sequence[Any]:
        """A column's images or texts."""
        key = self.key(samples, use)
        if use.kind == "image":
            pictures, levels = kinds.pictures(samples, key), samples.levels or self.image_levels
            return [Levelled(picture, levels) for picture in pictures] if levels else pictures
        column = must_be_cells(samples, use, samples.columns[key])
        lengths = column.cast(pl.String).str.len_chars().fill_null(0)
        row = lengths.arg_max() or 0
        has = f"{samples.place(row)}: the text in {use.name} has {{}} characters"
        limits.at_most(limits.CHARACTERS, lengths[row], has, "Shorten it, or split it into rows.")
        return cells.texts(column.cast(pl.String).str.normalize("NFC"))


def must_be_cells(samples: Samples, use: Use, column: Column) -> pl.Series:
    if not isinstance(column, pl.Series):
        if kinds.holds_images(column):
            raise CrmaError(
                f"{samples} holds images, and the model takes {use.kind}s. Give a table."
            )
        raise CrmaError(f"{samples} must have one {use.kind} for each row in {use.name}, not more.")
    return column
