"""A training step as a CUDA graph, which launches its hundreds of small kernels in one call."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from crma.data.batches import Batch

Step = Callable[[Batch], dict[str, Tensor]]

EAGER_STEPS = 3  # in which Adam's state and the libraries' workspaces are allocated


class Replay:
    """Records the step of each phase of training once, and then plays it on each new batch."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.phase: Hashable = None
        self.n_steps = 0  # in this phase
        self.recorded: tuple[torch.cuda.CUDAGraph, Batch, dict[str, Tensor]] | None = None

    def __call__(self, phase: Hashable, step: Step, batch: Batch) -> dict[str, Tensor]:
        if phase != self.phase:
            self.phase, self.n_steps, self.recorded = phase, 0, None
        self.n_steps += 1
        if self.n_steps <= EAGER_STEPS:  # on the stream that will record, as PyTorch asks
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
        for static, new in zip(vars(fixed).values(), vars(batch).values(), strict=True):
            static.copy_(new)
        graph.replay()
        return {name: loss.clone() for name, loss in losses.items()}
