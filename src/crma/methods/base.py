"""What a method is: its mathematics, as a sequence of updates, and nothing else."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from crma.data.batches import Batch
from crma.nn.network import Network


class Update(NamedTuple):
    """One optimiser step: lower `loss` by changing `modules`, and no others."""

    name: str
    loss: Tensor
    modules: tuple[nn.Module, ...]


class Method(nn.Module):
    """Subclasses keep running state in buffers, which checkpoints then hold unaided."""

    sees_target: ClassVar[bool] = True

    def __init__(self, network: Network, options: Any) -> None:
        super().__init__()
        self.network = network
        self.options = options

    def forward(self, inputs: Tensor) -> Tensor:
        """Class probabilities, [B, K]."""
        return self.network(inputs)

    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        """Yield a step's updates in order. Each is applied before the generator goes on.

        `progress` is the share of all steps that is done. Never yield inside `no_grad`: the
        loop would inherit it.
        """
        raise NotImplementedError

    def authority(self) -> list[float] | None:
        """Each source's mean share in the pseudo labels, for methods that weigh sources."""
        return None
