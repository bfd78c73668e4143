"""MCD: Maximum Classifier Discrepancy (Saito et al., 2018)."""

from collections.abc import Hashable, Iterator

import torch
from torch import Tensor

from crma import losses
from crma.data.batches import Batch
from crma.methods.base import Method, Update


class Mcd(Method):
    single_source = True
    heads_each = 2

    def phase(self, progress: float) -> Hashable:
        return 0

    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        network = self.network
        features, heads = network.features, network.heads
        yield Update("source", self.first_loss(batch), (network,))  # step A

        with torch.no_grad():
            sources = features(batch.sources, heads.sources)
        target = features(batch.target)  # step B leaves the extractor alone, so C can share this
        loss = self.source_loss(sources, batch.labels)
        yield Update("disagree", loss - losses.intra_loss(heads(target.detach()).exp()), (heads,))

        for repeat in range(self.options.repeats):  # step C
            target = features(batch.target) if repeat else target
            yield Update("align", losses.intra_loss(heads(target).exp()), (network.extractor,))

    def first_loss(self, batch: Batch) -> Tensor:
        return self.source_loss(self.network.features(batch.sources), batch.labels)
