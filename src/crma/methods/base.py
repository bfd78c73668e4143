"""What a method is: its mathematics, as a sequence of updates, and nothing else."""

import copy
from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor, nn

from crma import losses
from crma.config.options import Options
from crma.config.registry import METHODS
from crma.data.batches import Batch
from crma.nn.extractors import Extractor
from crma.nn.network import Network
from crma.nn.norm import last_batch_norms
from crma.tasks.collapse import Collapse


class Update(NamedTuple):
    """One optimiser step: lower `loss` by changing `modules`, and no others."""

    name: str
    loss: Tensor
    modules: tuple[nn.Module, ...]


class Stage(NamedTuple):
    """A stretch of training. Each starts the optimiser and its schedule afresh."""

    share: float  # of the steps
    updates: Callable[[Batch, float], Iterator[Update]]
    rate: float = 1  # on the network's learning rate. Critics keep theirs, to stay ahead of it.
    begin: Callable[[], None] | None = None  # runs before the first step


class Classifier(nn.Module):
    """From a batch of inputs to class probabilities, [B, K]."""

    curves: dict[str, Any] | None = None  # of its training, if it was trained in this process
    collapse: Collapse | None = None  # if that training ended in a collapse
    resumed_seconds: float = 0  # spent on that training before it was resumed

    def representation(self, inputs: Tensor) -> Tensor:
        """Return the samples as the classifier sees them just before it decides, [B, D]."""
        raise NotImplementedError

    def authority(self) -> list[float] | None:
        """Return each source's mean share in the pseudo labels, for methods that weigh sources."""
        return None

    def shares(self) -> list[float] | None:
        """Return each source's share in the prediction, or None if they share classifiers."""
        return None


class Method(Classifier):
    """`class Mine(Method, name="mine")` defines a method, and makes it usable by that name.

    Running state belongs in buffers, which checkpoints then hold unaided.
    """

    sees_target: ClassVar[bool] = True
    single_source: ClassVar[bool] = False  # if so, all sources are pooled into one
    heads_each: ClassVar[int] = 1  # classifiers for each source
    augments_itself: ClassVar[bool] = False  # if so, it gets plain images, and more target ones
    weight_decay: ClassVar[float] = 0
    ramp: ClassVar[float] = 0  # the share of the steps over which the learning rate first rises

    def __init_subclass__(cls, name: str | None = None, options: type[Options] = Options) -> None:
        super().__init_subclass__()
        if "updates" in vars(cls) and "phase" not in vars(cls):  # A parent's does not apply.
            cls.phase = Method.phase  # type: ignore[method-assign]
        if name:
            METHODS.add(name, cls, options)

    def __init__(self, network: Network, options: Any) -> None:
        super().__init__()
        self.network = network
        self.options = options
        self.copies = nn.ModuleList()
        self._frozen_norms: list[nn.Module] = []

    @classmethod
    def build(cls, extractor: Extractor, known: Tensor, options: Any) -> Self:
        """`known` [M, K] says which classes each source has."""
        network = Network(extractor, known, n_heads=cls.heads_each, pooled=cls.pools_heads())
        return cls(network, options)

    @classmethod
    def pools_heads(cls) -> bool:
        """Return whether the sources share their classifiers."""
        return cls.single_source

    def copy_extractor(self) -> None:
        """Add a copy of the extractor to `copies`, where it learns at the extractor's rate."""
        self.copies.append(copy.deepcopy(self.network.extractor))

    def freeze_batch_norm(self, share: float) -> None:
        """Make the last `share` of each extractor's batch-norm layers keep their statistics."""
        extractors = (self.network.extractor, *self.copies)
        self._frozen_norms = [
            norm for module in extractors for norm in last_batch_norms(module, share)
        ]
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._frozen_norms:
            norm.eval()
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        """Return class probabilities, [B, K]."""
        return self.network(inputs)

    def representation(self, inputs: Tensor) -> Tensor:
        return self.network.features(inputs)

    def head_log_probs(self, inputs: Tensor) -> Tensor:
        """Return every head's log-probabilities, [M, heads, B, K]."""
        return self.network.heads(self.network.features(inputs))

    def source_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """Return each head's loss on its own source's `features`, [M * B, D] or [M, B, D]."""
        return losses.source_loss(self.network.heads.own(features.flatten(0, -2)), labels)

    def phase(self, progress: float) -> Hashable:
        """Return a value that changes whenever `updates` would compute something else.

        Steps of one phase can be replayed as a CUDA graph. None says that each may differ.
        """
        return None

    def stages(self) -> list[Stage]:
        return [Stage(1, self.updates)]

    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        """Yield a step's updates in order. Each is applied before the generator goes on.

        `progress` is the share of the stage's steps that is done. Never yield inside `no_grad`:
        the loop would inherit it.
        """
        raise NotImplementedError

    def shares(self) -> list[float] | None:
        sources = self.network.sources
        return None if self.pools_heads() else [1 / sources] * sources
