"""Arrays that hold signals: recognising them, and telling their channels from their time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.data.raw import Column, RawDomain
from crma.errors import CrmaError

Signal = NDArray[np.float32]  # [channels, time]

SHORTEST = 8  # samples. Smaller arrays are mere vectors.
NARROWEST_IMAGE = 16  # pixels
CLEARLY_LONGER, CLEARLY_SMOOTHER = 2, 0.3  # a ratio, and a difference in lag-one correlation
SAMPLED = 50


def holds_signals(column: Column) -> bool:
    """Return whether a column is an array of signals, or a list of them of uneven length."""
    if isinstance(column, np.ndarray):
        return column.ndim == 3 and column.dtype != np.uint8 and max(column.shape[1:]) >= SHORTEST
    if not (isinstance(column, list) and column and isinstance(first := column[0], np.ndarray)):
        return False
    if first.ndim != 2 or first.dtype in (np.uint8, bool):
        return first.ndim == 1
    white = 1 if first.dtype.kind == "f" else 255
    return min(first.shape) < NARROWEST_IMAGE or not 0 <= first.min() <= first.max() <= white


def has_channels_last(raw: RawDomain, key: str) -> bool:
    """Return whether time is the first axis of each sample. Refuse if that cannot be told."""
    samples = [np.atleast_2d(sample) for sample in raw.thinned(SAMPLED).columns[key]]
    heights, widths = ({sample.shape[axis] for sample in samples} for axis in (0, 1))
    if (len(heights) == 1) != (len(widths) == 1):  # Only time can vary.
        return len(widths) == 1
    height, width = samples[0].shape
    if min(height, width) < SHORTEST:
        return height > width
    lead = _smoothness([sample.T for sample in samples]) - _smoothness(samples)
    by_shape = max(height, width) >= CLEARLY_LONGER * min(height, width) and np.sign(height - width)
    by_smoothness = abs(lead) > CLEARLY_SMOOTHER and np.sign(lead)
    if not (votes := by_shape + by_smoothness):
        name = raw.name(key)
        raise CrmaError(
            f"The samples of {raw} have the shape [{height}, {width}], and it cannot be told which "
            f"axis is time. Make that the last one, and add --column {name}=signal. If they are "
            f"no signals, add --column {name}=vector, or give grey images as bytes."
        )
    return bool(votes > 0)


def _smoothness(samples: Sequence[NDArray[Any]]) -> float:
    """Return the correlation of neighbours along the last axis."""
    together = alone = 0.0
    for sample in samples:
        x = np.nan_to_num(sample.astype(np.float64), posinf=0, neginf=0)
        x -= x.mean(1, keepdims=True)
        together, alone = together + (x[:, 1:] * x[:, :-1]).sum(), alone + np.square(x).sum()
    return together / (alone or 1)


def without_gaps(signal: NDArray[Any]) -> Signal:
    """Return a signal without NaN at its end, and with any others bridged by straight lines."""
    with np.errstate(over="ignore"):
        signal = signal.astype(np.float32, copy=False)
    if (is_known := np.isfinite(signal)).all() and signal.size:
        return signal
    if not is_known.any():
        raise ValueError("it has no values")
    times = np.arange(np.flatnonzero(is_known.any(0))[-1] + 1)
    filled = [
        np.interp(times, np.flatnonzero(known), channel[known]) if known.any() else 0 * times
        for channel, known in zip(signal, is_known, strict=True)
    ]
    return np.array(filled, np.float32)
