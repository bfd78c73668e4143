"""Columns that hold images or sounds: as paths, as bytes, or in memory."""

import os

import numpy as np
import polars as pl

from crma.data.raw import Column, RawDomain
from crma.io.audio import AUDIO_SUFFIXES, is_sound
from crma.io.decode import ImageSource
from crma.io.folders import IMAGE_SUFFIXES
from crma.io.signals import holds_signals
from crma.io.tables import cells

PEEK, NEARLY_ALL = 50, 0.9  # cells, and the share of them that must be such files


def items(raw: RawDomain, key: str) -> list[ImageSource]:
    """Return the images or sounds in a column, with their paths made absolute."""
    column = raw.columns[key]
    if not isinstance(column, pl.Series):
        return list(column)
    folder = os.path.abspath(raw.folder)
    paths = (os.path.expanduser(path.replace("\\", "/")) for path in cells.texts(column))
    return [os.path.join(folder, path) if path else None for path in paths]


def holds_images(column: Column) -> bool:
    if isinstance(column, list):
        return not (holds_signals(column) or holds_audio(column))
    if isinstance(column, pl.Series):
        return _lists_files(column, IMAGE_SUFFIXES)
    is_grey = column.ndim == 3 and column.dtype == np.uint8 and column.shape[2] > 4
    return bool(is_grey or (column.ndim == 4 and {column.shape[1], column.shape[3]} & {1, 3, 4}))


def holds_audio(column: Column) -> bool:
    if isinstance(column, list):
        return any(isinstance(item, bytes) and is_sound(item) for item in column[:PEEK])
    return isinstance(column, pl.Series) and _lists_files(column, AUDIO_SUFFIXES)


def _lists_files(column: pl.Series, suffixes: tuple[str, ...]) -> bool:
    text = [cell for cell in cells.first_filled(column, PEEK) if cell not in cells.EMPTY]
    n_paths = sum(cell.endswith(suffixes) and "://" not in cell for cell in text)
    return n_paths >= NEARLY_ALL * len(text) > 0
