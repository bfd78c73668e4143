"""The families of features of a signal. Each maps `Windows` to [N, D], whatever their lengths.

A saved model rebuilds them from their sizes alone, so changing one needs a new name.
"""

from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from crma.nn.signal.kernels import RandomKernels
from crma.nn.signal.spectra import (
    FLOOR,
    MEL_KNEE,
    Fourier,
    Windows,
    frame_length,
    masked_mean,
    triangles,
)

LONGEST_TRANSFORM, TAPER = 1024, 0.25
MOST_PAIRS = 256  # of channels, in each band
SILENCE, LOUDNESS = 1e-3, 0.3  # of the loudest frame's power; and the exponent that it is heard by


class Family(nn.Module):
    description: ClassVar[str]
    is_slow: ClassVar[bool] = False  # If so, it is not computed under every alignment.

    def __init__(self, n_channels: int, length: int) -> None:
        """`length` is that of a usual signal."""
        super().__init__()
        self.n_channels, self.length = n_channels, length

    def keep(self, name: str, tensor: Tensor) -> Tensor:
        self.register_buffer(name, tensor, persistent=False)
        return tensor


class Statistics(Family):
    """Of each channel, and of its differences."""

    description = "statistics"

    def forward(self, windows: Windows) -> Tensor:
        x, mean, mask = windows
        steps = (x[..., 1:] - x[..., :-1]) * mask[..., 1:]
        return torch.cat([mean, *self._of(x, mask), *self._of(steps, mask[..., 1:])], 2).flatten(1)

    def _of(self, x: Tensor, mask: Tensor) -> list[Tensor]:
        deviation = (masked_mean(x * x, mask) + FLOOR).sqrt()
        z = x / deviation
        highest, lowest = (extreme.clamp_min(0).amax(2, keepdim=True) for extreme in (z, -z))
        crossings = functional.pad((z[..., 1:] * z[..., :-1] < 0).float(), (1, 0))
        shape = [masked_mean(y, mask) for y in (z * z * z, z.abs(), (z > 0).float(), crossings)]
        kurtosis = (masked_mean((z * z).square(), mask) + 1).log()
        extremes = [highest, lowest, highest * deviation, lowest * deviation]
        return [deviation.log(), kurtosis, *shape, *extremes]


