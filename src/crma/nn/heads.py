"""The classifiers of all sources, as one module."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

# A logit or log-probability for "impossible" that keeps 0 * log(0) and its gradient finite.
IMPOSSIBLE = -1e4


def at_least_float32(x: Tensor) -> Tensor:
    """Promote a bf16 tensor, in which small differences are rounding noise. Keep float64."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


class StackedLinear(nn.Module):
    """Independent linear layers, run as one batched product: [H, B, in] to [H, B, out]."""

    def __init__(self, count: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5  # as nn.Linear starts
        self.weight = nn.Parameter(torch.empty(count, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(count, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class StackedBatchNorm(nn.BatchNorm1d):
    """Independent batch norms over [H, B, width]; it is built with H * width features."""

    def forward(self, x: Tensor) -> Tensor:
        side_by_side = super().forward(x.transpose(0, 1).flatten(1))
        return side_by_side.unflatten(1, (len(x), -1)).transpose(0, 1)


class Heads(nn.Module):
    """`n_heads` classifiers for each source. `known` [M, K] says which classes each source has.

    If K is 1 they are regressors, and give numbers in place of log-probabilities.
    """

    absent: Tensor

    def __init__(
        self, widths: Sequence[int], known: Tensor, *, batch_norm: bool = False, n_heads: int = 2
    ) -> None:
        super().__init__()
        (self.sources, classes), self.n_heads = known.shape, n_heads
        self.complete = bool(known.all())
        self.register_buffer("absent", ~known[:, None, None, :], persistent=False)
        count = n_heads * self.sources
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.layers.append(StackedLinear(count, inputs, outputs))
            if batch_norm:
                self.layers.append(StackedBatchNorm(count * outputs))
            self.layers.append(nn.ReLU())
        self.layers.append(StackedLinear(count, widths[-1], classes))

    def own(self, features: Tensor) -> Tensor:
        """Return each head's log-probabilities [M, heads, B, K] on its own source, [M * B, D]."""
        return self._classify(features.unflatten(0, (self.sources, -1)))

    def forward(self, features: Tensor) -> Tensor:
        """Return every head's log-probabilities [M, heads, B, K] for the same samples.

        Their features are [B, D], or [M, B, D] if each source has an extractor of its own.
        """
        log_p = self._classify(features.expand(self.sources, -1, -1))
        return log_p if self.complete else self._defer(log_p)

    def hidden(self, features: Tensor) -> Tensor:
        """Return the input of the first head's last layer, for features [B, D]."""
        return self.layers[:-1](features.expand(self.sources * self.n_heads, -1, -1))[0]

    def _classify(self, features: Tensor) -> Tensor:
        """Apply each source's heads to that source's slice of `features` [M, B, D]."""
        by_head = features[:, None].expand(-1, self.n_heads, -1, -1).flatten(0, 1)
        logits = at_least_float32(self.layers(by_head).unflatten(0, (self.sources, self.n_heads)))
        if not self.complete:
            logits = logits.masked_fill(self.absent, IMPOSSIBLE)
        return logits if logits.shape[-1] == 1 else logits.log_softmax(-1)

    def _defer(self, log_p: Tensor) -> Tensor:
        """Keep heads from voting against classes that their source lacks.

        For such a class a head takes the mean opinion of the heads that know it, and it shares
        what is left among its own classes. First heads follow first heads and second follow
        second, so a pair gains no agreement, and so no authority, by knowing less.
        """
        p = log_p.exp()
        borrowed = self.absent * p.sum(0) / (~self.absent).sum(0)
        remainder = (1 - borrowed.sum(-1, keepdim=True)).clamp_min(0)
        return (borrowed + remainder * p + 1e-12).log().log_softmax(-1)
