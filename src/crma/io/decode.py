"""Decoding images to RGB arrays. Worker processes import this, so it must not import torch."""

import hashlib
import os
import struct
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import (
    EXTRASAMPLES,
    PHOTOMETRIC_INTERPRETATION,
    SAMPLESPERPIXEL,
    ImageFileDirectory_v2,
)

from crma.config import limits
from crma.data.domain import Chunk
from crma.data.raw import Levels
from crma.io import depth

# The decoder is chosen from these by a file's content, since its suffix may be wrong.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
PILLOWS_DEFAULT = 2**30 // 12  # pixels. A program that has set another limit keeps it.
TIFF_COLOUR_BANDS = {2: 3, 5: 4, 6: 3, 8: 3}  # for RGB, CMYK, YCbCr and CIELAB


@dataclass(frozen=True)
class ImageWithLevels:
    """An image with its domain's black and white levels, for images of more than 8 bits."""

    picture: ImageSource
    levels: Levels

    def __str__(self) -> str:
        return str(self.picture)


# A path, an image in memory, a function that returns one, or an empty cell.
ImageSource = str | Image.Image | NDArray[Any] | Callable[[], Image.Image] | ImageWithLevels | None


@dataclass(frozen=True)
class Framing:
    """How an image is resized to a square."""

    size: int
    interpolation: str = "bilinear"
    crop: float | None = None  # the share of the shorter side that is kept; None squeezes it all in


def decode(picture: ImageSource, framing: Framing, keeps_shape: bool = False) -> NDArray[np.uint8]:
    """Return an image's pixels [size, size, 3] as a viewer would show them on a white page.

    If it `keeps_shape`, only its longer side has that size.
    """
    size = framing.size
    with _open(picture) as image:
        tags = getattr(image, "tag_v2", {})
        _must_have_few_bands(tags, has_alpha=bool({1, 2} & set(tags.get(EXTRASAMPLES, ()))))
        image.draft(None, (2 * size, 2 * size))  # JPEG can skip detail that resizing would drop
        if depth.is_deep(image):
            levels = picture.levels if isinstance(picture, ImageWithLevels) else None
            original, image = image, Image.fromarray(depth.to_8_bits(depth.values(image), levels))
            image.getexif()[Base.Orientation] = original.getexif().get(Base.Orientation, 1)
        ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            page = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(page, image.convert("RGBA"))
        box = None
        if framing.crop:
            (w, h), side = image.size, framing.crop * min(image.size)
            box = ((w - side) / 2, (h - side) / 2, (w + side) / 2, (h + side) / 2)
        resample = Image.Resampling[framing.interpolation.upper()]
        if keeps_shape:
            return np.asarray(ImageOps.contain(image.convert("RGB"), (size, size), resample))
        return np.asarray(image.convert("RGB").resize((size, size), resample, box))


def decode_all(pictures: Sequence[ImageSource], framing: Framing) -> Chunk:
    pixels = np.zeros((len(pictures), framing.size, framing.size, 3), np.uint8)
    unreadable = {}
    warnings.filterwarnings("ignore", module=r"PIL\.")  # it warns of odd metadata, harmlessly
    for row, picture in enumerate(pictures):
        try:
            pixels[row] = decode(picture, framing)
        except Exception as error:  # decoders raise nearly any kind on a damaged file
            unreadable[row] = _reason(error)
    return Chunk(pixels, unreadable)


def content_hash(picture: ImageSource) -> bytes:
    """Return a hash of an image's content, or empty bytes if it cannot be read."""
    if isinstance(picture, ImageWithLevels):
        digest = content_hash(picture.picture)
        return (
            digest and hashlib.sha256(digest + np.array(picture.levels, "<f8").tobytes()).digest()
        )
    try:
        if isinstance(picture, str) and os.path.isfile(picture):
            with open(picture, "rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        with _open(picture) as image:
            metadata = (image.mode, image.size, image.getpalette(), image.info)
            return hashlib.sha256(repr(metadata).encode() + image.tobytes()).digest()
    except Exception:  # decode_all reports it
        return b""


def longer_sides(pictures: Sequence[ImageSource]) -> Iterator[int]:
    """Yield the longer side of each image whose header can be read."""
    return _inspect(pictures, lambda image: max(image.size))


def deep_extents(pictures: Sequence[ImageSource]) -> Iterator[tuple[Levels, bool]]:
    """Yield the value range of each readable image of over 8 bits, and whether it holds floats."""
    for pixels in _inspect(pictures, lambda im: depth.values(im) if depth.is_deep(im) else None):
        if pixels is not None:
            yield depth.extent(pixels), pixels.dtype.kind == "f"


def _inspect[T](pictures: Sequence[ImageSource], read: Callable[[Image.Image], T]) -> Iterator[T]:
    for picture in pictures:
        try:
            with warnings.catch_warnings(action="ignore"), _open(picture) as image:
                result = read(image)
        except Exception:  # decode_all reports it
            continue
        yield result


def _open(picture: ImageSource) -> Image.Image:
    if isinstance(picture, ImageWithLevels):
        return _open(picture.picture)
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
    try:
        return Image.open(picture, formats=FORMATS)
    except UnidentifiedImageError:
        _must_have_few_bands(_tiff_tags(picture), has_alpha=True)
        raise


def _from_array(array: NDArray[Any]) -> Image.Image:
    """Convert grey, RGB or RGBA pixels, with channels first or last, in bytes or from 0 to 1."""
    if array.ndim == 3 and array.shape[-1] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.dtype != np.uint8:
        white = 1 if array.dtype.kind in "fb" else 255
        if not 0 <= array.min() <= array.max() <= white:
            raise ValueError("an array's pixels must be 0 to 255, or floats from 0 to 1")
        array = (array * (255 / white)).round().astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _must_have_few_bands(tags: Mapping[int, Any], has_alpha: bool) -> None:
    """Refuse a TIFF with bands that Pillow would drop, such as near infrared."""
    colours = TIFF_COLOUR_BANDS.get(tags.get(PHOTOMETRIC_INTERPRETATION, 1), 1)
    if (bands := tags.get(SAMPLESPERPIXEL, 1)) > colours + has_alpha:
        raise ValueError(f"it has {bands} bands, and only grey or colour images are read")


def _tiff_tags(path: str) -> Mapping[int, Any]:
    """Return the tags of a TIFF that Pillow cannot decode, and none for any other file."""
    with open(path, "rb") as file, suppress(SyntaxError, struct.error):
        tags = ImageFileDirectory_v2(file.read(8))
        file.seek(tags.next)
        tags.load(file)
        return tags
    return {}


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        return f"over the limit of {most:,} pixels: shrink it, or cut it into tiles"
    if isinstance(error, UnidentifiedImageError):
        return "damaged, or not in a supported format"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
