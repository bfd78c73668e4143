"""CRMA's pairs and pseudo labels, trained on strong views as in FixMatch (Sohn et al., 2020).

A step is one update. docs/auto.md gives the reasons for each part.
"""

from collections.abc import Hashable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from crma import losses
from crma.config.method_options import CrmaOptions, ViewOptions
from crma.data.augment import strong
from crma.data.batches import Batch
from crma.methods.base import Update
from crma.methods.crma import Crma
from crma.nn.network import Network

SMOOTHING = 0.1  # of the source labels
SURE = 0.75  # what a pseudo label needs
MEMORY = 0.02  # a batch's weight in the running means


class CrmaViews(Crma):
    augments_itself = True
    weight_decay, ramp = 0.1, 0.2
    hits: Tensor  # [M]: how often each source's pair is right on that source
    luck: Tensor  # [M]: how often it would be with the same answers in another order
    source_shares: Tensor  # [K]
    target_shares: Tensor  # [K]: mean probabilities

    def __init__(self, network: Network, options: ViewOptions) -> None:
        super().__init__(network, CrmaOptions())
        self.level = options.views if network.takes_images else "none"
        self.warmup = options.warmup or 0
        even = torch.full((network.classes,), 1 / network.classes)
        self.register_buffer("hits", torch.zeros(network.sources))
        self.register_buffer("luck", torch.zeros(network.sources))
        self.register_buffer("source_shares", even.clone())
        self.register_buffer("target_shares", even.clone())

    def forward(self, inputs: Tensor) -> Tensor:
        p, source_weights = self.opinions(inputs).exp().mean(1), self.source_weights()
        return (p * (source_weights / source_weights.sum())[:, None, None]).sum(0)

    def source_weights(self) -> Tensor:
        """[M]: 1 for a source whose labels can be learnt, falling to 0 for one that is noise."""
        # Where luck alone is nearly always right, there is no evidence against a source.
        skill = (self.hits - self.luck + 0.02) / (1 - self.luck + 0.02)
        best = (self.hits - self.luck).max()
        source_weights = ((skill / skill.max().clamp_min(1e-6) - 0.15) / 0.25).clamp(0, 1)
        return torch.where(best > 0.2, source_weights, 1)

    def shares(self) -> list[float]:
        return losses.as_shares(self.source_weights())

    def phase(self, progress: float) -> Hashable:
        return progress >= 0.8 * self.warmup, progress >= self.warmup

    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        network, adapts = self.network, self.sees_target and progress >= self.warmup
        if self.sees_target and progress >= 0.8 * self.warmup:
            labels, sure = self.pseudo_labels(batch.target)
        inputs = torch.cat([batch.sources, batch.target]) if adapts else batch.sources
        features, split = network.features(strong(inputs, self.level)), len(batch.sources)
        loss = self.smoothed_source_loss(features[:split], batch.labels)
        if adapts:
            log_p = network.heads(features[split:]).mean((0, 1))
            loss = loss + (sure * functional.nll_loss(log_p, labels, reduction="none")).mean()
        yield Update("views", loss, (network,))

    def smoothed_source_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """Every pair learns its source, but one with no say leaves the extractor alone."""
        heads, source_weights = (
            self.network.heads,
            self.source_weights().repeat_interleave(labels.shape[1])[:, None],
        )
        log_p = heads.own(features.detach().lerp(features, source_weights.to(features.dtype)))
        with torch.no_grad():
            given, true = self._one_hot(log_p.mean(1).argmax(-1)), self._one_hot(labels)
            self.hits.lerp_((given * true).sum(2).mean(1), MEMORY)
            self.luck.lerp_((given.mean(1) * true.mean(1)).sum(1), MEMORY)
            self.source_shares.lerp_(true.mean((0, 1)), MEMORY)
        known = ~heads.absent
        spread = -((log_p * known).sum(-1) / known.sum(-1)).mean()
        exact = losses.source_loss(log_p, labels) / (2 * heads.sources)
        return (1 - SMOOTHING) * exact + SMOOTHING * spread

    @torch.no_grad()
    def pseudo_labels(self, target: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 8 on the plain images, and whether each label is sure enough to train on."""
        log_p = self.opinions(target)
        p = losses.log_pseudo_labels(
            log_p, self.weigh(log_p) * self.source_weights()[:, None]
        ).exp()
        self.target_shares.lerp_(p.mean(0), MEMORY)
        # Half-way to the sources' shares: no class swallows the others, and none is forced in.
        p = p * (self.source_shares / self.target_shares.clamp_min(1e-6)).sqrt()
        confidence, labels = functional.normalize(p, p=1).max(1)
        return labels, confidence > SURE

    def _one_hot(self, labels: Tensor) -> Tensor:
        classes = torch.arange(self.network.classes, device=labels.device)
        return (labels[..., None] == classes).to(self.hits.dtype)


class SourceViews(CrmaViews):
    """The same without the target: a strong model that is not adapted."""

    sees_target = False
