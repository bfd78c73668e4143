"""Networks that tell domains apart, for adversarial methods."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from crma.nn.heads import StackedLinear


class Critics(nn.Module):
    """`count` independent scorers of features. None has batch norm, which would hide the domain."""

    def __init__(self, count: int, width: int, hidden: Sequence[int] = (256, 256)) -> None:
        super().__init__()
        self.count, self.layers = count, nn.Sequential()
        widths = [width, *hidden]
        for inputs, outputs in pairwise(widths):
            self.layers.extend([StackedLinear(count, inputs, outputs), nn.ReLU()])
        self.layers.append(StackedLinear(count, widths[-1], 1))

    def forward(self, features: Tensor) -> Tensor:
        """Scores [count, B], of the same features [B, D] or of each one's own [count, B, D]."""
        scores = self.layers(features.expand(self.count, -1, -1))[..., 0]
        return scores.to(torch.promote_types(scores.dtype, torch.float32))


def domain_loss(source_logits: Tensor, target_logits: Tensor) -> Tensor:
    """Each critic's cross-entropy, [count], for calling sources 1 and the target 0."""
    return functional.softplus(-source_logits).mean(1) + functional.softplus(target_logits).mean(1)


def reverse_gradient(x: Tensor, factor: float) -> Tensor:
    """`x`, with its gradient multiplied by minus `factor`."""
    return x.detach() + factor * (x.detach() - x)
