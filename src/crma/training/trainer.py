"""The one loop's inner part: optimiser, schedule and precision, for any method."""

import math
from bisect import bisect_right
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from crma import ranks
from crma.data.batches import Batch
from crma.methods.base import Method, Stage
from crma.training.adam import Adam
from crma.training.history import History
from crma.training.replay import Replay

PRETRAINED_RATE = 0.1  # of the heads' learning rate, as in the paper


class Trainer:
    """Applies a method's updates with Adam, whose one state for each weight serves them all."""

    def __init__(
        self,
        method: Method,
        steps: int,
        learning_rate: float,
        *,
        cosine: bool = True,
        bf16: bool = False,
        graphs: bool = False,
    ) -> None:
        self.method, self.steps, self.cosine = method, steps, cosine
        self.done, self.history = 0, History(steps)
        self.device = next(method.parameters()).device
        self.bf16 = bf16
        self.replay = Replay() if graphs and self.device.type == "cuda" else None
        network = method.network
        extractors = {*network.extractor.parameters(), *method.copies.parameters()}
        self.stages = method.stages()
        shares = [0, *accumulate(stage.share for stage in self.stages)]
        # Rounded down, so that the last stage has a step however few there are.
        self.starts = [min(int(steps * s / shares[-1] + 1e-6), steps - 1) for s in shares[:-1]]
        # The groups are a pretrained extractor, the rest of the network, and the critics.
        self.rates = (learning_rate * PRETRAINED_RATE, learning_rate, learning_rate)
        groups = dict.fromkeys(method.parameters(), 2) | dict.fromkeys(network.parameters(), 1)
        groups |= dict.fromkeys(extractors, 0 if network.pretrained else 1)
        self.optimiser = Adam(groups, method.weight_decay)
        if self.replay:  # a plain number would be fixed in the graph
            rates = self.optimiser.rates
            rates[:] = [torch.zeros((), device=self.device) for _ in rates]

    def decay(self, progress: float) -> float:
        """Return the learning rate's factor: any ramp, then a half cosine from 1 to 0, or 1."""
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
        index = bisect_right(self.starts, self.done) - 1
        stage, start = self.stages[index], self.starts[index]
        end = [*self.starts, self.steps][index + 1]
        progress = (self.done - start) / (end - start)
        factors, rates = (stage.rate, stage.rate, 1), self.optimiser.rates
        for group, old in enumerate(rates):
            new = self.rates[group] * factors[group] * self.decay(progress)
            rates[group] = old.fill_(new) if isinstance(old, Tensor) else new
        apply, phase = partial(self._apply, stage, progress), self.method.phase(progress)
        replay = None if phase is None else self.replay
        losses = replay((index, phase), apply, batch) if replay else apply(batch)
        self.done += 1
        return losses

    def precision(self) -> AbstractContextManager[Any]:
        """Return the context for a forward pass. It must not span an optimiser step."""
        if not self.bf16:
            return nullcontext()
        # Cached copies of the weights go stale, and ones made under no_grad lose gradients.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def _apply(self, stage: Stage, progress: float, batch: Batch) -> dict[str, Tensor]:
        losses = {}
        updates = stage.updates(batch, progress)
        while True:
            with self.precision():
                update = next(updates, None)
            if update is None:
                break
            trainable = (p for m in update.modules for p in m.parameters() if p.requires_grad)
            weights = list(dict.fromkeys(trainable))
            update.loss.backward(inputs=weights)
            losses[update.name] = update.loss.detach()
            if ranks.world_size() > 1:
                losses[update.name] = loss = update.loss.detach().clone()
                ranks.average([loss, *(w.grad for w in weights if w.grad is not None)])
            self.optimiser.step(weights)
        if ranks.world_size() > 1:  # counts are the same on every rank already
            running = self.method.buffers()
            ranks.average([b for b in running if b.is_floating_point() or b.dtype == torch.bool])
        return losses
