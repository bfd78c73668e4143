"""What the page shows of one sample: its cells, its images or its plot, and its sound."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from PIL import Image

from crma.data.raw import RawDomain
from crma.io import audio, decode
from crma.io.tables import media, values
from crma.modalities import Preprocessor
from crma.modalities.signal import SignalPreprocessor
from crma.reporting.gallery import PICTURED

SIDE, PLOT_SIZE, JPEG_QUALITY = 512, (720, 420), 90
MOST_CELLS, MOST_CHARACTERS, NUMBERS_SHOWN = 200, 20_000, 8


class Cards:
    def __init__(self, samples: RawDomain, preprocessor: Preprocessor) -> None:
        self.samples, self.preprocessor = samples, preprocessor
        self.images = [column for column in preprocessor.columns if column.kind in PICTURED]
        self.signals = preprocessor if isinstance(preprocessor, SignalPreprocessor) else None
        by_kind = {preprocessor.key(samples, spec): spec.kind for spec in preprocessor.columns}
        # Columns that the model does not use may still help a person.
        keys = sorted(samples.columns, key=lambda key: by_kind.get(key) != "text")
        self.keys = [key for key in keys if by_kind.get(key) not in PICTURED][:MOST_CELLS]
        self.texts = {key for key in keys if by_kind.get(key) == "text"}

    def of(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        by_key = {key: self._texts(key, rows) for key in self.keys}
        return [
            {
                "row": row,
                "id": self.samples.ids[row],
                "images": len(self.images),
                "has_sound": bool(self.signals and self.signals.form.rate),
                "cells": [
                    {"name": self.samples.name(key), "text": texts[at], "long": key in self.texts}
                    for key, texts in by_key.items()
                ],
            }
            for at, row in enumerate(rows)
        ]

    def image(self, row: int, index: int) -> bytes:
        """Return a JPEG that is made from the pixels, so a file's other content is never served."""
        content, sample = io.BytesIO(), self.samples.take(np.array([row]))
        if self.signals:
            pixels = self.signals.plot(sample, 0, PLOT_SIZE)
        else:
            (picture,) = self.preprocessor.items(sample, self.images[index])
            pixels = decode.decode(picture, decode.Framing(SIDE, "bicubic"), keeps_shape=True)
        Image.fromarray(pixels).save(content, "JPEG", quality=JPEG_QUALITY)
        return content.getvalue()

    def sound(self, row: int) -> bytes:
        """Return a WAV of what the model hears, at full volume."""
        assert self.signals and self.signals.form.rate
        (signal,) = self.signals.signals(self.samples.take(np.array([row])))
        assert not isinstance(signal, str)
        return audio.wav_bytes(
            signal[0] / (1.1 * np.abs(signal).max() + 1e-6), self.signals.form.rate
        )

    def _texts(self, key: str, rows: Sequence[int]) -> list[str]:
        column = self.samples.columns[key]
        if isinstance(column, pl.Series):
            texts = values.texts(column.gather(np.array(rows, np.int64)))
            return [text[:MOST_CHARACTERS] + "…" * (len(text) > MOST_CHARACTERS) for text in texts]
        if isinstance(column, list):
            return ["an image" if media.holds_images(column) else "a list"] * len(rows)
        return [_first_numbers(np.ravel(column[row])) for row in rows]


def _first_numbers(numbers: NDArray[Any]) -> str:
    first = ", ".join(f"{number:.4g}" for number in numbers[:NUMBERS_SHOWN])
    return first + f", … ({len(numbers):,} numbers)" * (len(numbers) > NUMBERS_SHOWN)
