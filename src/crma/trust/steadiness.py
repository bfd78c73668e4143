"""A sign of a network's accuracy: whether it keeps its answers when its inputs are disturbed.

Its confidence alone says little, since self-training raises that whether it is right or not.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from crma.data.views import view
from crma.training import devices, inference
from crma.trust.estimate import expected

SWAPPED = 0.15  # of a sample's numbers or tokens
REPEATS = 2


def signal(
    classifier: nn.Module,
    values: NDArray[Any],
    p: NDArray[np.float32],
    at_once: int,
    balanced: bool,
) -> float:
    """The share of the answers `p` that stay. `values` should be in random order."""
    change = (lambda images: view(images, "shape")) if values.dtype == np.uint8 else _swapped
    with devices.repeatable(inference.device_of(classifier), 0):
        again = [
            inference.probabilities(classifier, values, at_once, change) for _ in range(REPEATS)
        ]
    votes = np.zeros_like(p)
    for each in again:
        votes[np.arange(len(p)), each.argmax(1)] += 1 / REPEATS
    return expected(votes, p.argmax(1), balanced)


def _swapped(inputs: Tensor) -> Tensor:
    """Each sample with some of its entries taken from another."""
    swap = torch.rand(inputs.shape, device=inputs.device) < SWAPPED
    return torch.where(swap, inputs.roll(1, 0), inputs)
