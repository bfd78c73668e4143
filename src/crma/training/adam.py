"""AdamW on whichever weights an update names.

`torch.optim.AdamW` would walk all weights at each update, and making one imports PyTorch's
compiler, which takes longer than a small table's whole training. The kernel is the same.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw


class Adam:
    def __init__(self, groups: dict[nn.Parameter, int], weight_decay: float) -> None:
        """`groups` says which of `rates` each weight learns at."""
        self.groups, self.weight_decay = groups, weight_decay
        self.rates: list[float | Tensor] = [0.0] * (max(groups.values()) + 1)
        self.state: dict[nn.Parameter, dict[str, Tensor]] = {}

    @torch.no_grad()
    def step(self, weights: Sequence[nn.Parameter]) -> None:
        """Apply and drop the gradients. A weight that has none keeps still, momentum or not."""
        for group, rate in enumerate(self.rates):
            active = [w for w in weights if w.grad is not None and self.groups[w] == group]
            if not active:
                continue
            states = [self.state.get(weight) or self._start(weight) for weight in active]
            adamw(
                list(active),
                [weight.grad for weight in active if weight.grad is not None],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                [state["step"] for state in states],
                foreach=False,
                fused=active[0].device.type in ("cpu", "cuda"),
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=self.weight_decay,
                eps=1e-8,
                maximize=False,
            )
        for weight in weights:
            weight.grad = None

    def _start(self, weight: nn.Parameter) -> dict[str, Tensor]:
        self.state[weight] = {
            "step": torch.zeros((), device=weight.device if weight.is_cuda else "cpu"),
            "exp_avg": torch.zeros_like(weight),
            "exp_avg_sq": torch.zeros_like(weight),
        }
        return self.state[weight]
