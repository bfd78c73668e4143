"""Inputs for a network that is trained whole: pixels, tokens, or a user's own tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import joblib
import numpy as np
import psutil
import torch
from torch import Tensor

from crma.data.decode import Chunk, Framing, decode_all
from crma.data.samples import Samples
from crma.encoders import backbones, tokens
from crma.encoders.hub import Published
from crma.errors import CrmaError, count
from crma.inputs.base import Context, Inputs

CHUNK = 256
# Small images are decoded mostly under Python's lock, so only processes speed them up. Below
# this many files, starting processes costs more than it saves.
FILES_FOR_PROCESSES = 5000


@dataclass(frozen=True)
class Pixels(Inputs):
    kind = "pixels"
    size: int

    def example(self) -> Tensor:
        return torch.zeros(2, self.size, self.size, 3, dtype=torch.uint8)

    def chunks(self, samples: Samples, context: Context) -> Iterator[Chunk]:
        pictures, framing = self.items(samples, self.uses[0]), Framing(self.size)
        workers = min(joblib.cpu_count(), 16)
        files = sum(isinstance(picture, str) for picture in pictures)
        prefer = "processes" if files >= FILES_FOR_PROCESSES else "threads"
        # Waves keep the workers from running far ahead of a slow consumer and filling the memory.
        wave = CHUNK * workers * (16 if self.size <= 64 else 1)
        with (
            joblib.Parallel(workers, prefer=prefer, max_nbytes=None) as pool,
            context.reporter.task(f"Reading {samples}", len(pictures)) as advance,
        ):
            for first in range(0, len(pictures), wave):
                starts = range(first, min(first + wave, len(pictures)), CHUNK)
                parts = (pictures[at : at + CHUNK] for at in starts)
                for chunk in pool(joblib.delayed(decode_all)(part, framing) for part in parts):
                    yield chunk
                    advance(len(chunk.values))

    def must_fit_in_memory(self, domains: Sequence[Samples]) -> None:
        images, size = sum(map(len, domains)), self.size
        needed, free = images * size * size * 3, psutil.virtual_memory().available
        if needed > 0.8 * free:
            raise CrmaError(
                f"{count(images, 'image')} of {size} by {size} pixels need {needed / 1e9:.1f} GB "
                f"of memory, and {free / 1e9:.1f} GB is free. Lower --image-size, or use fewer."
            )


@dataclass(frozen=True)
class Tokens(Inputs):
    kind = "tokens"
    encoder: str
    revision: str | None
    length: int

    @property
    def in_a_pass(self) -> int:
        return 16

    def example(self) -> Tensor:
        return torch.ones(2, self.length, dtype=torch.int32)

    def tokeniser(self) -> tokens.Tokeniser:
        return _tokeniser(Published(self.encoder, self.revision))

    def chunks(self, samples: Samples, context: Context) -> Iterator[Chunk]:
        texts, tokeniser = self.items(samples, self.uses[0]), self.tokeniser()
        for at in range(0, len(texts), CHUNK):
            rows = [tokeniser.ends(text, self.length) for text in texts[at : at + CHUNK]]
            yield Chunk(tokens.padded(rows, min(self.length, tokeniser.longest)), {})


@lru_cache(maxsize=1)
def _tokeniser(model: Published) -> tokens.Tokeniser:
    return tokens.Tokeniser(**backbones.load(model, "text").preparation)


@dataclass(frozen=True)
class Tensors(Inputs):
    """Arrays as they were given, for a user's own extractor: as float32, or int64 for indices."""

    kind = "tensors"
    shape: list[int]
    dtype: str

    def example(self) -> Tensor:
        return torch.from_numpy(np.zeros((2, *self.shape), self.dtype))

    def chunks(self, samples: Samples, context: Context) -> Iterator[Chunk]:
        column = samples.columns[self.key(samples, self.uses[0])]
        if list(getattr(column, "shape", [0])[1:]) != self.shape:
            raise CrmaError(f"Each sample of {samples} must be an array of shape {self.shape}.")
        if not np.isfinite(column).all():
            raise CrmaError(
                f"{samples} has NaN or infinite values. Fill them in for the extractor."
            )
        yield Chunk(np.require(column, self.dtype, ["C", "W"]), {})
