"""Copying the product's network into the ordinary modules that the transcription trains."""

import copy

import torch
from torch import nn

from crma.nn.heads import StackedBatchNorm, StackedLinear


def plain_extractor(network):
    return copy.deepcopy(network.extractor).to(memory_format=torch.contiguous_format)


def plain_heads(network):
    """A pair of `nn.Sequential`s for each source."""
    count = 2 * network.heads.sources
    heads = [nn.Sequential() for _ in range(count)]
    for layer in network.heads.layers:
        for at, head in enumerate(heads):
            if isinstance(layer, StackedLinear):
                plain = nn.Linear(*layer.weight.shape[1:])
                weight, bias = layer.weight[at].T, layer.bias[at, 0]
            elif isinstance(layer, StackedBatchNorm):
                plain = nn.BatchNorm1d(layer.num_features // count)
                weight, bias = layer.weight.chunk(count)[at], layer.bias.chunk(count)[at]
            else:
                head.append(copy.deepcopy(layer))
                continue
            plain.weight = nn.Parameter(weight.detach().contiguous().clone())
            plain.bias = nn.Parameter(bias.detach().clone())
            head.append(plain.to(weight.device, weight.dtype))
    return list(zip(heads[::2], heads[1::2], strict=True))
