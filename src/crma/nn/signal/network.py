"""The compact network for raw signals."""

import torch
from torch import Tensor, nn

from crma.nn.extractors import Extractor
from crma.nn.signal.spectra import MEL_KNEE, Fourier, frame_length, triangles

LONGEST_RAW = 2048  # samples. A longer signal, such as sound, is first turned into log-mel frames.
N_BANDS, FLOOR = 40, 1e-4
WIDTHS, FEATURES, POSITIONS = (32, 64, 64, 96), 128, 64


class LogMel(nn.Module):
    bank: Tensor

    def __init__(self, length: int) -> None:
        super().__init__()
        size = frame_length(length)
        self.fourier = Fourier(size, size // 2)
        self.n_frames = len(range(0, length, self.fourier.hop))
        bank = triangles(self.fourier.n_bins, N_BANDS, MEL_KNEE)
        self.register_buffer("bank", bank, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        power = self.fourier(x, self.fourier.size // 2, self.n_frames).square().sum(3) @ self.bank
        # Loudness says more of the microphone than of the class.
        power = power / (power.amax((1, 2, 3), keepdim=True) + 1e-12)
        return (power + FLOOR).log().transpose(2, 3).flatten(1, 2)


class Pooling(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x.mean(2), x.amax(2)], 1)


def compact(n_channels: int, length: int) -> Extractor:
    """Return a 1-D CNN for [C, T]. It strides until few positions are left, and then dilates."""
    module, width = nn.Sequential(), n_channels
    if length > LONGEST_RAW:
        front, width = LogMel(length), n_channels * N_BANDS
        module.extend([front, nn.BatchNorm1d(width)])
        length = front.n_frames
    dilation = 1
    for outputs in WIDTHS:
        stride = 4 if length > 8 * POSITIONS else 2 if length > POSITIONS // 2 else 1
        taps = 2 * stride + 3
        convolution = nn.Conv1d(
            width, outputs, taps, stride, taps // 2 * dilation, dilation, bias=False
        )
        module.extend([convolution, nn.BatchNorm1d(outputs), nn.ReLU(inplace=True)])
        width, length, dilation = outputs, length // stride, dilation * (2 if stride == 1 else 1)
    # Batch norm at the end would push every domain to the same class shares.
    module.extend([Pooling(), nn.Linear(2 * width, FEATURES), nn.LayerNorm(FEATURES), nn.ReLU()])
    return Extractor(module, (FEATURES, FEATURES), mean=(), std=(), takes_signals=True)
