"""The target's class shares, with intervals. Counting labels would miss most of a rare class."""

import numpy as np
from numpy.typing import NDArray

from crma.diagnostics.estimate import STANDARD_ERRORS
from crma.tasks.metrics import Floats

# The parts of half an interval, as angles: on that scale, all shares vary alike by chance. Those
# that are constant are for two classes, and shrink as the classes grow in number.
LEAST_WIDTH, WIDTH_IF_BLIND, OUT_OF_RANGE_WIDTH = 0.01, 0.2, 0.2
WIDTH_PER_SCATTER, USUAL_SCATTER, WIDTH_PER_MOVE = 2, 0.15, 0.5


def class_shares(
    probabilities: Floats, source_counts: NDArray[np.int64], *, is_out_of_range: bool
) -> Floats:
    """Return each class's share and the ends of its interval, [K, 3].

    A model sees less of a change in the shares the less sure it is, so the interval grows with its
    doubt, times how much the sources' shares differ.
    """
    n_sources, n_classes = source_counts.shape
    shares, size = probabilities.mean(0, dtype=np.float64), (2 / n_classes) ** 0.5
    doubt = shares - np.einsum("nk,nk->k", probabilities, probabilities, dtype=np.float64) / len(
        probabilities
    )
    blindness = (doubt / (shares * (1 - shares) + 1e-9)).clip(0, 1)
    angles, by_source = _angle(shares), _angle(source_counts / source_counts.sum(1, keepdims=True))
    scatter = np.full(n_classes, USUAL_SCATTER * size)
    if n_sources > 1:
        scatter = by_source.std(0, ddof=1) * (1 + 1 / n_sources) ** 0.5
    parts = np.broadcast_arrays(
        size * np.hypot(LEAST_WIDTH, OUT_OF_RANGE_WIDTH * is_out_of_range),
        size * WIDTH_IF_BLIND * blindness,
        WIDTH_PER_SCATTER * scatter * blindness,
        WIDTH_PER_MOVE * (angles - _angle(source_counts.sum(0) / source_counts.sum())),
        STANDARD_ERRORS * np.sqrt(blindness / (4 * len(probabilities))),
    )
    sides = np.outer(np.linalg.norm(parts, axis=0), [0, -1, 1])
    return np.sin((angles[:, None] + sides).clip(0, np.pi / 2)) ** 2


def _angle(shares: Floats) -> Floats:
    return np.arcsin(np.sqrt(shares.clip(0, 1)))
