"""DANN: domain-adversarial training (Ganin and Lempitsky, 2015)."""

import math
from collections.abc import Iterator

from crma.config.method_options import AlignmentOptions
from crma.data.batches import Batch
from crma.methods.base import Method, Update
from crma.nn.critics import Critics, domain_loss, reverse_gradient
from crma.nn.network import Network


def ramp(progress: float) -> float:
    """Return the factor on the reversed gradient, which starts at 0 as the critic is untrained."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


class Dann(Method):
    single_source = True

    def __init__(self, network: Network, options: AlignmentOptions) -> None:
        super().__init__(network, options)
        self.critic = Critics(1, network.width)

    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        network, factor = self.network, self.options.weight * ramp(progress)
        source, target = network.features(batch.sources), network.features(batch.target)
        loss = self.source_loss(source, batch.labels)
        scores = (self.critic(reverse_gradient(x, factor)) for x in (source, target))
        yield Update("joint", loss + domain_loss(*scores).sum(), (network, self.critic))
