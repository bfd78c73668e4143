"""MDDA: Multi-source Distilling Domain Adaptation (Zhao et al., 2020)."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from crma import losses
from crma.config.method_options import TwoStageOptions
from crma.data.batches import Batch
from crma.methods.base import Method, Stage, Update
from crma.nn.critics import Critics
from crma.nn.network import Network

PENALTY = 10  # the weight of the gradient penalty, as in WGAN-GP
DISTIL = 0.05  # of the steps after pretraining. Few are needed, as only the heads learn.
MOMENTUM = 0.05  # a batch's weight in the running distances, since one batch's is noisy


def critic_loss(critics: Critics, sources: Tensor, targets: Tensor, mix: Tensor) -> Tensor:
    """Return minus the Wasserstein distance, plus the gradient penalty, [M]."""
    between = torch.lerp(sources, targets, mix).requires_grad_()
    (slope,) = torch.autograd.grad(critics(between).sum(), between, create_graph=True)
    penalty = (torch.linalg.vector_norm(slope, dim=-1) - 1).square().mean(1)
    return critics(targets).mean(1) - critics(sources).mean(1) + PENALTY * penalty


def nearest_half(source_scores: Tensor, target_scores: Tensor) -> Tensor:
    """Return the indices [M, B / 2] of the source samples that score nearest the target's mean."""
    gaps = (source_scores - target_scores.mean(1, keepdim=True)).abs()
    return gaps.topk(max(gaps.shape[1] // 2, 2), largest=False).indices


class Mdda(Method):
    """Sources share nothing: each has an extractor, another for the target, a head and a critic."""

    distance: Tensor  # [M]: each source's recent Wasserstein distance from the target

    def __init__(self, network: Network, options: TwoStageOptions) -> None:
        super().__init__(network, options)
        for _ in range(2 * network.sources - 1):
            self.copy_extractor()
        self.critics = Critics(network.sources, network.width)
        self.register_buffer("distance", torch.zeros(network.sources))

    @property
    def of_sources(self) -> tuple[nn.Module, ...]:
        return (self.network.extractor, *list(self.copies)[self.network.sources :])

    @property
    def of_target(self) -> tuple[nn.Module, ...]:
        return tuple(self.copies)[: self.network.sources]

    def stages(self) -> list[Stage]:
        share, rate = self.options.pretrain, self.options.rate
        return [
            Stage(share, self.pretrain),
            Stage((1 - share) * (1 - DISTIL), self.adapt, rate, self.start_from_sources),
            Stage((1 - share) * DISTIL, self.distil, rate),
        ]

    def sources(self, batch: Batch) -> Tensor:
        return self._stacked_features(self.of_sources, batch.sources.chunk(self.network.sources))

    def targets(self, inputs: Tensor) -> Tensor:
        return self._stacked_features(self.of_target, [inputs] * self.network.sources)

    def _stacked_features(
        self, extractors: Sequence[nn.Module], inputs: Sequence[Tensor]
    ) -> Tensor:
        pairs = zip(inputs, extractors, strict=True)
        return torch.stack([self.network.features(part, by=by) for part, by in pairs])

    def pretrain(self, batch: Batch, progress: float) -> Iterator[Update]:
        loss = self.source_loss(self.sources(batch), batch.labels)
        yield Update("source", loss, (*self.of_sources, self.network.heads))

    def start_from_sources(self) -> None:
        for target, source in zip(self.of_target, self.of_sources, strict=True):
            target.load_state_dict(source.state_dict())

    def adapt(self, batch: Batch, progress: float) -> Iterator[Update]:
        with torch.no_grad():
            sources = self.sources(batch)
        targets = self.targets(batch.target)
        mix = torch.rand_like(sources[..., :1])
        loss = critic_loss(self.critics, sources, targets.detach(), mix)
        yield Update("critics", loss.sum(), (self.critics,))

        scores = self.critics(targets).mean(1)
        gap = (self.critics(sources).mean(1) - scores).detach()
        self.distance.lerp_(gap.to(self.distance.dtype), MOMENTUM)
        yield Update("approach", -scores.sum(), self.of_target)

    def distil(self, batch: Batch, progress: float) -> Iterator[Update]:
        with torch.no_grad():
            sources = self.sources(batch)
            kept = nearest_half(self.critics(sources), self.critics(self.targets(batch.target)))
        log_p = self.network.heads.own(sources.take_along_dim(kept[..., None], 1).flatten(0, 1))
        loss = losses.source_loss(log_p, batch.labels.gather(1, kept))
        yield Update("distil", loss, (self.network.heads,))

    def weights(self) -> Tensor:
        return (-self.distance.square() / 2).softmax(0)

    def representation(self, inputs: Tensor) -> Tensor:
        return self.targets(inputs).transpose(0, 1).flatten(1)

    def head_log_probs(self, inputs: Tensor) -> Tensor:
        return self.network.heads(self.targets(inputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return losses.log_pseudo_labels(self.head_log_probs(inputs), self.weights()[:, None]).exp()

    def shares(self) -> list[float]:
        return losses.as_shares(self.weights())
