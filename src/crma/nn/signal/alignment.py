"""Bringing each domain's signals to one standard, by a linear filter that needs no labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from crma.nn.signal.spectra import Fourier, Windows, masked_mean

NONE, GAIN, CHANNELS, SPECTRUM, BOTH = ALIGNMENTS = ("none", "gain", "channels", "spectrum", "both")
DESCRIPTIONS = {
    GAIN: "gain",
    CHANNELS: "channel covariance",
    SPECTRUM: "spectrum",
    BOTH: "channel covariance and spectrum",
}
TAPS, MOST_MIXED = 32, 32  # Filters between all pairs of more channels than this cost too much.
SHRINKAGE = 1e-4  # of the mean variance, so that a direction with none is not blown up
LOUDEST = 4  # times the median power. A louder window, such as an artefact, counts as that loud.


@dataclass(frozen=True)
class Moments:
    """What is needed of some windows to align them."""

    mean: Tensor  # [C]
    covariance: Tensor  # [C, C], within a window
    spectra: Tensor  # [bins, C, C]: the real part of the cross-spectral density

    @classmethod
    def of(cls, batches: Iterable[tuple[Windows, Tensor]]) -> Self:
        """Each batch comes with its windows' weights."""
        batches, fourier = list(batches), Fourier(TAPS, TAPS // 2)
        powers = [masked_mean(w.centred.square(), w.mask).mean((1, 2)) for w, _ in batches]
        most = LOUDEST * torch.cat(powers).quantile(0.75)
        total = sum(weights.sum() for _, weights in batches)
        mean, covariance, spectra = (torch.zeros((), dtype=torch.float64),) * 3
        for (windows, weights), power in zip(batches, powers, strict=True):
            mean = mean + weights / total @ windows.mean[..., 0]
            scale = (weights / total * (most / power).nan_to_num(1).clamp_max(1))[:, None, None]
            x = windows.centred * (scale / windows.mask.sum(2, keepdim=True)).sqrt()
            covariance = covariance + torch.einsum("nct,ndt->cd", x, x)
            z, mask = fourier.frames(windows)
            z = z * (scale / mask.sum(2, keepdim=True)).sqrt()[..., None, None]
            spectra = spectra + torch.einsum("ncfpb,ndfpb->bcd", z, z)
        return cls(mean, covariance, spectra)

    @property
    def gains(self) -> Tensor:
        """The factors that give each channel a variance of 1. A constant one gets 0."""
        return self.covariance.diagonal().rsqrt().nan_to_num(posinf=0)

    @property
    def scaled_spectra(self) -> Tensor:
        return self.spectra * self.gains * self.gains[:, None]

    @property
    def amplitudes(self) -> Tensor:
        """The mean channel's amplitude spectrum, once each has a variance of 1."""
        return self.scaled_spectra.diagonal(dim1=1, dim2=2).sqrt().mean(1)


class Alignment(nn.Module):
    """An offset for each channel, and then filters [C, C or 1, taps]."""

    offset: Tensor
    filters: Tensor

    def __init__(self, offset: Tensor, filters: Tensor) -> None:
        super().__init__()
        self.register_buffer("offset", offset.float(), persistent=False)
        self.register_buffer("filters", filters.float(), persistent=False)

    @classmethod
    def fit(cls, kind: str, moments: Moments, amplitudes: Tensor) -> Self:
        """`amplitudes` are the sources', which aligning the spectrum moves a domain to.

        Channels are whitened as by He and Wu (2020), and the spectrum is mapped as by Gnassounou,
        Flamary and Gramfort (2023). `both` whitens the channels at each frequency.
        """
        gains, spectra = moments.gains, moments.scaled_spectra
        if kind in (NONE, GAIN):
            return cls(moments.mean, gains[:, None, None])
        if kind == CHANNELS:
            correlation = moments.covariance * gains * gains[:, None]
            return cls(moments.mean, (_inverse_root(correlation) * gains)[..., None])
        if kind == SPECTRUM:
            powers = spectra.diagonal(dim1=1, dim2=2)
            response = ((powers + SHRINKAGE * powers.mean() + 1e-12).rsqrt() * gains)[..., None]
        else:
            response = _inverse_root(spectra) * gains
        filters = torch.fft.irfft(response * amplitudes[:, None, None], dim=0).roll(TAPS // 2, 0)
        return cls(moments.mean, filters.permute(1, 2, 0))

    def forward(self, signals: Tensor) -> Windows:
        centred, mean, mask = Windows.of(signals - self.offset[:, None])
        n_channels, n_inputs, n_taps = self.filters.shape
        if n_inputs == n_taps == 1:
            return Windows(centred * self.filters[:, 0], mean * self.filters[:, 0], mask)
        padded, groups = (
            functional.pad(centred, (n_taps // 2, (n_taps - 1) // 2)),
            n_channels // n_inputs,
        )
        centred = functional.conv1d(padded, self.filters, groups=groups) * mask
        mean = functional.conv1d(mean, self.filters.sum(2, keepdim=True), groups=groups)
        return Windows(centred, mean, mask)


def _inverse_root(matrices: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(matrices)
    scales = (values.clamp_min(0) + SHRINKAGE * values.mean(-1, keepdim=True) + 1e-12).rsqrt()
    return vectors * scales[..., None, :] @ vectors.mT
