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

SMOOTHING = 0.1  # of the source labels, so that the heads do not grow overconfident
MIN_CONFIDENCE = 0.75  # of a pseudo label that is trained on
MOMENTUM = 0.02  # a batch's weight in the running means, since one batch's statistics are noisy
TRACKING_START = 0.8  # of the warm-up, so that the running means have settled when it ends
SKILL_PRIOR = 0.02  # Where chance alone is nearly always right, this keeps a source's skill at 1.
MIN_BEST_LEAD = 0.2  # Until one source's accuracy beats chance by this, all look like noise.
NO_SKILL, SKILL_RAMP = 0.15, 0.25  # A weight is 0 at this share of the best skill, and 1 a ramp on.


class CrmaViews(Crma):
    augments_itself = True
    weight_decay, ramp = 0.1, 0.2
    hits: Tensor  # [M]: the running accuracy of each source's pair on that source
    luck: Tensor  # [M]: the accuracy that the same predictions would have by chance
    source_shares: Tensor  # [K]
    target_shares: Tensor  # [K]: mean probabilities

    def __init__(self, network: Network, options: ViewOptions) -> None:
        super().__init__(network, CrmaOptions())
        self.level = options.views if network.takes_images or network.takes_signals else "none"
        self.warmup = options.warmup or 0
        uniform = torch.full((network.classes,), 1 / network.classes)
        self.register_buffer("hits", torch.zeros(network.sources))
        self.register_buffer("luck", torch.zeros(network.sources))
        self.register_buffer("source_shares", uniform.clone())
        self.register_buffer("target_shares", uniform.clone())

    def forward(self, inputs: Tensor) -> Tensor:
        p, source_weights = self.head_log_probs(inputs).exp().mean(1), self.source_weights()
        return (p * (source_weights / source_weights.sum())[:, None, None]).sum(0)

    def source_weights(self) -> Tensor:
        """Return [M] weights: 1 for a source whose labels can be learnt, down to 0 for noise."""
        lead = self.hits - self.luck
        skill = (lead + SKILL_PRIOR) / (1 - self.luck + SKILL_PRIOR)
        weights = ((skill / skill.max().clamp_min(1e-6) - NO_SKILL) / SKILL_RAMP).clamp(0, 1)
        return torch.where(lead.max() > MIN_BEST_LEAD, weights, 1)

    def shares(self) -> list[float]:
        return losses.as_shares(self.source_weights())

    def phase(self, progress: float) -> Hashable:
        return progress >= TRACKING_START * self.warmup, progress >= self.warmup

    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        network, adapts = self.network, self.sees_target and progress >= self.warmup
        if self.sees_target and progress >= TRACKING_START * self.warmup:
            labels, is_confident = self.pseudo_labels(batch.target)
        inputs = torch.cat([batch.sources, batch.target]) if adapts else batch.sources
        features, split = network.features(strong(inputs, self.level)), len(batch.sources)
        loss = self.smoothed_source_loss(features[:split], batch.labels)
        if adapts:
            log_p = network.heads(features[split:]).mean((0, 1))
            loss = (
                loss + (is_confident * functional.nll_loss(log_p, labels, reduction="none")).mean()
            )
        yield Update("views", loss, (network,))

    def smoothed_source_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """Train every pair on its source. A source's weight scales the extractor's gradient."""
        heads = self.network.heads
        source_weights = self.source_weights().repeat_interleave(labels.shape[1])[:, None]
        log_p = heads.own(features.detach().lerp(features, source_weights.to(features.dtype)))
        with torch.no_grad():
            predicted, true = self._one_hot(log_p.mean(1).argmax(-1)), self._one_hot(labels)
            self.hits.lerp_((predicted * true).sum(2).mean(1), MOMENTUM)
            self.luck.lerp_((predicted.mean(1) * true.mean(1)).sum(1), MOMENTUM)
            self.source_shares.lerp_(true.mean((0, 1)), MOMENTUM)
        known = ~heads.absent
        uniform_loss = -((log_p * known).sum(-1) / known.sum(-1)).mean()
        label_loss = losses.source_loss(log_p, labels) / (2 * heads.sources)
        return (1 - SMOOTHING) * label_loss + SMOOTHING * uniform_loss

    @torch.no_grad()
    def pseudo_labels(self, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return Eq. 8's labels for the plain images, and which of them are confident."""
        log_p = self.head_log_probs(target)
        weights = self.weigh(log_p) * self.source_weights()[:, None]
        p = losses.log_pseudo_labels(log_p, weights).exp()
        self.target_shares.lerp_(p.mean(0), MOMENTUM)
        # Moving only half-way to the sources' shares resists collapse, yet allows label shift.
        p = p * (self.source_shares / self.target_shares.clamp_min(1e-6)).sqrt()
        confidence, labels = functional.normalize(p, p=1).max(1)
        return labels, confidence > MIN_CONFIDENCE

    def _one_hot(self, labels: Tensor) -> Tensor:
        classes = torch.arange(self.network.classes, device=labels.device)
        return (labels[..., None] == classes).to(self.hits.dtype)


class SourceViews(CrmaViews):
    """The same without the target: a strong model that is not adapted."""

    sees_target = False
