"""Running a finished classifier over stored samples."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from crma.data.batches import as_inputs
from crma.errors import CrmaError
from crma.training import devices


def device_of(classifier: nn.Module) -> torch.device:
    return next(chain(classifier.parameters(), classifier.buffers())).device


@torch.no_grad()
@devices.explain_out_of_memory()
def outputs(
    owner: nn.Module, function: Callable[[Tensor], Tensor], values: NDArray[Any], batch_size: int
) -> NDArray[np.float32]:
    """Apply `function` to the samples in batches, on the device of `owner`."""
    device, parts = device_of(owner), torch.from_numpy(values).split(batch_size)
    return torch.cat([function(as_inputs(part.to(device))).cpu() for part in parts]).numpy()


def probabilities(
    classifier: nn.Module,
    values: NDArray[Any],
    batch_size: int = 4096,
    change: Callable[[Tensor], Tensor] = lambda inputs: inputs,
) -> NDArray[np.float32]:
    p = outputs(classifier, lambda inputs: classifier(change(inputs)), values, batch_size)
    if not np.isfinite(p).all():
        raise CrmaError("The model's outputs overflow. Train it with a lower --learning-rate.")
    return p
