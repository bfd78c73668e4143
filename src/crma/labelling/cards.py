"""What the page shows of one sample: its cells and its images."""

import io
from typing import Any

import numpy as np
import polars as pl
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

    def card(self, row: int) -> dict[str, Any]:
        cells = [
            {
                "name": self.samples.name(key),
                "text": self._text(key, row),
                "long": key in self.texts,
            }
            for key in self.keys
        ]
        return {"row": row, "id": self.samples.ids[row], "cells": cells, "images": len(self.images)}

    def image(self, row: int, index: int) -> bytes:
        """Return a JPEG that is made from the pixels, so a file's other content is never served."""
        (picture,) = self.preprocessor.items(self.samples.take(np.array([row])), self.images[index])
        content = io.BytesIO()
        pixels = decode.decode(picture, decode.Framing(SIDE, "bicubic"), keeps_shape=True)
        Image.fromarray(pixels).save(content, "JPEG", quality=JPEG_QUALITY)
        return content.getvalue()

    def _text(self, key: str, row: int) -> str:
        column = self.samples.columns[key]
        if isinstance(column, pl.Series):
            text = values.texts(column[row : row + 1])[0]
            return text[:MOST_CHARACTERS] + "…" * (len(text) > MOST_CHARACTERS)
        if isinstance(column, list):
            return "an image"
        numbers = np.ravel(column[row])
        first = ", ".join(f"{number:.4g}" for number in numbers[:NUMBERS_SHOWN])
        return first + f", … ({len(numbers):,} numbers)" * (len(numbers) > NUMBERS_SHOWN)
