"""LtC-MSDA: Learning to Combine, on a graph of prototypes (Wang et al., 2020)."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from crma import losses
from crma.config.method_options import LtcOptions
from crma.data.batches import Batch
from crma.methods.base import Method, Update
from crma.nn.extractors import Extractor
from crma.nn.network import Network

KEPT = 0.7  # of a prototype, at each step
SURE = 0.5  # the entropy below which a target sample joins its class's prototype
BANDWIDTH = 0.1  # 2 sigma squared times the width, for features of length 1
DROPOUT = 0.5  # between the graph's two layers
WIDEST = 2048  # hidden units at most, to bound the size of the graph's layers


def affinity(a: Tensor, b: Tensor) -> Tensor:
    return (-losses.squared_distances(a, b) / BANDWIDTH).exp()


def global_loss(edges: Tensor) -> Tensor:
    """Return the mean squared gap between blocks (i, i), (j, j), (i, j) of `edges` [D, K, D, K]."""
    comparisons = 3 * math.comb(len(edges), 2)
    blocks = edges.transpose(1, 2)
    within = blocks.diagonal().permute(2, 0, 1)
    first, second = within[:, None], within[None]
    gaps = (first - second).square() + (first - blocks).square() + (second - blocks).square()
    return gaps.mean((2, 3)).triu(1).sum() / comparisons


class LtcMsda(Method):
    """The graph's two layers are those of the network's one head."""

    prototypes: Tensor  # [M + 1, K, D]: of each class in each source, then in the target
    seen: Tensor  # [M + 1, K]: whether a prototype has had a sample yet

    @classmethod
    def build(cls, extractor: Extractor, known: Tensor, options: LtcOptions) -> Self:
        width = extractor.head_widths[0]
        plain = replace(extractor, head_widths=(width, min(width, WIDEST)), head_batch_norm=False)
        return super().build(plain, known, options)

    @classmethod
    def pools_heads(cls) -> bool:
        return True

    def __init__(self, network: Network, options: LtcOptions) -> None:
        super().__init__(network, options)
        shape = (network.sources + 1, network.classes)
        self.register_buffer("prototypes", torch.zeros(*shape, network.width))
        self.register_buffer("seen", torch.zeros(shape, dtype=torch.bool))

    def graph(self, prototypes: Tensor, queries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log-probabilities of the prototypes and `queries`, and the prototypes' edges.

        A query aggregates the prototypes and itself, and no other node aggregates a query.
        """
        nodes, seen = prototypes.flatten(0, 1), self.seen.flatten()
        edges = affinity(nodes, nodes) * seen * seen[:, None]
        links = affinity(queries, nodes) * seen
        first, _, last = self.network.heads.layers

        def propagate(x: Tensor) -> Tensor:
            of_nodes, of_queries = x[: len(nodes)], x[len(nodes) :]
            aggregated = edges @ of_nodes / edges.sum(1, keepdim=True).clamp_min(1)
            return torch.cat(
                [aggregated, (of_queries + links @ of_nodes) / (1 + links.sum(1, keepdim=True))]
            )

        x = torch.cat([nodes, queries]) * self.network.width**0.5
        hidden = functional.dropout(first(propagate(x)[None])[0].relu(), DROPOUT, self.training)
        log_p = propagate(last(hidden[None])[0].to(nodes.dtype)).log_softmax(1)
        return log_p[: len(nodes)], log_p[len(nodes) :], edges

    def forward(self, inputs: Tensor) -> Tensor:
        return self.graph(self.prototypes, self._unit(self.network.features(inputs)))[1].exp()

    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        network, classes = self.network, self.network.classes
        sources, target = map(self._unit, network.by_domain(batch.sources, batch.target))
        with torch.no_grad():
            target_log_p = self.graph(self.prototypes, target)[1]
        features = torch.cat([sources, target[None]])
        labels = torch.cat([batch.labels, target_log_p.argmax(1)[None]])
        one_hot = labels[..., None] == torch.arange(classes, device=labels.device)
        members = one_hot.to(target.dtype)
        members[-1] *= (losses.entropy(target_log_p) < SURE)[:, None]

        counts = members.sum(1)
        means, present = members.mT @ features / counts.clamp_min(1)[..., None], counts > 0
        momentum = present * torch.where(self.seen, 1 - KEPT, 1.0)
        prototypes = (
            self.prototypes.clone() * (1 - momentum[..., None]) + means * momentum[..., None]
        )
        self.prototypes.copy_(prototypes.detach())
        self.seen |= present

        seen = self.seen.clone()
        of_prototypes, log_p, edges = self.graph(prototypes, features.flatten(0, 1))
        own_class = of_prototypes.unflatten(0, (-1, classes)).diagonal(dim1=1, dim2=2)
        of_sources, of_target = log_p.split([len(batch.sources), len(target)])
        local = ((means - prototypes).square().sum(2) * present).sum() / present.sum()
        loss = (
            -(own_class * seen).sum() / seen.sum()
            + functional.nll_loss(of_sources, batch.labels.flatten())
            + losses.entropy(of_target).mean() / classes
            + self.options.global_weight * global_loss(edges.view(*seen.shape, *seen.shape))
            + self.options.local_weight * local
        )
        yield Update("joint", loss, (network,))

    def _unit(self, features: Tensor) -> Tensor:
        return functional.normalize(features.to(self.prototypes.dtype), dim=-1)
