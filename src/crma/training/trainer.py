"""The one loop's inner part: optimiser, schedule and precision, for any method."""

import math
from bisect import bisect_right
from contextlib import nullcontext
from itertools import accumulate

import torch
from torch import Tensor

from crma.data.batches import Batch
from crma.methods.base import Method
from crma.training.history import History

PRETRAINED_RATE = 0.1  # of the heads' learning rate, as in the paper


class Trainer:
    """Applies a method's updates with Adam, whose one state for each weight serves them all."""

    def __init__(
        self, method: Method, steps: int, learning_rate: float, cosine: bool = True
    ) -> None:
        self.method, self.steps, self.cosine = method, steps, cosine
        self.done, self.history = 0, History(steps)
        self.device = next(method.parameters()).device
        self.bf16 = self.device.type == "cuda" and torch.cuda.is_bf16_supported(
            including_emulation=False
        )
        network = method.network
        extractors = (*network.extractor.parameters(), *method.copies.parameters())
        slow = set(extractors) if network.pretrained else set()
        self.stages = method.stages()
        shares = [0, *accumulate(stage.share for stage in self.stages)]
        # Rounded down, so that the last stage has a step however few there are.
        self.starts = [min(int(steps * s / shares[-1] + 1e-6), steps - 1) for s in shares[:-1]]
        others = set(method.parameters()) - {*network.parameters(), *extractors}
        self.rates = (learning_rate * PRETRAINED_RATE, learning_rate, learning_rate)
        self.optimiser = torch.optim.AdamW(
            [
                {"params": [p for p in method.parameters() if p in slow]},
                {"params": [p for p in method.parameters() if p not in slow and p not in others]},
                {"params": [p for p in method.parameters() if p in others]},
            ],
            weight_decay=method.weight_decay,
            fused=self.device.type in ("cpu", "cuda"),
        )

    def decay(self, progress: float) -> float:
        """The learning rate's factor: after any ramp, half a cosine from 1 to 0, or constant."""
        ramp = self.method.ramp
        if progress < ramp:
            return min((progress + 1 / self.steps) / ramp, 1)
        return (1 + math.cos(math.pi * (progress - ramp) / (1 - ramp))) / 2 if self.cosine else 1

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """Train on one batch. The losses stay on the device, so that nothing waits for it."""
        for start, stage in zip(self.starts, self.stages, strict=True):
            if start == self.done:  # also a stage that is too short to get a step
                self.optimiser.state.clear()
                if stage.begin:
                    stage.begin()
        at = bisect_right(self.starts, self.done) - 1
        stage, start, end = self.stages[at], self.starts[at], [*self.starts, self.steps][at + 1]
        progress = (self.done - start) / (end - start)
        factors = (stage.rate, stage.rate, 1)
        for group, rate, factor in zip(
            self.optimiser.param_groups, self.rates, factors, strict=True
        ):
            group["lr"] = rate * factor * self.decay(progress)
        losses = {}
        updates = stage.updates(batch, progress)
        while True:
            # Cached copies of the weights go stale, and ones made under no_grad lose gradients.
            cast = (
                torch.autocast("cuda", torch.bfloat16, cache_enabled=False) if self.bf16 else None
            )
            with cast or nullcontext():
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
