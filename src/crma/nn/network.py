"""The network that every method trains: a shared extractor F and the classifiers C."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from crma.nn.extractors import Extractor
from crma.nn.heads import Heads
from crma.nn.norm import PerDomainBatchNorm, batch_norms


class Network(nn.Module):
    """From images [B, 3, S, S] in 0 to 255, or other inputs, to probabilities [B, K]."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, extractor: Extractor, known: Tensor, *, n_heads: int = 2, pooled: bool = False
    ) -> None:
        """There are `n_heads` for each source, or if `pooled`, for all sources together."""
        super().__init__()
        (self.sources, self.classes), self.width = known.shape, extractor.head_widths[0]
        known = known.any(0, keepdim=True) if pooled else known
        self.extractor = extractor.module
        self.pretrained = extractor.pretrained
        self.heads = Heads(
            extractor.head_widths, known, batch_norm=extractor.head_batch_norm, n_heads=n_heads
        )
        self.takes_images, self.takes_signals = bool(extractor.mean), extractor.takes_signals
        if self.takes_images:
            self.register_buffer("mean", 255.0 * torch.tensor(extractor.mean).view(-1, 1, 1))
            self.register_buffer("std", 255.0 * torch.tensor(extractor.std).view(-1, 1, 1))
            self.extractor.to(memory_format=torch.channels_last)
        self._batch_norm = bool(batch_norms(self.extractor))

    def features(self, inputs: Tensor, domains: int = 1, by: nn.Module | None = None) -> Tensor:
        """Return F(x), optionally `by` a copy of F. The batch has `domains` equal parts."""
        if self.takes_images:
            inputs = ((inputs - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        with PerDomainBatchNorm(domains) if self._batch_norm else nullcontext():
            return (self.extractor if by is None else by)(inputs)

    def by_domain(self, sources: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features of each source [M, B, D] and of the target [B, D], from one pass."""
        domains = self.sources + 1
        features = self.features(torch.cat([sources, target]), domains).unflatten(0, (domains, -1))
        return features[:-1], features[-1]

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the mean of all heads' probabilities."""
        return self.heads(self.features(inputs)).exp().mean((0, 1))
