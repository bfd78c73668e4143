"""A batch of signals of uneven length, and their short-time spectra."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

FLOOR = 1e-6  # of a power, where the sources' mean is about 1
MEL_KNEE = 0.17  # of the highest frequency. Below it, bands are about evenly spaced.


class Windows(NamedTuple):
    """Nothing that is computed from these depends on how far they are padded."""

    centred: Tensor  # [N, C, T], with 0 after a signal's end
    mean: Tensor  # [N, C, 1]
    mask: Tensor  # [N, 1, T]: 1 up to a signal's end

    @classmethod
    def of(cls, signals: Tensor) -> Self:
        """`signals` are padded with NaN."""
        mask, filled = (~signals[:, :1].isnan()).float(), torch.where(signals.isnan(), 0, signals)
        mean = masked_mean(filled, mask)
        return cls((filled - mean) * mask, mean, mask)


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Return the mean over the last axis, which is kept."""
    return (x * mask).sum(-1, keepdim=True) / mask.sum(-1, keepdim=True).clamp_min(1)


def frame_length(length: int) -> int:
    """Return a power of two near an eighth of a usual signal, which for speech is 30 to 60 ms."""
    return int(np.clip(2 ** np.floor(np.log2(length / 8)), 16, 512))


def triangles(n_bins: int, n_bands: int, knee: float) -> Tensor:
    """Return a bank of filters [bins, bands], spaced evenly up to the `knee` and then by ratio."""
    places = torch.linspace(0, 1, n_bins).div(knee).log1p()
    centres = torch.linspace(0, float(places[-1]), n_bands + 2)
    return (1 - (places[:, None] - centres[1:-1]).abs() / centres[1]).clamp_min(0)


class Fourier(nn.Module):
    """The transform of frames that start every `hop` samples, under a Tukey window."""

    basis: Tensor

    def __init__(self, size: int, hop: int, taper: float = 1) -> None:
        super().__init__()
        self.size, self.hop, self.n_bins = size, hop, size // 2 + 1
        times = np.arange(size)
        ends = np.minimum(times + 0.5, size - times - 0.5) / (taper * size / 2)
        window = np.sin(np.pi / 2 * np.minimum(ends, 1)) ** 2
        angles = 2 * np.pi * np.outer(times, np.arange(self.n_bins)) / size
        basis = np.hstack([np.cos(angles), np.sin(angles)]) * window[:, None] / size**0.5
        self.register_buffer("basis", torch.tensor(basis).float(), persistent=False)

    def forward(self, x: Tensor, before: int, n_frames: int) -> Tensor:
        """Return the real and imaginary parts [N, C, frames, 2, bins], after zeros `before`."""
        frames = functional.pad(x, (before, self.size)).unfold(2, self.size, self.hop)
        return (frames[:, :, :n_frames] @ self.basis).unflatten(3, (2, self.n_bins))

    def frames(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """Return the transform of centred frames, and their mask [N, 1, frames]."""
        mask = windows.mask[..., :: self.hop]
        return self(windows.centred, self.size // 2, mask.shape[2]) * mask[..., None, None], mask

    def mean_power(self, windows: Windows) -> Tensor:
        """Return Welch's estimate [N, C, bins], from as many frames as cover each signal."""
        mask = functional.pad(windows.mask, (0, self.size + 1))[..., self.size :: self.hop]
        n_frames = 1 + len(range(self.size, windows.mask.shape[2], self.hop))
        mask = functional.pad(mask, (1, 0), value=1)[..., :n_frames]
        power = self(windows.centred, 0, n_frames).square().sum(3)
        return masked_mean(power.transpose(2, 3), mask[:, :, None])[..., 0]
