"""What the page shows of one sample: its cells and its images."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from PIL import Image

from crma.data.raw import RawDomain
from crma.io import decode
from crma.io.tables import values
from crma.modalities import Preprocessor

SIDE, JPEG_QUALITY = 512, 90
MOST_CELLS, MOST_CHARACTERS, NUMBERS_SHOWN = 200, 20_000, 8


class Cards:
    def __init__(self, samples: RawDomain, preprocessor: Preprocessor) -> None:
        self.samples, self.preprocessor = samples, preprocessor
        self.images = [column for column in preprocessor.columns if column.kind == "image"]
        by_kind = {preprocessor.key(samples, spec): spec.kind for spec in preprocessor.columns}
        # Columns that the model does not use may still help a person.
        keys = sorted(samples.columns, key=lambda key: by_kind.get(key) != "text")
        self.keys = [key for key in keys if by_kind.get(key) != "image"][:MOST_CELLS]
        self.texts = {key for key in keys if by_kind.get(key) == "text"}

    def of(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        by_key = {key: self._texts(key, rows) for key in self.keys}
        return [
            {
                "row": row,
                "id": self.samples.ids[row],
                "images": len(self.images),
                "cells": [
                    {"name": self.samples.name(key), "text": texts[at], "long": key in self.texts}
                    for key, texts in by_key.items()
                ],
            }
            for at, row in enumerate(rows)
        ]

    def image(self, row: int, index: int) -> bytes:
        """Return a JPEG that is made from the pixels, so a file's other content is never served."""
        (picture,) = self.preprocessor.items(self.samples.take(np.array([row])), self.images[index])
        content = io.BytesIO()
        pixels = decode.decode(picture, decode.Framing(SIDE, "bicubic"), keeps_shape=True)
        Image.fromarray(pixels).save(content, "JPEG", quality=JPEG_QUALITY)
        return content.getvalue()

    def _texts(self, key: str, rows: Sequence[int]) -> list[str]:
        column = self.samples.columns[key]
        if isinstance(column, pl.Series):
            texts = values.texts(column.gather(np.array(rows, np.int64)))
            return [text[:MOST_CHARACTERS] + "…" * (len(text) > MOST_CHARACTERS) for text in texts]
        if isinstance(column, list):
            return ["an image"] * len(rows)
        return [_first_numbers(np.ravel(column[row])) for row in rows]


def _first_numbers(numbers: NDArray[Any]) -> str:
    first = ", ".join(f"{number:.4g}" for number in numbers[:NUMBERS_SHOWN])
    return first + f", … ({len(numbers):,} numbers)" * (len(numbers) > NUMBERS_SHOWN)
