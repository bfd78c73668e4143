"""Random dilated kernels, and how often each one's response passes a threshold.

This is the idea of ROCKET and MiniRocket (Dempster, Schmidt and Webb, 2020 and 2021).
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from crma.nn.signal.spectra import Windows, masked_mean

TAPS, WIDEST_SPAN, MOST_CHANNELS = 9, 1024, 8  # of one kernel
PLACES = 256  # A kernel is tried at about so many places of a usual signal, at most.
SEEING_THE_MEAN = 0.25  # The other kernels see only how a signal changes.
THRESHOLD_SPREAD = 0.8  # times a kernel's mean absolute response


class RandomKernels(nn.Module):
    weights: Tensor  # [dilations, kernels, C, taps]
    levels: Tensor  # [dilations, kernels, C]: the weights of the channels' means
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
        levels = rng.randn(*shape, n_channels) * is_used * (rng.rand(*shape, 1) < SEEING_THE_MEAN)
        self.register_buffer("levels", torch.tensor(levels).float(), persistent=False)
        self.register_buffer("thresholds", torch.zeros(shape), persistent=False)
        self._draws = THRESHOLD_SPREAD * torch.tensor(rng.randn(*shape)).float()

    def thresholds_for(self, windows: Windows) -> Tensor:
        """Return thresholds that are scattered over each kernel's usual responses."""
        sizes = [
            masked_mean((z + level).abs(), mask) for z, level, mask in self._responses(windows)
        ]
        return self._draws * torch.stack(sizes).mean((1, 3))

    def forward(self, windows: Windows) -> Tensor:
        shares = []
        for index, (z, level, mask) in enumerate(self._responses(windows)):
            signs = z.add_(level - self.thresholds[index, :, None]).sign_()
            shares.append(signs @ mask.transpose(1, 2) / mask.sum(2, keepdim=True).clamp_min(1))
        return torch.cat(shares, 1)[..., 0]

    def _responses(self, windows: Windows) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield each dilation's response to the changes and to the mean, and its mask."""
        x, mean, mask = windows
        for index, dilation in enumerate(self.dilations):
            stride, padding = max(min(dilation // 2, 8), self.least_stride), TAPS // 2 * dilation
            z = functional.conv1d(x, self.weights[index], None, stride, padding, dilation)
            yield z, self.levels[index] @ mean, mask[..., ::stride]
