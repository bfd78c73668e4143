"""Networks that tell domains apart, for adversarial methods."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from crma.nn.heads import StackedLinear, at_least_float32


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
        """Return scores [count, B] for shared features [B, D], or for separate [count, B, D]."""
        return at_least_float32(self.layers(features.expand(self.count, -1, -1))[..., 0])


def domain_loss(source_logits: Tensor, target_logits: Tensor) -> Tensor:
    """Return each critic's cross-entropy, [count], for calling sources 1 and the target 0."""
    return functional.softplus(-source_logits).mean(1) + functional.softplus(target_logits).mean(1)


def reverse_gradient(x: Tensor, factor: float) -> Tensor:
    """Return `x`, with its gradient multiplied by minus `factor`."""
    return x.detach() + factor * (x.detach() - x)
