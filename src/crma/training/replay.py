"""A training step as a CUDA graph, which launches its hundreds of small kernels in one call."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from crma.data.batches import Batch

Step = Callable[[Batch], dict[str, Tensor]]

EAGER_STEPS = 3  # in which Adam's state and the libraries' workspaces come into being


class Replay:
    """Records the step of each phase of training once, and then plays it on each new batch."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.phase: Hashable = None
        self.taken = 0  # steps of this phase
        self.recorded: tuple[torch.cuda.CUDAGraph, Batch, dict[str, Tensor]] | None = None

    def __call__(self, phase: Hashable, step: Step, batch: Batch) -> dict[str, Tensor]:
        if phase != self.phase:
            self.phase, self.taken, self.recorded = phase, 0, None
        self.taken += 1
        if self.taken <= EAGER_STEPS:  # on the stream that will record, as PyTorch asks
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                losses = step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return losses
        if self.recorded is None:
            graph, fixed = torch.cuda.CUDAGraph(), Batch(*(t.clone() for t in vars(batch).values()))
            with torch.cuda.graph(graph, stream=self.stream):  # this runs nothing
                self.recorded = graph, fixed, step(fixed)
        graph, fixed, losses = self.recorded
        for place, new in zip(vars(fixed).values(), vars(batch).values(), strict=True):
            place.copy_(new)
        graph.replay()
        return {name: loss.clone() for name, loss in losses.items()}
