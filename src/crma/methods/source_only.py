"""No adaptation: a network trained on the sources alone."""

from collections.abc import Hashable, Iterator

from crma.data.batches import Batch
from crma.methods.base import Method, Update


class SourceOnly(Method):
    """CRMA's network. Batch norm pools the sources, as it will in prediction."""

    sees_target = False
    heads_each = 2

    def phase(self, progress: float) -> Hashable:
        return 0

    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        loss = self.source_loss(self.network.features(batch.sources), batch.labels)
        yield Update("source", loss, (self.network,))


class Pooled(SourceOnly):
    """One classifier for all sources: what the single-source methods start from."""

    single_source = True
    heads_each = 1
