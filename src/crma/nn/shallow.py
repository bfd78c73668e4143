"""Classifiers of vectors that need no training loop. They are plain tensors, like any network."""

from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from crma.config.registry import METHODS
from crma.errors import CrmaError

KINDS: dict[str, type[FittedModule]] = {}

WIDEST_LINEAR = 1024  # wider vectors reach a kernel model's linear part through a projection
CLIP_LOGIT_SCALE = 100  # the inverse temperature that CLIP was trained with


def unit_normalised(x: Tensor) -> Tensor:
    """Scale rows to length 1, since a long vector's length mostly reflects its domain or dose.

    An extra constant coordinate keeps the length of a short vector recoverable.
    """
    return functional.normalize(functional.pad(x, (0, 1), value=2**0.5))


class FittedModule(nn.Module):
    """A module of named tensors whose shapes depend on the data, and are taken from a saved run."""

    tensors: ClassVar[tuple[str, ...]]
    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        """A module with a `kind` can be saved as a member of an ensemble, under that name."""
        if kind is None:
            return
        if KINDS.get(kind, cls).__module__ != cls.__module__ or kind in METHODS:
            raise CrmaError(f"There is a model of the kind {kind} already. Rename yours.")
        cls.kind, KINDS[kind] = kind, cls

    def __init__(self, **tensors: Any) -> None:
        super().__init__()
        if unknown := sorted(tensors.keys() - {*self.tensors}):
            raise CrmaError(
                f"{type(self).__name__} has no tensor {unknown[0]}. Add it to `tensors`."
            )
        for name in self.tensors:
            tensor = torch.as_tensor(tensors.get(name, ())).detach()
            tensor = tensor.float() if tensor.is_floating_point() else tensor
            self.register_buffer(name, tensor.contiguous())  # as it will be when it is loaded
        self.register_load_state_dict_pre_hook(take_shapes)


def take_shapes(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Before weights are loaded, give the module's `tensors` the shapes that they were saved in."""
    for name in cast(FittedModule, module).tensors:
        setattr(module, name, torch.empty_like(state[prefix + name]))


class Linear(FittedModule, kind="linear"):
    tensors = ("weight", "bias")
    weight: Tensor
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return (unit_normalised(x) @ self.weight + self.bias).softmax(1)


class Projected(FittedModule, kind="projected"):
    """A linear classifier above an affine map, whose rows are then brought towards one length."""

    tensors = ("centre", "scale", "projection", "normalising", "weight", "bias")
    centre: Tensor
    scale: Tensor
    projection: Tensor  # [D, d]; or empty, to keep all the columns
    normalising: Tensor  # 1 for rows of about length 1, or 0 to leave their lengths
    weight: Tensor
    bias: Tensor

    def features(self, x: Tensor) -> Tensor:
        x = (x - self.centre) / self.scale
        x = x @ self.projection if self.projection.numel() else x
        squared_length = self.normalising * x.square().sum(1, keepdim=True)
        return functional.pad(x, (0, 1), value=2**0.5) / (squared_length + 2).sqrt()

    def forward(self, x: Tensor) -> Tensor:
        return (self.features(x) @ self.weight + self.bias).softmax(1)


class Kernel(FittedModule, kind="kernel"):
    """A linear plus a Gaussian kernel, by random Fourier features, so no sample is stored."""

    tensors = ("centre", "scale", "directions", "phases", "weight", "bias")
    centre: Tensor
    scale: Tensor
    directions: Tensor
    phases: Tensor
    weight: Tensor
    bias: Tensor

    def features(self, x: Tensor) -> Tensor:
        unit = unit_normalised((x - self.centre) / self.scale)
        angles, n_cosines = unit @ self.directions, len(self.phases)
        linear = unit if len(self.directions) <= WIDEST_LINEAR + 1 else angles / n_cosines**0.5
        return torch.cat([linear, (angles + self.phases).cos() * (2 / n_cosines) ** 0.5], dim=1)

    def classify(self, features: Tensor) -> Tensor:
        return (features @ self.weight + self.bias).softmax(1)

    def forward(self, x: Tensor) -> Tensor:
        return self.classify(self.features(x))


class Trees(FittedModule):
    """Decision trees stored as one list of nodes. A leaf points to itself."""

    tensors: ClassVar[tuple[str, ...]] = ("roots", "columns", "thresholds", "branches", "depth")
    roots: Tensor
    columns: Tensor
    thresholds: Tensor
    branches: Tensor  # [2 * nodes]: where each node leads at or below its threshold, and above
    depth: Tensor

    def __init__(self, **tensors: Any) -> None:
        super().__init__(**tensors)
        self.register_load_state_dict_post_hook(type(self)._read_sizes)
        if tensors:
            self._read_sizes()

    def _read_sizes(self, *_: Any) -> None:
        """Keep the sizes as ints, as an exported graph's shape cannot depend on a tensor."""
        self._depth = int(self.depth)

    def leaves(self, x: Tensor) -> Tensor:
        """Return the node that each row ends at in each tree, [N, trees]."""
        nodes = self.roots.expand(x.shape[0], -1)
        for _ in range(self._depth):
            values = x.gather(1, self.look_up(self.columns, nodes).long())
            above = values > self.look_up(self.thresholds, nodes)
            nodes = self.look_up(self.branches, 2 * nodes + above.int())
        return nodes

    def look_up(self, table: Tensor, nodes: Tensor) -> Tensor:
        """Return `table[nodes]`, far faster than indexing does."""
        return table.index_select(0, nodes.flatten()).view(-1, len(self.roots), *table.shape[1:])


class Forest(Trees, kind="forest"):
    """Each leaf votes for one class."""

    tensors = (*Trees.tensors, "votes", "margins", "classes")
    votes: Tensor
    margins: Tensor  # a leaf's share of its class, less the mean share of the others
    classes: Tensor

    def _read_sizes(self, *_: Any) -> None:
        super()._read_sizes()
        self._classes = int(self.classes)

    def forward(self, x: Tensor) -> Tensor:
        leaves, votes = self.leaves(x), x.new_zeros(x.shape[0], self._classes)
        classes, margins = (self.look_up(each, leaves) for each in (self.votes, self.margins))
        votes = votes.scatter_add(1, classes.long(), margins) / len(self.roots)
        return votes + (1 - votes.sum(1, keepdim=True)) / self._classes


class Boosted(Trees, kind="boosted"):
    """Each leaf adds to the logits of all the classes."""

    tensors = (*Trees.tensors, "steps", "bias")
    steps: Tensor  # [nodes, K]
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return (self.look_up(self.steps, self.leaves(x)).sum(1) + self.bias).softmax(1)


class Names(FittedModule, kind="names"):
    """Zero-shot classification, by the cosine similarity of an image to each class name.

    The first four tensors undo the scaling of the inputs, which the names' embeddings never had.
    """

    tensors = ("centre", "knee", "mean", "spread", "names")
    centre: Tensor
    knee: Tensor
    mean: Tensor
    spread: Tensor
    names: Tensor

    def forward(self, x: Tensor) -> Tensor:
        embedding = self.centre + self.knee * (self.mean + self.spread * x).sinh()
        return (CLIP_LOGIT_SCALE * functional.normalize(embedding) @ self.names.T).softmax(1)
