"""Finding a target that is mostly one class, before a network is adapted to it.

Self-training and the target's batch-norm statistics both spread a target over the sources'
classes. Where one class dominates, they break it up and do great harm.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from crma import ranks
from crma.data.adaptation import LEAST_TARGET, AdaptationData
from crma.data.batches import as_inputs
from crma.methods import Method
from crma.nn.norm import estimate_statistics
from crma.training import devices, inference

LEAST_SAMPLES, MOST_SAMPLES = 20, 500  # of the target
# A class's excess is how far its share of the labels has gone from its share of the sources
# towards all. Of ten digits, adaptation still gains where one has 40%, and loses where it has 60%.
EXCESS = 0.39
# A shift of style can also send most samples to one class, but then the target's statistics
# spread them out again. They break up a true class too, though less, and into doubtful labels.
EXCESS_WITH_TARGET_STATISTICS, SPREAD_OUT = 0.28, 0.25


def one_class_dominates(
    unadapted: Method, data: AdaptationData, seed: int, batch_size: int
) -> bool:
    """Judge by the labels of a briefly trained network, whose statistics are overwritten."""
    if len(data.target) < LEAST_SAMPLES or unadapted.collapse:
        return False
    rng, device = np.random.default_rng(seed), inference.device_of(unadapted)
    values = data.target.random_values(MOST_SAMPLES, rng)
    before = inference.probabilities(unadapted.eval(), values, batch_size)
    padded = torch.from_numpy(data.padded_target().random_values(MOST_SAMPLES, rng))
    parts = padded.tensor_split(max(len(padded) // LEAST_TARGET, 1))
    with devices.deterministic(device, seed):
        estimate_statistics(unadapted.train(), (as_inputs(part.to(device)) for part in parts))
    after = inference.probabilities(unadapted.eval(), values, batch_size)
    sources = data.class_counts().sum(0)
    return ranks.broadcast(dominates(before, after, sources / sources.sum()))


def dominates(
    before: NDArray[np.float32], after: NDArray[np.float32], source_shares: NDArray[np.float64]
) -> bool:
    """Judge by the target's probabilities under the sources' statistics, and under its own."""
    largest = np.bincount(before.argmax(1)).argmax()
    usual, stays, confidence = source_shares[largest], after.argmax(1) == largest, after.max(1)
    excess, remaining = (
        (in_class.mean() - usual) / (1 - usual) for in_class in (before.argmax(1) == largest, stays)
    )
    if excess < EXCESS or remaining < EXCESS_WITH_TARGET_STATISTICS:
        return False
    spread_out = excess - remaining > SPREAD_OUT
    return not (spread_out and confidence[~stays].mean() >= confidence[stays].mean())
