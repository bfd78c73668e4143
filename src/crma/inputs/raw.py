"""Inputs for a network that is trained whole: pixels, tokens, or a user's own tensors."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor

from crma import ranks
from crma.data import domains
from crma.data.decode import Chunk, Framing, Picture, decode_all
from crma.data.domains import Domain
from crma.data.samples import Samples
from crma.data.streamed import Streamed
from crma.encoders import backbones, tokens
from crma.encoders.hub import Published
from crma.errors import CrmaError
from crma.inputs.base import Context, Inputs

CHUNK = 256
MOST_HELD = 1.6e9  # bytes of decoded images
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
        return self._decoded(self.items(samples, self.uses[0]), str(samples), context)

    def read_all(self, every: Sequence[Samples], context: Context) -> list[Domain]:
        if sum(map(len, every)) * self.example()[0].numel() <= MOST_HELD:
            return super().read_all(every, context)
        context.reporter.say(
            "The images are too many to hold, so they are read as they are needed."
        )
        return [self._streamed(samples, context) for samples in every]

    def _streamed(self, samples: Samples, context: Context) -> Domain:
        """One pass finds the unreadable images and hashes the others. Ranks share it."""
        pictures, unreadable = self.items(samples, self.uses[0]), dict[int, str]()
        rows = np.array_split(np.arange(len(samples)), ranks.count())[ranks.rank()].tolist()
        hashes, done = [], 0
        for chunk in self._decoded([pictures[row] for row in rows], str(samples), context):
            unreadable |= {rows[done + at]: why for at, why in chunk.unreadable.items()}
            hashes.append(domains.digests(chunk.values).tobytes())
            done += len(chunk.values)
        found = np.frombuffer(b"".join(ranks.gathered(b"".join(hashes))), "<u8")
        reasons = ranks.gathered(json.dumps([*unreadable.items()]).encode())
        unreadable = {row: why for each in reasons for row, why in json.loads(each)}
        domains.tell_of_unreadable(samples, unreadable, context.reporter)
        values: Any = Streamed(pictures, self.size, unreadable, _workers())
        return Domain(samples, values, unreadable, found)

    def _decoded(
        self, pictures: Sequence[Picture], origin: str, context: Context
    ) -> Iterator[Chunk]:
        framing, workers = Framing(self.size), _workers()
        files = sum(isinstance(getattr(each, "picture", each), str) for each in pictures)
        prefer = "processes" if files >= FILES_FOR_PROCESSES else "threads"
        # Waves keep the workers from running far ahead of a slow consumer and filling the memory.
        wave = CHUNK * workers * (16 if self.size <= 64 else 1)
        with (
            joblib.Parallel(workers, prefer=prefer, max_nbytes=None) as pool,
            context.reporter.task(f"Reading {origin}", len(pictures)) as advance,
        ):
            for first in range(0, len(pictures), wave):
                starts = range(first, min(first + wave, len(pictures)), CHUNK)
                parts = (pictures[at : at + CHUNK] for at in starts)
                for chunk in pool(joblib.delayed(decode_all)(part, framing) for part in parts):
                    yield chunk
                    advance(len(chunk.values))


def _workers() -> int:
    """For decoding. Ranks on one machine share its cores."""
    return min(max(joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1), 16)


@dataclass(frozen=True)
class Tokens(Inputs):
    kind = "tokens"
    encoder: str
    revision: str | None
    length: int
    prompt: str = ""  # goes before each text, in place of any that the encoder's files give

    @property
    def in_a_pass(self) -> int:
        return 16

    def example(self) -> Tensor:
        return torch.ones(2, self.length, dtype=torch.int32)

    def tokeniser(self) -> tokens.Tokeniser:
        return _tokeniser(Published(self.encoder, self.revision), self.prompt)

    def chunks(self, samples: Samples, context: Context) -> Iterator[Chunk]:
        texts, tokeniser = self.items(samples, self.uses[0]), self.tokeniser()
        for at in range(0, len(texts), CHUNK):
            rows = [tokeniser.ends(text, self.length) for text in texts[at : at + CHUNK]]
            yield Chunk(tokens.padded(rows, min(self.length, tokeniser.longest)), {})


@lru_cache(maxsize=1)
def _tokeniser(model: Published, prompt: str) -> tokens.Tokeniser:
    preparation = backbones.load(model, "text").preparation
    preparation["prompt"] = prompt or preparation["prompt"]
    return tokens.Tokeniser(**preparation)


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
