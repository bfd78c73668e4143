"""DICOM images, as a viewer shows them. Nothing but the pixels and their scale is used."""

import numpy as np
from PIL import Image

from crma.config import limits

SUFFIXES = (".dcm", ".dicom")


def read(path: str) -> Image.Image:
    """Return the first frame in its first window. With no window it stays deep, in its units."""
    from pydicom import dcmread, errors, pixels

    try:
        dataset = dcmread(path)
    except errors.InvalidDicomError as error:
        raise ValueError("damaged, or not DICOM") from error
    if "Rows" not in dataset:
        raise ValueError("a DICOM file with no image")
    if dataset.Rows * dataset.Columns > limits.PIXELS:
        raise ValueError(f"over the limit of {limits.PIXELS:,} pixels")
    stored, kind = pixels.pixel_array(dataset, index=0), dataset.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        colours = pixels.apply_color_lut(stored, dataset)[..., :3]
        return Image.fromarray((colours >> 8 * (colours.itemsize - 1)).astype(np.uint8))
    if stored.ndim == 3:
        return Image.fromarray((stored >> max(dataset.BitsStored - 8, 0)).astype(np.uint8))
    values, is_inverted = pixels.apply_modality_lut(stored, dataset), kind == "MONOCHROME1"
    if dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None:
        centre, width = (float(np.ravel(x)[0]) for x in (dataset.WindowCenter, dataset.WindowWidth))
        if dataset.get("VOILUTFunction") == "SIGMOID":
            light = (1 + np.tanh(2 * (values - centre) / width)) / 2
        else:  # DICOM PS3.3, C.11.2.1.2.1
            light = ((values - (centre - 0.5)) / max(width - 1, 1e-6) + 0.5).clip(0, 1)
    elif dataset.get("VOILUTSequence"):
        white = 2 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1
        light = pixels.apply_voi(values.astype(np.int64), dataset) / white
    elif is_inverted or values.dtype == np.uint8:
        light = stored / (2**dataset.BitsStored - 1)
    else:
        return Image.fromarray(values.astype(np.float32))
    return Image.fromarray((255 * (1 - light if is_inverted else light)).round().astype(np.uint8))
