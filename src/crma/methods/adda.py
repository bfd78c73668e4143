"""ADDA: Adversarial Discriminative Domain Adaptation (Tzeng et al., 2017)."""

from collections.abc import Iterator

import torch
from torch.nn import functional

from crma.config.method_options import TwoStageOptions
from crma.data.batches import Batch
from crma.methods.base import Method, Stage, Update
from crma.nn.critics import Critics, domain_loss
from crma.nn.network import Network


class Adda(Method):
    """The network's extractor goes on to be the target's, and a copy stays the source's."""

    single_source = True

    def __init__(self, network: Network, options: TwoStageOptions) -> None:
        super().__init__(network, options)
        self.copy_extractor()
        self.critic = Critics(1, network.width)

    def stages(self) -> list[Stage]:
        share, rate = self.options.pretrain, self.options.rate
        return [Stage(share, self.pretrain), Stage(1 - share, self.adapt, rate, self.keep_source)]

    def pretrain(self, batch: Batch, progress: float) -> Iterator[Update]:
        loss = self.source_loss(self.network.features(batch.sources), batch.labels)
        yield Update("source", loss, (self.network,))

    def keep_source(self) -> None:
        self.copies[0].load_state_dict(self.network.extractor.state_dict())

    def adapt(self, batch: Batch, progress: float) -> Iterator[Update]:
        with torch.no_grad():
            source = self.network.features(batch.sources, by=self.copies[0])
        target = self.network.features(batch.target)
        loss = domain_loss(self.critic(source), self.critic(target.detach())).sum()
        yield Update("critic", loss, (self.critic,))
        fooled = -functional.logsigmoid(self.critic(target)).mean()  # -log D(F_t(x))
        yield Update("fool", fooled, (self.network.extractor,))
