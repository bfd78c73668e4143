"""Decoding images to RGB arrays. Worker processes import this, so it must not import torch."""

import hashlib
import io
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base

from crma.config import limits
from crma.data.domain import Chunk
from crma.data.raw import Levels
from crma.io import bands, depth, dicom

# The decoder is chosen from these by a file's content, since its suffix may be wrong.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
PILLOWS_DEFAULT = 2**30 // 12  # pixels. A program that has set another limit keeps it.


@dataclass(frozen=True)
class ImageWithLevels:
    """An image with its domain's black and white levels, for images of more than 8 bits."""

    picture: ImageSource
    levels: Levels

    def __str__(self) -> str:
        return str(self.picture)


# A path, a file's content, an image in memory, a function that returns one, or an empty cell.
ImageSource = (
    str | bytes | Image.Image | NDArray[Any] | Callable[[], Image.Image] | ImageWithLevels | None
)


@dataclass(frozen=True)
class Framing:
    """How an image is resized to a square."""

    size: int
    interpolation: str = "bilinear"
    crop: float | None = None  # the share of the shorter side that is kept; None squeezes it all in


def decode(
    picture: ImageSource, framing: Framing, keeps_shape: bool = False, n_bands: int = 3
) -> NDArray[np.uint8]:
    """Return an image's pixels [size, size, bands] as a viewer would show them on a white page.

    If it `keeps_shape`, it is only for showing, and only its longer side has that size.
    """
    size, levels = framing.size, picture.levels if isinstance(picture, ImageWithLevels) else None
    values = _bands(picture)
    if not keeps_shape and (found := 3 if values is None else values.shape[2]) != n_bands:
        raise ValueError(f"it has {found} bands, and the model takes {n_bands}")
    if values is not None:
        pixels = values if values.dtype == np.uint8 else depth.to_8_bits(values, levels)
        if n_bands != 3:
            return bands.resized(pixels, size)
        picture = bands.shown(pixels)
    with _open(picture) as image:
        image.draft(None, (2 * size, 2 * size))  # JPEG can skip detail that resizing would drop
        if depth.is_deep(image):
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


def decode_all(pictures: Sequence[ImageSource], framing: Framing, n_bands: int = 3) -> Chunk:
    pixels = np.zeros((len(pictures), framing.size, framing.size, n_bands), np.uint8)
    unreadable = {}
    warnings.filterwarnings("ignore", module=r"PIL\.")  # it warns of odd metadata, harmlessly
    for row, picture in enumerate(pictures):
        try:
            pixels[row] = decode(picture, framing, n_bands=n_bands)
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
    if isinstance(picture, bytes):
        return picture and hashlib.sha256(picture).digest()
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
    return _inspect(pictures, lambda image: max(image.size), lambda values: max(values.shape[:2]))


def band_counts(pictures: Sequence[ImageSource]) -> Iterator[int]:
    """Yield each readable image's number of bands, in which grey counts as colour."""
    return _inspect(pictures, lambda _: 3, lambda values: values.shape[2])


def is_image(content: bytes) -> bool:
    return any(longer_sides([content]))


def deep_extents(pictures: Sequence[ImageSource]) -> Iterator[tuple[Levels, bool]]:
    """Yield the value range of each readable image of over 8 bits, and whether it holds floats."""
    for pixels in _inspect(
        pictures, lambda im: depth.values(im) if depth.is_deep(im) else None, np.asarray
    ):
        if pixels is not None and pixels.dtype != np.uint8:
            yield depth.extent(pixels), pixels.dtype.kind == "f"


def _inspect[T](
    pictures: Sequence[ImageSource],
    read: Callable[[Image.Image], T],
    of_bands: Callable[[NDArray[Any]], T],
) -> Iterator[T]:
    for picture in pictures:
        try:
            if (values := _bands(picture)) is not None:
                result = of_bands(values)
            else:
                with warnings.catch_warnings(action="ignore"), _open(picture) as image:
                    result = read(image)
        except Exception:  # decode_all reports it
            continue
        yield result


def _bands(picture: ImageSource) -> NDArray[Any] | None:
    path = picture.picture if isinstance(picture, ImageWithLevels) else picture
    is_tiff = isinstance(path, str) and path.lower().endswith(bands.SUFFIXES)
    return bands.read(str(path)) if is_tiff and os.path.isfile(str(path)) else None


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
    if isinstance(picture, str):
        if not os.path.isfile(picture):  # opening a pipe would wait for ever
            raise OSError("missing, a broken link, or not a regular file")
        if picture.lower().endswith(dicom.SUFFIXES):
            return dicom.read(picture)
    # Pillow refuses an image at twice its setting, and some phones' photos are past its default.
    if Image.MAX_IMAGE_PIXELS == PILLOWS_DEFAULT:
        Image.MAX_IMAGE_PIXELS = limits.PIXELS // 2
    return Image.open(
        io.BytesIO(picture) if isinstance(picture, bytes) else picture, formats=FORMATS
    )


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


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        return f"over the limit of {most:,} pixels: shrink it, or cut it into tiles"
    if isinstance(error, UnidentifiedImageError):
        return "damaged, or not in a supported format"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
