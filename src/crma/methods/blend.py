"""A weighted mean of classifiers: the form of every model that `auto` makes."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from crma.methods.base import Classifier


def sharpened(p: Tensor, power: Tensor | float) -> Tensor:
    """Probabilities raised to a power. None counts as 0, which no power could move."""
    return (power * (p + 0.003 / p.shape[-1]).log()).softmax(-1)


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

    def shares(self) -> list[float] | None:
        first, *others = self.members.values()
        return first.shares() if isinstance(first, Classifier) and not others else None

    def authority(self) -> list[float] | None:
        networks = (m for m in self.members.values() if isinstance(m, Classifier))
        return next((network.authority() for network in networks), None)
