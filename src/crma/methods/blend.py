"""A weighted mean of classifiers: the form of every model that `auto` makes."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from crma.methods.base import Classifier, Method


def sharpened(p: Tensor, power: Tensor | float) -> Tensor:
    """Probabilities raised to a power. None counts as 0, which no power could move."""
    return (power * (p + 0.003 / p.shape[-1]).log()).softmax(-1)


def class_scores(p: Tensor) -> Tensor:
    """Log-probabilities about their mean, with the unlikely classes all alike."""
    scores = (p + 0.01 / p.shape[-1]).log()
    return scores - scores.mean(-1, keepdim=True)


class Blend(Classifier):
    weights: Tensor  # of the members
    powers: Tensor  # that make the members' probabilities comparable
    class_factors: Tensor  # [K]: for the target's class shares

    def __init__(self, members: Mapping[str, nn.Module], classes: int) -> None:
        super().__init__()
        self.members = nn.ModuleDict(members)
        self.register_buffer("weights", torch.ones(len(members)))
        self.register_buffer("powers", torch.ones(len(members)))
        self.register_buffer("class_factors", torch.ones(classes))

    def forward(self, inputs: Tensor) -> Tensor:
        each = torch.stack([member(inputs) for member in self.members.values()])
        p = (self.weights[:, None, None] * sharpened(each, self.powers[:, None, None])).sum(0)
        return nn.functional.normalize(p * self.class_factors, p=1)

    def representation(self, inputs: Tensor) -> Tensor:
        """A lone network's features. Otherwise, all that the members share is their scores."""
        if network := self.lone_network():
            return network.representation(inputs)
        scores = class_scores(torch.stack([member(inputs) for member in self.members.values()]))
        return (self.weights.sqrt()[:, None, None] * scores).transpose(0, 1).flatten(1)

    def network(self) -> Method | None:
        return next((m for m in self.members.values() if isinstance(m, Method)), None)

    def lone_network(self) -> Method | None:
        return self.network() if len(self.members) == 1 else None

    def shares(self) -> list[float] | None:
        return network.shares() if (network := self.lone_network()) else None

    def authority(self) -> list[float] | None:
        return network.authority() if (network := self.network()) else None


def network_of(classifier: nn.Module) -> Method | None:
    """The classifier itself, or a blend's one network, if it has any."""
    if isinstance(classifier, Blend):
        return classifier.network()
    return classifier if isinstance(classifier, Method) else None
