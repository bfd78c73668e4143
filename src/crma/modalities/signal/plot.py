"""A signal as a picture, with one trace for each channel."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from crma.io.signals import Signal

MOST_TRACES, OVERSAMPLING = 12, 3
USUAL_REACH = 3  # standard deviations that fill a lane, unless a signal goes further
COLOURS = ("#0072b2", "#d55e00", "#009e73")  # which people with any colour vision can tell apart


def plot(signal: Signal, gains: NDArray[np.float32], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return its pixels. `gains` bring a usual signal to a variance of 1, so plots compare."""
    traces = ((signal - signal.mean(1, keepdims=True)) * gains[:, None])[:MOST_TRACES]
    width, height = (OVERSAMPLING * side for side in size)
    image, lane = Image.new("RGB", (width, height), "white"), height / len(traces)
    reach = 1.05 * max(float(np.abs(traces).max()), USUAL_REACH)
    times = np.linspace(0, width - 1, traces.shape[1])
    if traces.shape[1] > width:  # Each column of pixels shows the extremes within it.
        starts = np.linspace(0, traces.shape[1], width, endpoint=False).astype(int)
        ends = [extreme.reduceat(traces, starts, axis=1) for extreme in (np.minimum, np.maximum)]
        traces, times = (
            np.stack(ends, axis=2).reshape(len(traces), -1),
            np.repeat(1.0 * np.arange(width), 2),
        )
    for index, trace in enumerate(traces):
        points = np.column_stack([times, lane * (index + 0.5 - trace / reach / 2)])
        ImageDraw.Draw(image).line(points.ravel().tolist(), COLOURS[index % 3], OVERSAMPLING + 1)
    return np.asarray(image.reduce(OVERSAMPLING))
