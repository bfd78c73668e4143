"""The one loop's inner part: optimiser, schedule and precision, for any method."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor

from crma.data.batches import Batch
from crma.methods.base import Method

PRETRAINED_RATE = 0.1  # of the heads' learning rate, as in the paper


class Trainer:
    """Applies a method's updates with Adam, whose one state for each weight serves them all."""

    def __init__(self, method: Method, steps: int, learning_rate: float) -> None:
        self.method, self.steps = method, steps
        self.done = 0
        self.device = next(method.parameters()).device
        self.bf16 = self.device.type == "cuda" and torch.cuda.is_bf16_supported(
            including_emulation=False
        )
        network = method.network
        slow = set(network.extractor.parameters()) if network.pretrained else set()
        self.rates = (learning_rate * PRETRAINED_RATE, learning_rate)
        self.optimiser = torch.optim.Adam(
            [
                {"params": [p for p in method.parameters() if p in slow]},
                {"params": [p for p in method.parameters() if p not in slow]},
            ],
            fused=self.device.type in ("cpu", "cuda"),
        )

    def decay(self, progress: float) -> float:
        """The learning rate's factor: half a cosine, from 1 to 0."""
        return (1 + math.cos(math.pi * progress)) / 2

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """Train on one batch. The losses stay on the device, so that nothing waits for it."""
        progress = self.done / self.steps
        for group, rate in zip(self.optimiser.param_groups, self.rates, strict=True):
            group["lr"] = rate * self.decay(progress)
        losses = {}
        updates = self.method.updates(batch, progress)
        while True:
            # Autocast keeps its copies of the weights until it exits, so it spans one update.
            with torch.autocast("cuda", torch.bfloat16) if self.bf16 else nullcontext():
                update = next(updates, None)
            if update is None:
                break
            weights = [p for m in update.modules for p in m.parameters() if p.requires_grad]
            update.loss.backward(inputs=weights)
            self.optimiser.step()
            # Adam skips a weight whose gradient is None, but moves one whose gradient is zero.
            self.optimiser.zero_grad(set_to_none=True)
            losses[update.name] = update.loss.detach()
        self.done += 1
        return losses
