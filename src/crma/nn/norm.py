"""Batch norm across domains: which statistics a layer uses in training, and afterwards."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode


class PerDomainBatchNorm(TorchFunctionMode):
    """Inside this context, a batch is `domains` equal parts, each normalised by its own statistics.

    One pass then gives what a pass for each domain would, with larger convolutions. It acts on
    the function that every batch-norm layer calls, so it serves any network, unchanged.
    """

    def __init__(self, domains: int) -> None:
        super().__init__()
        self.domains = domains

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is not functional.batch_norm or self.domains == 1 or not kwargs.get("training"):
            return func(*args, **kwargs)
        batch, *rest = args
        return torch.cat([func(part, *rest, **kwargs) for part in batch.chunk(self.domains)])


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [module for module in model.modules() if isinstance(module, _BatchNorm)]


def last_batch_norms(extractor: nn.Module, share: float) -> list[_BatchNorm]:
    """Return that share of the batch-norm layers, from the extractor's end.

    Early layers' statistics describe a domain's style, and taking them from each domain removes
    it. Late layers' describe what the samples show, so taking those from each domain pushes all
    domains to the same class shares.
    """
    norms = batch_norms(extractor)
    return norms[len(norms) - round(share * len(norms)) :]


@torch.no_grad()
def estimate_statistics(model: nn.Module, batches: Iterable[Tensor]) -> None:
    """Replace the running statistics of the layers that are in training mode with the batches'."""
    momenta = {norm: norm.momentum for norm in batch_norms(model) if norm.training}
    if not momenta:
        return
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None  # a plain mean over the batches
    for batch in batches:
        model(batch)
    for norm, momentum in momenta.items():
        norm.momentum = momentum
