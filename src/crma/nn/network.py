"""The network that every method trains: a shared extractor F and the classifier pairs C."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from crma.nn.extractors import Extractor
from crma.nn.heads import HeadPairs
from crma.nn.norm import PerDomainBatchNorm


class Network(nn.Module):
    """From images [B, 3, S, S] in 0 to 255, or other inputs, to probabilities [B, K]."""

    mean: Tensor
    std: Tensor

    def __init__(self, extractor: Extractor, known: Tensor) -> None:
        super().__init__()
        self.extractor = extractor.module
        self.pretrained = extractor.pretrained
        self.heads = HeadPairs(extractor.head_widths, known, extractor.head_batch_norm)
        self.takes_images = bool(extractor.mean)
        if self.takes_images:
            self.register_buffer("mean", 255.0 * torch.tensor(extractor.mean).view(-1, 1, 1))
            self.register_buffer("std", 255.0 * torch.tensor(extractor.std).view(-1, 1, 1))
            self.extractor.to(memory_format=torch.channels_last)
        self._batch_norm = any(isinstance(m, _BatchNorm) for m in self.extractor.modules())

    def features(self, inputs: Tensor, domains: int = 1) -> Tensor:
        """F(x). The batch is `domains` equal parts, which batch norm keeps apart."""
        if self.takes_images:
            inputs = ((inputs - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        with PerDomainBatchNorm(domains) if self._batch_norm else nullcontext():
            return self.extractor(inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        """The mean of all heads' probabilities."""
        return self.heads(self.features(inputs)).exp().mean((0, 1))
