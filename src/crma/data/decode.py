"""From image files to arrays of RGB pixels. Workers import this, so it must not import torch."""

import hashlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

# A file's content picks its decoder among these; its suffix may be wrong.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")


@dataclass(frozen=True)
class Decoded:
    pixels: NDArray[np.uint8]  # [N, S, S, 3]; zeros for an unreadable image
    digests: NDArray[np.uint64]  # [N]: a hash of each image's pixels
    unreadable: dict[int, str]  # row to reason


def decode(path: str, size: int) -> NDArray[np.uint8]:
    """An image as a viewer shows it on a white page, resized to [size, size, 3]."""
    with _open(path) as file:
        file.draft(None, (2 * size, 2 * size))  # JPEG can skip detail that resizing would drop
        ImageOps.exif_transpose(file, in_place=True)
        image: Image.Image = file
        if image.mode.startswith(("I", "F")):
            image = Image.fromarray(_to_8_bits(np.asarray(image)))
        if image.has_transparency_data:
            page = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(page, image.convert("RGBA"))
        return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))


def decode_all(paths: Sequence[str], size: int) -> Decoded:
    pixels = np.zeros((len(paths), size, size, 3), np.uint8)
    unreadable = {}
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of odd metadata, harmlessly
        for row, path in enumerate(paths):
            try:
                pixels[row] = decode(path, size)
            except Exception as error:  # decoders raise nearly any kind on a damaged file
                unreadable[row] = _reason(error)
    digests = b"".join(hashlib.sha256(image.data).digest()[:8] for image in pixels)
    return Decoded(pixels, np.frombuffer(digests, "<u8"), unreadable)


def longer_sides(paths: Sequence[str]) -> Iterator[int]:
    """The longer side of each image whose header can be read."""
    for path in paths:
        try:
            with warnings.catch_warnings(action="ignore"), _open(path) as image:
                side = max(image.size)
        except Exception:  # decode_all reports it
            continue
        yield side


def _open(path: str) -> Image.Image:
    if not os.path.isfile(path):  # opening a pipe would wait for ever
        raise OSError("a broken link, or not a regular file")
    return Image.open(path, formats=FORMATS)


def _to_8_bits(values: NDArray[np.generic]) -> NDArray[np.uint8]:
    """Scale deep grey values, which Pillow's own conversion would clip at 255.

    Cameras and scanners store 8 or 12 bits in 16-bit files, so white is the first of the usual
    maxima that holds the image. Values that fit none are stretched over their own range.
    """
    grey = np.nan_to_num(values.astype(np.float32), nan=0, posinf=0, neginf=0)
    black, top = min(float(grey.min()), 0), float(grey.max())
    slack = 0.25 if values.dtype.kind == "f" else 0  # resampled floats overshoot their range
    for white in (1, 255, 4095, 65535) if slack else (255, 4095, 65535):
        if -slack * min(white, top) <= black and top <= (1 + slack) * white:
            return (grey * (255 / white)).clip(0, 255).round().astype(np.uint8)
    return ((grey - black) * (255 / max(top - black, 1e-6))).round().astype(np.uint8)


def _reason(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "damaged, or not in a supported format"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
