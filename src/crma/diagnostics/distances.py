"""How far a target is from the sources, judged by the model's inputs.

A network's features would not do, since adaptation teaches them to ignore what sets a domain apart.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crma.data.adaptation import AdaptationData

Sketch = Callable[[NDArray[Any]], Tensor]  # `Preprocessor.sketch`

# The numbers are fixed, since a nearest neighbour comes closer the more samples there are.
TARGET_ROWS, SOURCE_ROWS, MOST_SOURCES = 300, 1500, 8


def to_sources(data: AdaptationData, sketch: Sketch) -> float:
    """Return the mean distance from a target sample to its nearest source sample."""
    rng, from_each = np.random.default_rng(0), SOURCE_ROWS // len(data.sources) + 1
    sources = torch.cat([sketch(source.random_values(from_each, rng)) for source in data.sources])
    target = sketch(data.target.random_values(TARGET_ROWS, rng))
    return float(torch.cdist(target, sources).amin(1).mean())


def between_sources(data: AdaptationData, sketch: Sketch) -> float:
    """Return the greatest distance of one source from the others, or of one half from the other."""
    sources = list(data.sources[:MOST_SOURCES])
    if len(sources) == 1:
        (whole,) = sources
        subjects = np.unique_inverse(whole.subjects).inverse_indices
        halves = (subjects if subjects.any() else np.arange(len(whole))) % 2
        sources = [whole.subset(whole.rows[halves == half]) for half in (0, 1)]
    return max(
        to_sources(replace(data, sources=[s for s in sources if s is not one], target=one), sketch)
        for one in sources
    )