class Spectrum(Family):
    """At full resolution, averaged over the channels, for classes that are narrow frequencies."""

    description = "the spectrum"

    def __init__(self, n_channels: int, length: int) -> None:
        super().__init__(n_channels, length)
        size = min(length, LONGEST_TRANSFORM)
        self.fourier = Fourier(size, max(size // 2, 1), TAPER)

    def forward(self, windows: Windows) -> Tensor:
        return (self.fourier.mean_power(windows).mean(1) + FLOOR).log()


class Bands(Spectrum):
    description = "band powers"

    def __init__(self, n_channels: int, length: int) -> None:
        super().__init__(n_channels, length)
        n_bands = min(max(128 // n_channels, 8), 40, self.fourier.n_bins)
        self.bank = self.keep("bank", triangles(self.fourier.n_bins, n_bands, knee=0.03))

    def forward(self, windows: Windows) -> Tensor:
        return (self.fourier.mean_power(windows) @ self.bank + FLOOR).log().flatten(1)


class Covariances(Family):
    """The channels' log variances and correlations, in four bands."""

    description = "channel covariances"

    def __init__(self, n_channels: int, length: int) -> None:
        super().__init__(n_channels, length)
        size = min(frame_length(length), 64)
        self.fourier = Fourier(size, size // 2)
        self.edges = sorted({0, *(max(size // part, 1) for part in (32, 16, 8)), size // 2 + 1})
        first, second = np.triu_indices(n_channels, 1)
        pairs = np.random.RandomState(0).permutation(first * n_channels + second)[:MOST_PAIRS]
        self.pairs = self.keep("pairs", torch.from_numpy(pairs))

    def forward(self, windows: Windows) -> Tensor:
        (z, mask), features = self.fourier.frames(windows), []
        for low, high in pairwise(self.edges):
            x = z[..., low:high].flatten(2) / mask.sum(2, keepdim=True).sqrt()
            variances = x.square().sum(2, keepdim=True) + FLOOR
            x = x / variances.sqrt()
            features += [variances[..., 0].log(), (x @ x.transpose(1, 2)).flatten(1)[:, self.pairs]]
        return torch.cat(features, 1)


class Waveform(Family):
    """Its course and that of its energy, for windows that start at an event."""

    description = "the waveform"

    def forward(self, windows: Windows) -> Tensor:
        x, mask = windows.centred, windows.mask[:, 0]
        n_points = min(max(384 // self.n_channels, 8), 48, self.length)
        energy = (x[..., 1:] - x[..., :-1]).square().mean(1, keepdim=True)
        energy = functional.pad(energy, (1, 0)) @ _segments(mask, min(24, self.length))
        envelope = (energy / (energy.mean(2, keepdim=True) + FLOOR) + 0.03).log()
        return torch.cat([(x @ _segments(mask, n_points)).flatten(1), envelope.flatten(1)], 1)


class Kernels(Family):
    description = "random kernels"
    is_slow = True

    def __init__(self, n_channels: int, length: int) -> None:
        super().__init__(n_channels, length)
        self.kernels = RandomKernels(n_channels, length, n_dilations=7, per_dilation=128)

    def inputs(self, windows: Windows) -> Windows:
        return windows

    def forward(self, windows: Windows) -> Tensor:
        return self.kernels(self.inputs(windows))


class Frames(Family):
    """Cepstra of log-mel frames, in eight parts of equal loudness, so silence counts little."""

    description = "log-mel frames"

    def __init__(self, n_channels: int, length: int) -> None:
        super().__init__(n_channels, length)
        size = frame_length(length)
        self.fourier, n_bands = Fourier(size, size * 5 // 16), min(24, size // 4)
        self.bank = self.keep("bank", triangles(self.fourier.n_bins, n_bands, MEL_KNEE))
        orders = torch.arange(min(max(40 // n_channels, 1), 12, n_bands))
        cosines = (torch.pi * (torch.arange(n_bands)[:, None] + 0.5) * orders / n_bands).cos()
        self.cosines = self.keep("cosines", cosines * (orders + 1) ** 0.75 / n_bands)

    def cepstra(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """Return them [N, channels * orders, frames], and each frame's loudness up to 1."""
        z, _ = self.fourier.frames(windows)
        power = z.square().sum(3) @ self.bank
        totals = power.sum((1, 3))
        loudest = totals.amax(1, keepdim=True) + FLOOR**2
        cepstra = (power / loudest[..., None, None] + 5 * FLOOR).log() @ self.cosines
        loudness = ((totals / loudest) ** LOUDNESS - SILENCE**LOUDNESS).clamp_min(0)
        return cepstra.transpose(2, 3).flatten(1, 2), loudness

    def forward(self, windows: Windows) -> Tensor:
        cepstra, loudness = self.cepstra(windows)
        mean = cepstra @ _segments(loudness, 1)
        spread = ((cepstra - mean).square() @ _segments(loudness, 1) + FLOOR).sqrt()
        return torch.cat([cepstra @ _segments(loudness, 8), spread], 2).flatten(1)


class FrameKernels(Frames):
    description = "random kernels on log-mel frames"
    is_slow = True

    def __init__(self, n_channels: int, length: int) -> None:
        super().__init__(n_channels, length)
        width, n_frames = n_channels * self.cosines.shape[1], length // self.fourier.hop + 1
        self.kernels = RandomKernels(width, min(n_frames, 160), n_dilations=4, per_dilation=160)

    def inputs(self, windows: Windows) -> Windows:
        cepstra, loudness = self.cepstra(windows)
        mask = windows.mask[..., :: self.fourier.hop]
        is_heard = (loudness[:, None] > 0).float()
        mean = masked_mean(cepstra, is_heard)
        return Windows((cepstra - mean) * mask, 0 * mean, is_heard)

    def forward(self, windows: Windows) -> Tensor:
        return self.kernels(self.inputs(windows))


def _segments(weights: Tensor, count: int) -> Tensor:
    """Return [N, T, count], to average over so many soft parts of equal weight."""
    weights = weights / (weights.sum(1, keepdim=True) + FLOOR)
    places = (weights.cumsum(1) - weights / 2)[..., None] * count
    nearness = (1 - (places - torch.arange(count) - 0.5).abs()).clamp_min(1e-4) * weights[..., None]
    return nearness / (nearness.sum(1, keepdim=True) + FLOOR**2)


FAMILIES: dict[str, type[Family]] = {
    "statistics": Statistics,
    "spectrum": Spectrum,
    "bands": Bands,
    "covariances": Covariances,
    "waveform": Waveform,
    "frames": Frames,
    "kernels": Kernels,
    "frame-kernels": FrameKernels,
}
