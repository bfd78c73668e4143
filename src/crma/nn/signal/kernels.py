"""Random dilated kernels, and how often each one's response passes a threshold.

This is the idea of ROCKET and MiniRocket (Dempster, Schmidt and Webb, 2020 and 2021).
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from crma.nn.signal.spectra import masked_mean

TAPS, WIDEST_SPAN, MOST_CHANNELS = 9, 1024, 8  # of one kernel
PLACES = 256  # A kernel is tried at about so many places of a usual signal, at most.
THRESHOLD_SPREAD = 0.8  # times a kernel's mean absolute response


class RandomKernels(nn.Module):
    weights: Tensor  # [dilations, kernels, C, taps]
    thresholds: Tensor  # [dilations, kernels]

    def __init__(self, n_channels: int, length: int, n_dilations: int, per_dilation: int) -> None:
        super().__init__()
        rng = np.random.RandomState(0)  # NumPy promises that this stream will never change.
        widest = max((min(length, WIDEST_SPAN) - 1) / (TAPS - 1), 1)
        self.dilations = (np.geomspace(1, widest, n_dilations) + 1e-6).astype(int).tolist()
        self.least_stride, shape = max(length // PLACES, 1), (n_dilations, per_dilation)
        weights = rng.randn(*shape, n_channels, TAPS)
        n_used = (min(n_channels, MOST_CHANNELS) + 1) ** rng.rand(*shape, 1) // 1
        is_used = rng.rand(*shape, n_channels).argsort(2) < n_used
        weights = (weights - weights.mean(3, keepdims=True)) * is_used[..., None]
        self.register_buffer("weights", torch.tensor(weights).float(), persistent=False)
        self.register_buffer("thresholds", torch.zeros(shape), persistent=False)
        self._draws = THRESHOLD_SPREAD * torch.tensor(rng.randn(*shape)).float()

    def thresholds_for(self, x: Tensor, mask: Tensor) -> Tensor:
        """Return thresholds that are scattered over each kernel's usual responses."""
        sizes = [masked_mean(z.abs(), kept).mean((0, 2)) for z, kept in self._responses(x, mask)]
        return self._draws * torch.stack(sizes)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        shares = [
            (z - self.thresholds[index, :, None]).sign_()
            @ kept.transpose(1, 2)
            / kept.sum(2, keepdim=True).clamp_min(1)
            for index, (z, kept) in enumerate(self._responses(x, mask))
        ]
        return torch.cat(shares, 1)[..., 0]

    def _responses(self, x: Tensor, mask: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for index, dilation in enumerate(self.dilations):
            stride = max(min(dilation // 2, 8), self.least_stride)
            z = functional.conv1d(
                x, self.weights[index], None, stride, TAPS // 2 * dilation, dilation
            )
            yield z, mask[..., ::stride]
