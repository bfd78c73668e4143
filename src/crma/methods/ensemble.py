"""A weighted mean of models, which is the form of every model that `auto` makes."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from crma.methods.base import Classifier, Method
from crma.nn.correction import Correction
from crma.nn.regressors import Ridge
from crma.nn.shallow import take_shapes
from crma.nn.temperature import temperature_scaled

SMOOTHING = 0.003  # of each member's probabilities, since a forest gives exact zeros


class Ensemble(Classifier):
    weights: Tensor  # of the members

    def __init__(self, members: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleDict(members)
        self.register_buffer("weights", torch.ones(len(members)))

    def network(self) -> Method | None:
        return next((m for m in self.members.values() if isinstance(m, Method)), None)

    def lone_network(self) -> Method | None:
        return self.network() if len(self.members) == 1 else None

    def shares(self) -> list[float] | None:
        return network.shares() if (network := self.lone_network()) else None

    def authority(self) -> list[float] | None:
        return network.authority() if (network := self.network()) else None


class WeightedEnsemble(Ensemble):
    inverse_temperatures: Tensor  # that make the members' probabilities comparable
    class_prior_ratio: Tensor  # [K]: the correction for label shift

    def __init__(self, members: Mapping[str, nn.Module], n_classes: int) -> None:
        super().__init__(members)
        self.register_buffer("inverse_temperatures", torch.ones(len(members)))
        self.register_buffer("class_prior_ratio", torch.ones(n_classes))

    def forward(self, inputs: Tensor) -> Tensor:
        by_member = torch.stack([member(inputs) for member in self.members.values()])
        temperatures = self.inverse_temperatures[:, None, None]
        scaled = temperature_scaled(by_member, temperatures, SMOOTHING)
        mean = (self.weights[:, None, None] * scaled).sum(0)
        return nn.functional.normalize(mean * self.class_prior_ratio, p=1)


class CorrectedEnsemble(WeightedEnsemble):
    """An ensemble of the sources' classes, followed by what the target's labels have taught."""

    tensors = ("class_prior_ratio",)  # Only the saved run says how many classes the sources had.

    def __init__(self, members: Mapping[str, nn.Module]) -> None:
        super().__init__(members, 0)
        self.correction = Correction()
        self.register_load_state_dict_pre_hook(take_shapes)

    @classmethod
    def of(cls, ensemble: WeightedEnsemble, correction: Correction) -> CorrectedEnsemble:
        corrected = cls(dict(ensemble.members))
        for name, tensor in ensemble.named_buffers(recurse=False):
            setattr(corrected, name, tensor)
        corrected.correction, corrected.resumed_seconds = correction, ensemble.resumed_seconds
        return corrected

    def forward(self, inputs: Tensor) -> Tensor:
        return self.correction(inputs, super().forward(inputs))


class RegressionEnsemble(Ensemble):
    """It gives the mean of its members' outputs and their standard deviation around it, [N, 2]."""

    offset: Tensor  # The folds may predict one. Any target labels teach it, and the next two.
    slope: Tensor

    def __init__(self, members: Mapping[str, nn.Module]) -> None:
        super().__init__(members)
        self.register_buffer("offset", torch.zeros(()))
        self.register_buffer("slope", torch.ones(()))
        self.correction = Ridge()

    def combined(self, by_member: Tensor) -> Tensor:
        mean = (self.weights[:, None] * by_member).sum(0)
        variance = (self.weights[:, None] * (by_member - mean).square()).sum(0)
        return torch.stack([self.offset + self.slope * mean, (variance + 1e-12).sqrt()], dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.combined(torch.stack([m(inputs)[:, 0] for m in self.members.values()]))
        if not self.correction.weight.numel():
            return outputs
        return outputs + nn.functional.pad(self.correction(inputs), (0, 1))


def network_of(classifier: nn.Module) -> Method | None:
    """Return the classifier itself, or an ensemble's network, if it has one."""
    if isinstance(classifier, Ensemble):
        return classifier.network()
    return classifier if isinstance(classifier, Method) else None
