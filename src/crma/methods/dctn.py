"""DCTN: the Deep Cocktail Network (Xu et al., 2018)."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor

from crma import losses
from crma.config.method_options import DctnOptions
from crma.data.batches import Batch
from crma.methods.base import Method, Stage, Update
from crma.nn.critics import Critics
from crma.nn.network import Network

MOMENTUM = 0.05  # a batch's weight in the running losses, since one batch's is noisy


def critic_losses(source: Tensor, target: Tensor) -> Tensor:
    """Return each critic's squared error, [M], where its source should score 0 and the target 1."""
    return source.square().mean(1) + (target - 1).square().mean(1)


def confusion(source: Tensor, target: Tensor) -> Tensor:
    """Return how far each critic is from being unsure, [M]."""
    return ((source - 0.5).square().mean(1) + (target - 0.5).square().mean(1)) / 2


def pseudo_label_loss(log_p: Tensor, vote: Tensor, threshold: float) -> Tensor:
    """Return the loss of `log_p` [M, 1, B, K] on the samples whose `vote` [B, K] is confident."""
    confidence, labels = vote.max(1)
    picked = log_p[:, 0].gather(2, labels[None, :, None].expand(len(log_p), -1, 1))[..., 0]
    return -(picked * (confidence >= threshold)).mean(1).sum()


class Dctn(Method):
    """A source that its critic cannot tell from the target is like it, and gets more weight."""

    perplexity: Tensor  # [M]: each critic's recent loss

    def __init__(self, network: Network, options: DctnOptions) -> None:
        super().__init__(network, options)
        self.critics = Critics(network.sources, network.width)
        # A snapshot of the model at the start of a round gives that round's pseudo labels.
        self.copy_extractor()
        for module in self.copies.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0
        self.labellers = copy.deepcopy(network.heads)
        self.register_buffer("perplexity", torch.full((network.sources,), 0.5))

    def stages(self) -> list[Stage]:
        options = self.options
        share = (1 - options.pretrain) / options.rounds
        one_round = [
            Stage(share / 3, self.confuse, options.rate),
            Stage(share * 2 / 3, self.retrain, options.rate, self.fix_labels),
        ]
        return [Stage(options.pretrain, self.pretrain), *one_round * options.rounds]

    def pretrain(self, batch: Batch, progress: float) -> Iterator[Update]:
        features = self.network.features(batch.sources, self.network.sources)
        yield Update("source", self.source_loss(features, batch.labels), (self.network,))

    def confuse(self, batch: Batch, progress: float) -> Iterator[Update]:
        sources, target = self.network.by_domain(batch.sources, batch.target)
        scores = self.critics(sources), self.critics(target)
        hardest = critic_losses(*scores).detach().argmax(keepdim=True)
        loss = self.source_loss(sources, batch.labels)
        loss = loss + confusion(*scores).gather(0, hardest).sum()
        yield Update("confuse", loss, (self.network.extractor,))

        by_critic = critic_losses(*(self.critics(x.detach()) for x in (sources, target)))
        self.perplexity.lerp_(by_critic.detach().to(self.perplexity.dtype), MOMENTUM)
        yield Update("critics", by_critic.sum(), (self.critics,))

    def fix_labels(self) -> None:
        self.copies[0].load_state_dict(self.network.extractor.state_dict())
        self.labellers.load_state_dict(self.network.heads.state_dict())

    def retrain(self, batch: Batch, progress: float) -> Iterator[Update]:
        network = self.network
        with torch.no_grad():
            vote = self.vote(self.labellers(network.features(batch.target, by=self.copies[0])))
        sources, target = network.by_domain(batch.sources, batch.target)
        loss = self.source_loss(sources, batch.labels)
        loss = loss + pseudo_label_loss(network.heads(target), vote, self.options.threshold)
        yield Update("retrain", loss, (network,))

    def vote(self, log_p: Tensor) -> Tensor:
        return losses.log_pseudo_labels(log_p, self.perplexity[:, None]).exp()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.vote(self.head_log_probs(inputs))

    def shares(self) -> list[float]:
        return losses.as_shares(self.perplexity)
