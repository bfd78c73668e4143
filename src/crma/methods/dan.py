"""DAN: Deep Adaptation Networks (Long et al., 2015)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from crma import losses
from crma.data.batches import Batch
from crma.methods.base import Method, Update

BANDWIDTHS = (1 / 8, 1 / 4, 1 / 2, 1, 2)  # sigma squared, in mean squared distances


def mmd(source: Tensor, target: Tensor) -> Tensor:
    """Return the unbiased MMD², E k(s, s') + E k(t, t') - 2 E k(s, t), with Gaussian kernels."""
    both = torch.cat([source, target])
    distances = losses.squared_distances(both, both)
    typical = distances.detach().mean().clamp_min(1e-12)
    kernel = torch.stack([(-distances / (2 * b * typical)).exp() for b in BANDWIDTHS]).sum(0)

    def off_diagonal_mean(block: Tensor) -> Tensor:
        return (block.sum() - block.diagonal().sum()) / (len(block) * (len(block) - 1))

    n = len(source)
    within = off_diagonal_mean(kernel[:n, :n]) + off_diagonal_mean(kernel[n:, n:])
    return within - 2 * kernel[:n, n:].mean()


class Dan(Method):
    single_source = True

    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        network = self.network
        source, target = network.features(batch.sources), network.features(batch.target)
        loss = self.source_loss(source, batch.labels)
        yield Update("joint", loss + self.options.weight * mmd(source, target), (network,))
