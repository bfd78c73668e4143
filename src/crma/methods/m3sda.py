"""M3SDA and M3SDA-beta: moment matching (Peng et al., 2019)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from crma import losses
from crma.data.batches import Batch
from crma.methods.base import Method, Update
from crma.methods.mcd import Mcd
from crma.nn.heads import at_least_float32
from crma.nn.network import Network


def moment_distance(sources: Tensor, target: Tensor) -> Tensor:
    """Return MD² for `sources` [M, B, D] and `target` [B, D], over the first two moments.

    For each moment: the mean distance from a source to the target, plus that between two sources.
    """
    domains = at_least_float32(torch.cat([sources, target[None]]))
    moments = torch.stack([domains.mean(1), domains.square().mean(1)])
    distances = torch.linalg.vector_norm(moments[:, :, None] - moments[:, None], dim=-1).sum(0)
    count = len(sources)
    return distances[:-1, -1].mean() + distances[:-1, :-1].sum() / max(count * (count - 1), 1)


def matching_loss(network: Network, batch: Batch, weight: float) -> Tensor:
    """Return the sum of the heads' source losses, plus the weighted moment distance."""
    sources, target = network.by_domain(batch.sources, batch.target)
    loss = losses.source_loss(network.heads.own(sources.flatten(0, 1)), batch.labels)
    return loss + weight * moment_distance(sources, target)


class M3sda(Method):
    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        loss = matching_loss(self.network, batch, self.options.weight)
        yield Update("joint", loss, (self.network,))


class M3sdaBeta(Mcd):
    """MCD's three steps with a pair of classifiers for each source, and moments in the first."""

    single_source = False

    def first_loss(self, batch: Batch) -> Tensor:
        return matching_loss(self.network, batch, self.options.weight)
