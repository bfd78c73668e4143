"""The network that every method trains: a shared extractor F and the classifier pairs C."""

import torch
from torch import Tensor, nn

from crma.nn.extractors import Extractor
from crma.nn.heads import HeadPairs
from crma.nn.norm import PerDomainBatchNorm


class Network(nn.Module):
    """From images [B, 3, S, S] with values in 0 to 255, to class probabilities [B, K]."""

    mean: Tensor
    std: Tensor

    def __init__(self, extractor: Extractor, known: Tensor) -> None:
        super().__init__()
        self.extractor = extractor.module
        self.pretrained = extractor.pretrained
        self.heads = HeadPairs(extractor.head_widths, known, extractor.head_batch_norm)
        self.register_buffer("mean", 255 * torch.tensor(extractor.mean).view(-1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(extractor.std).view(-1, 1, 1))
        self.extractor.to(memory_format=torch.channels_last)

    def features(self, images: Tensor, domains: int = 1) -> Tensor:
        """F(x). The batch is `domains` equal parts, which batch norm keeps apart."""
        images = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        with PerDomainBatchNorm(domains):
            return self.extractor(images)

    def forward(self, images: Tensor) -> Tensor:
        """The mean of all heads' probabilities."""
        return self.heads(self.features(images)).exp().mean((0, 1))
