"""Batch norm that treats each domain of a concatenated batch on its own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional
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
        if func is not functional.batch_norm or self.domains == 1:
            return func(*args, **kwargs)
        batch, *rest = args
        return torch.cat([func(part, *rest, **kwargs) for part in batch.chunk(self.domains)])
