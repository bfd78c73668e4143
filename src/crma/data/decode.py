"""From image files to arrays of RGB pixels. Workers import this, so it must not import torch."""

import hashlib
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from crma import limits

# A file's content picks its decoder among these; its suffix may be wrong.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
PILLOWS_DEFAULT = 2**30 // 12  # pixels. A program that has set another limit keeps it.


# A path, an image in memory, a way to get one, or an empty cell.
Picture = str | Image.Image | NDArray[Any] | Callable[[], Image.Image] | None


@dataclass(frozen=True)
class Framing:
    """How an image becomes a square."""

    size: int
    interpolation: str = "bilinear"
    crop: float | None = None  # the share of the shorter side that is kept; None squeezes it all in


@dataclass(frozen=True)
class Chunk:
    """Samples as a network takes them."""

    values: NDArray[Any]  # a row for each; an unreadable sample's has no meaning
    unreadable: dict[int, str]  # row to reason


def decode(picture: Picture, framing: Framing) -> NDArray[np.uint8]:
    """An image as a viewer shows it on a white page, as [size, size, 3]."""
    size = framing.size
    with _open(picture) as file:
        file.draft(None, (2 * size, 2 * size))  # JPEG can skip detail that resizing would drop
        ImageOps.exif_transpose(file, in_place=True)
        image: Image.Image = file
        if image.mode.startswith(("I", "F")):
            image = Image.fromarray(_to_8_bits(np.asarray(image)))
        if image.has_transparency_data:
            page = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(page, image.convert("RGBA"))
        box = None
        if framing.crop:
            (wide, high), side = image.size, framing.crop * min(image.size)
            box = ((wide - side) / 2, (high - side) / 2, (wide + side) / 2, (high + side) / 2)
        resample = Image.Resampling[framing.interpolation.upper()]
        return np.asarray(image.convert("RGB").resize((size, size), resample, box))


def decode_all(pictures: Sequence[Picture], framing: Framing) -> Chunk:
    pixels = np.zeros((len(pictures), framing.size, framing.size, 3), np.uint8)
    unreadable = {}
    warnings.filterwarnings("ignore", module=r"PIL\.")  # it warns of odd metadata, harmlessly
    for row, picture in enumerate(pictures):
        try:
            pixels[row] = decode(picture, framing)
        except Exception as error:  # decoders raise nearly any kind on a damaged file
            unreadable[row] = _reason(error)
    return Chunk(pixels, unreadable)


def content(picture: Picture) -> bytes:
    """A hash of an image, whatever its name; empty if there is nothing to read."""
    try:
        if isinstance(picture, str) and os.path.isfile(picture):
            with open(picture, "rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        with _open(picture) as image:
            about = (image.mode, image.size, image.getpalette(), image.info)
            return hashlib.sha256(repr(about).encode() + image.tobytes()).digest()
    except Exception:  # decode_all reports it
        return b""


def longer_sides(pictures: Sequence[Picture]) -> Iterator[int]:
    """The longer side of each image whose header can be read."""
    for picture in pictures:
        try:
            with warnings.catch_warnings(action="ignore"), _open(picture) as image:
                side = max(image.size)
        except Exception:  # decode_all reports it
            continue
        yield side


def _open(picture: Picture) -> Image.Image:
    if isinstance(picture, Image.Image):
        return picture.copy()
    if isinstance(picture, np.ndarray):
        return _from_array(picture)
    if callable(picture):
        return picture().copy()
    if picture is None:
        raise OSError("no path")
    if not os.path.isfile(picture):  # opening a pipe would wait for ever
        raise OSError("missing, a broken link, or not a regular file")
    # Pillow refuses an image at twice its setting, and some phones' photos are past its default.
    if Image.MAX_IMAGE_PIXELS == PILLOWS_DEFAULT:
        Image.MAX_IMAGE_PIXELS = limits.PIXELS // 2
    return Image.open(picture, formats=FORMATS)


def _from_array(array: NDArray[Any]) -> Image.Image:
    """Grey, RGB or RGBA with the channels first or last, as bytes or as floats from 0 to 1."""
    if array.ndim == 3 and array.shape[-1] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.dtype != np.uint8:
        white = 1 if array.dtype.kind in "fb" else 255
        if not 0 <= array.min() <= array.max() <= white:
            raise ValueError("an array's pixels must be 0 to 255, or floats from 0 to 1")
        array = (array * (255 / white)).round().astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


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
    if isinstance(error, Image.DecompressionBombError):
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        return f"over the limit of {most:,} pixels: shrink it, or cut it into tiles"
    if isinstance(error, UnidentifiedImageError):
        return "damaged, or not in a supported format"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
