"""Deep images, with more than 8 bits: reading all the bits, and finding black and white."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crma.data.raw import Levels

HOT_PIXELS = 0.001  # This share of an image's values, and at least 3, may lie beyond its range.
OVERSHOOT = 0.25  # Resampled floats pass their range by up to this much.
USUAL_DEPTHS = (8, 12, 16)  # in bits. One image alone cannot tell more of them apart.
# Domains whose brightest values differ by less than this factor share their levels, since the
# difference may be in what they show. From 12 bits to 16 is a factor of 16.
DEPTH_RATIO = 8


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F")) or _has_deep_colour(image)


def values(image: Image.Image) -> NDArray[Any]:
    """Return the values of a deep image that has not been loaded yet, without any alpha band."""
    if not _has_deep_colour(image):
        return np.nan_to_num(np.asarray(image), nan=0, posinf=0, neginf=0)
    # Pillow keeps one byte of each 16-bit colour value. Told that the bytes are in the other
    # order, it keeps the other one.
    source = image.filename or io.BytesIO(image.fp.getvalue())  # type: ignore[attr-defined]
    with Image.open(source, formats=[image.format or ""]) as reopened:
        reopened.tile = [tile._replace(args=_other_byte(tile.args)) for tile in reopened.tile]
        return (np.asarray(image).astype(np.uint16) << 8 | np.asarray(reopened))[..., :3]


def extent(pixels: NDArray[Any]) -> Levels:
    """Return the least and the greatest value, apart from a few hot or dead pixels."""
    flat = pixels.ravel()
    n_hot = min(max(int(HOT_PIXELS * flat.size), 3), (flat.size - 1) // 2)
    ends = np.partition(flat, (n_hot, -1 - n_hot))
    low, high, least, most = map(float, (ends[n_hot], ends[-1 - n_hot], flat.min(), flat.max()))
    margin = OVERSHOOT * (high - low)
    return Levels(least if low - least <= margin else low, most if most - high <= margin else high)


def levels(observed: Levels, floats: bool, depths: Sequence[int] = range(8, 17)) -> Levels:
    """Return the first usual range that holds the values, or else their own range.

    Cameras and scanners store 10, 12 or 14 bits in 16-bit files, and floats often end at 1.
    """
    black, top, slack = min(observed.black, 0), observed.white, OVERSHOOT * floats
    for white in [1] * floats + [2**depth - 1 for depth in depths]:
        if -slack * min(white, top) <= black and top <= (1 + slack) * white:
            return Levels(0, white)
    return Levels(black, max(top, black + 1e-6))


def shared(extents: Sequence[Levels]) -> list[Levels]:
    """Return each domain's extent, widened to cover the extents of a similar magnitude."""
    sizes = [max(-e.black, e.white, 1e-6) for e in extents]
    groups = [0.0] * len(sizes)
    for i in sorted(range(len(sizes)), key=lambda i: -sizes[i]):
        similar = (group for group in groups if group and group < DEPTH_RATIO * sizes[i])
        groups[i] = min(similar, default=sizes[i])
    members = ([e for e, g in zip(extents, groups, strict=True) if g == group] for group in groups)
    return [Levels(min(e.black for e in group), max(e.white for e in group)) for group in members]


def to_8_bits(pixels: NDArray[Any], known: Levels | None) -> NDArray[np.uint8]:
    """Scale pixels by their domain's levels if those are `known`, or else by their own."""
    black, white = known or levels(extent(pixels), pixels.dtype.kind == "f", USUAL_DEPTHS)
    scaled = (pixels.astype(np.float32) - black) * (255 / (white - black))
    return scaled.clip(0, 255).round().astype(np.uint8)


def _has_deep_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", [])
    return bool(tiles) and _raw_mode(tiles[0].args).startswith(("RGB;16", "RGBA;16"))


def _raw_mode(arguments: Any) -> str:
    """Return the layout of a file's bytes, which is a decoder's first argument or its only one."""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _other_byte(arguments: Any) -> Any:
    mode = _raw_mode(arguments)
    is_big_endian = mode.endswith("B") or (mode.endswith("N") and not np.little_endian)
    other = mode[:-1] + ("L" if is_big_endian else "B")
    return (other, *arguments[1:]) if isinstance(arguments, tuple) else other
