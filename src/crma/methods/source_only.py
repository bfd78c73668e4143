"""No adaptation: the network of CRMA, trained on the sources alone."""

from collections.abc import Iterator

from crma import losses
from crma.data.batches import Batch
from crma.methods.base import Method, Update


class SourceOnly(Method):
    """Batch norm pools the sources, so that training uses the statistics that prediction will."""

    sees_target = False

    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        network = self.network
        log_p = network.heads.own(network.features(batch.sources))
        yield Update("source", losses.source_loss(log_p, batch.labels), (network,))
