"""Signals as they are, scaled and brought to one length, for the compact 1-D network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from crma.config.settings import Settings
from crma.data import augment
from crma.data.raw import RawDomain
from crma.errors import plural
from crma.modalities.base import Choice, ReadContext, Request, Schedule
from crma.modalities.signal.base import ALIGNED_ON, LEAST_HELD, SignalPreprocessor
from crma.nn.architecture import Architecture
from crma.nn.extractors import Extractor
from crma.nn.signal import alignment, network
from crma.nn.signal.features import Statistics
from crma.nn.signal.spectra import Windows

SCHEDULE = Schedule(10, 500, 3000, 3e-3, 16)
FARTHEST = 30  # standard deviations that any value counts as, at most


@dataclass(frozen=True)
class WaveformPreprocessor(SignalPreprocessor):
    kind = "waveforms"
    is_augmented = True
    trains_in_bf16 = False  # Its logarithms of faint bands need the precision.

    @classmethod
    def recognise(cls, request: Request) -> Choice | None:
        if not (request.is_only("signal") and request.settings.encoder == "compact"):
            return None
        settings, kind = request.settings, request.settings.alignment or alignment.NONE
        chosen = cls(request.columns, cls.form_of(request), [kind])
        return Choice(replace(settings, pretrained=False), chosen, Architecture("compact"))

    def fit(self, sources: Sequence[RawDomain], context: ReadContext) -> Self:
        from_each = max(ALIGNED_ON // len(sources), LEAST_HELD)
        return self.with_reference([s for raw in sources for s in self.sample(raw, from_each)[1]])

    def encoded(self, windows: Windows) -> Tensor:
        x = (windows.centred + windows.mean * windows.mask)[..., : self.form.longest]
        return functional.pad(x, (0, self.form.longest - x.shape[2])).clamp(-FARTHEST, FARTHEST)

    def example(self) -> Tensor:
        return torch.zeros(2, len(self.form.used), self.form.longest)

    def build_extractor(self, architecture: Architecture, pretrained: bool) -> Extractor:
        return network.compact(len(self.form.used), self.form.longest)

    def describe(self, network: str) -> str:
        return (
            f"{network} on {plural(self.form.longest, 'sample')} of each signal{self._aligned_by()}"
        )

    def schedule(self, settings: Settings, n_sources: int) -> Schedule:
        return SCHEDULE

    def perturb(self, batch: Tensor) -> Tensor:
        return augment.strong(batch, "shape")

    def _sketch_block(self, values: Tensor) -> Tensor:
        return Statistics(*values.shape[1:])(Windows.of(values)).asinh()
