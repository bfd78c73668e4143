"""How unlike one another samples are, judged by a network's inputs.

Its features would not do: adaptation teaches them to ignore just what sets a domain apart.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from crma.data.batches import as_inputs
from crma.data.task import Task

GRID, BINS, WIDEST = 4, 256, 4096
ROWS, SOURCE_ROWS, MOST_SOURCES = 300, 1500, 8


def sketch(values: NDArray[Any]) -> Tensor:
    """Stored samples as vectors. An image is the colour and contrast of each of a few patches."""
    parts = torch.from_numpy(values).split(max(1, 2**22 // values[0].size))
    return torch.cat([*map(_sketch, parts)])


def _sketch(values: Tensor) -> Tensor:
    if values.dtype == torch.uint8:
        images = as_inputs(values) / 255
        mean, square = (functional.adaptive_avg_pool2d(x, GRID) for x in (images, images**2))
        return torch.cat([mean, (square - mean**2).clamp_min(0).sqrt()], dim=1).flatten(1)
    flat = values.reshape(len(values), -1)
    if flat.is_floating_point():
        return flat[:, :: -(-flat.shape[1] // WIDEST)]
    counts = torch.zeros(len(flat), BINS).scatter_add(1, flat.long() % BINS, torch.ones(flat.shape))
    return counts.sqrt()  # of tokens, or other indices


def between_sources(task: Task) -> float:
    """Return the greatest distance of one source from the others, or of one half from the other."""
    sources = list(task.sources[:MOST_SOURCES])
    if len(sources) == 1:
        rows = sources[0].pool.rows
        sources = [sources[0].only(rows[::2]), sources[0].only(rows[1::2])]
    return max(
        to_sources(replace(task, sources=[s for s in sources if s is not one], target=one.pool))
        for one in sources
    )


def to_sources(task: Task) -> float:
    """The mean distance from a target sample to the nearest of a fixed number of source samples."""
    rng, each = np.random.default_rng(0), SOURCE_ROWS // len(task.sources) + 1
    sources = torch.cat([sketch(source.pool.sample(each, rng)) for source in task.sources])
    return float(torch.cdist(sketch(task.target.sample(ROWS, rng)), sources).amin(1).mean())
