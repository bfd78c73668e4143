"""A signal of a network's accuracy: whether it keeps its labels when its inputs are perturbed.

Its confidence alone says little, since self-training raises that whether it is right or not.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from crma.modalities import Preprocessor
from crma.tasks.metrics import Metric
from crma.training import devices, inference

REPEATS = 2  # Each is a pass over the samples.


def stability(
    classifier: nn.Module,
    values: NDArray[Any],
    probabilities: NDArray[np.float32],
    *,
    preprocessor: Preprocessor,
    metric: Metric,
) -> float:
    """Score the labels against those of perturbed samples. `values` must be in random order."""
    votes, batch_size = np.zeros_like(probabilities), preprocessor.inference_batch_size
    with devices.deterministic(inference.device_of(classifier), 0):
        for _ in range(REPEATS):
            perturbed = inference.probabilities(
                classifier, values, batch_size, preprocessor.perturb
            )
            votes[np.arange(len(votes)), metric.labels(perturbed)] += 1 / REPEATS
    return metric.score_against(votes, probabilities)
