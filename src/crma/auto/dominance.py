"""Finding a target that is mostly one class, before a network is adapted to it.

Self-training and the target's batch-norm statistics both spread a target over the sources'
classes. Where one class dominates, they break it up and do great harm.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from crma import ranks
from crma.data.batches import as_inputs
from crma.data.task import LEAST_TARGET, Task
from crma.methods import Method
from crma.nn.norm import estimate_statistics
from crma.training import devices, inference

LEAST_SAMPLES, MOST_SAMPLES = 20, 500  # of the target
# A class dominates if it has this share of the labels, and this many times its share of the
# sources. Adaptation still gains on a target whose largest class has 40%, and loses at 60%.
SHARE, TIMES_THE_SOURCES = 0.45, 1.7
# A shift of style can also send most samples to one class, but then the target's statistics
# spread them out again. They break up a true class too, though less.
SHARE_WITH_TARGET_STATISTICS = 0.35


def one_class_dominates(unadapted: Method, task: Task, seed: int, at_once: int) -> bool:
    """Judge by the labels of a briefly trained network, whose statistics are overwritten."""
    if len(task.target.rows) < LEAST_SAMPLES or unadapted.collapse:
        return False
    rng, device = np.random.default_rng(seed), inference.device_of(unadapted)
    values = task.target.sample(MOST_SAMPLES, rng)

    def shares() -> NDArray[np.float64]:
        labels = inference.probabilities(unadapted.eval(), values, at_once).argmax(1)
        return np.bincount(labels, minlength=task.classes) / len(labels)

    plain, sources = shares(), task.counts().sum(0)
    largest = plain.argmax()
    padded = torch.from_numpy(task.padded_target().sample(MOST_SAMPLES, rng))
    parts = padded.tensor_split(max(len(padded) // LEAST_TARGET, 1))
    with devices.repeatable(device, seed):
        estimate_statistics(unadapted.train(), (as_inputs(part.to(device)) for part in parts))
    dominates = (
        plain[largest] >= max(SHARE, TIMES_THE_SOURCES * sources[largest] / sources.sum())
        and shares()[largest] >= SHARE_WITH_TARGET_STATISTICS
    )
    return ranks.agreed(bool(dominates))
