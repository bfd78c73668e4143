"""TIFFs with other bands than grey or colour, such as a satellite's or a microscope's channels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crma.config import limits

COLOUR_BANDS = {2: 3, 5: 4, 6: 3, 8: 3}  # by photometric tag: RGB, CMYK, YCbCr and CIELAB
SUFFIXES = (".tif", ".tiff")
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read(path: str) -> NDArray[Any] | None:
    """Return the values [H, W, bands], or None if the file is no such TIFF."""
    with open(path, "rb") as file:
        if file.read(4) not in SIGNATURES:
            return None
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        has_alpha = len(page.extrasamples) == 1 and page.extrasamples[0] in (1, 2)
        is_plain = page.samplesperpixel <= COLOUR_BANDS.get(page.photometric, 1)
        # An array that tifffile saved has its pages along an unnamed axis, Q.
        if is_plain and series.axes not in ("CYX", "QYX"):
            return None
        if page.imagewidth * page.imagelength > limits.PIXELS:
            raise ValueError(f"over the limit of {limits.PIXELS:,} pixels: cut it into tiles")
        if has_alpha and page.compression not in tifffile.TIFF.DECOMPRESSORS:
            return None
        values, axes = (series.asarray(), series.axes) if is_plain else (page.asarray(), page.axes)
    is_last = axes.endswith("S") or (axes == "QYX" and values.shape[2] < values.shape[0])
    values = values if is_last else np.moveaxis(values, 0, -1)
    if has_alpha:  # Programs tag any fourth band so, but a true one is mostly clear or opaque.
        opaque = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
        if np.isin(values[..., -1], (0, opaque)).mean() > 0.5 or np.ptp(values[..., -1]) == 0:
            return None
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0)


def resized(pixels: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
    planes = (Image.fromarray(plane) for plane in np.moveaxis(pixels, -1, 0))
    return np.stack(
        [np.asarray(p.resize((size, size), Image.Resampling.BILINEAR)) for p in planes], axis=-1
    )


def shown(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the first three bands as red, green and blue."""
    return np.ascontiguousarray(pixels[..., np.arange(3) % pixels.shape[-1]])
