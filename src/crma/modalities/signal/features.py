"""Signals as vectors of features, which `auto` and every method take as they take a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from crma.config.settings import Settings
from crma.data.raw import RawDomain
from crma.encoders import hub, speech
from crma.encoders.hub import HubModel
from crma.errors import CrmaError, list_of
from crma.io.signals import Signal
from crma.modalities.base import WARMUP_SHARES, Choice, ReadContext, Request, Schedule
from crma.modalities.scaling import Scaling
from crma.modalities.signal import selection
from crma.modalities.signal.base import SignalPreprocessor, computed, moments
from crma.modalities.signal.form import batches
from crma.modalities.table import ADAPTER_SCHEDULE
from crma.nn import extractors
from crma.nn.architecture import ADAPTER, CUSTOM, Architecture
from crma.nn.signal import alignment
from crma.nn.signal.alignment import Alignment, Moments
from crma.nn.signal.features import FAMILIES
from crma.nn.signal.spectra import Windows

SELECTED_ON, SCALED_ON, THRESHOLDS_ON = 1200, 300, 100  # signals of all the sources together
ENCODER = "encoder"  # the name of a speech model among the modules
LEAST_OF_A_SOURCE, LEAST_TO_ALIGN = 20, 30


@dataclass(frozen=True)
class FeaturePreprocessor(SignalPreprocessor):
    kind = "signal-features"
    trains_in_bf16 = False
    families: list[str] = field(default_factory=list)  # none, under a speech encoder
    # Of each family's features, so that it counts by its use and not by its width.
    weights: list[float] = field(default_factory=lambda: [1.0])
    thresholds: dict[str, list[list[float]]] = field(default_factory=dict)  # of random kernels
    encoder: str | None = None
    revision: str | None = None
    scaling: Scaling | None = None

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return super().from_json(saved | {"scaling": Scaling(**saved["scaling"])})

    @classmethod
    def recognise(cls, request: Request) -> Choice | None:
        if not request.is_only("signal"):
            return None
        settings, name = request.settings, request.settings.encoder
        request.refuse("the features of signals are always in fp32", "precision")
        form = cls.form_of(request, speech.RATE if name else None)
        architecture = Architecture(CUSTOM if request.has_extractor else ADAPTER)
        kinds = [settings.alignment] if settings.alignment else _alignments(request, len(form.used))
        if not name:
            families = [each for each in FAMILIES if each != "covariances" or len(form.used) > 1]
            return Choice(
                settings, cls(request.columns, form, kinds, families=families), architecture
            )
        if not form.rate or "/" not in name.replace(".", "/"):
            raise CrmaError(
                "For signals, --encoder takes compact, or for sound files a speech model such as "
                f"openai/whisper-base. It cannot take {name} here."
            )
        model = request.resolve_revision(hub.parse(name, "sound"))
        chosen = cls(request.columns, form, kinds[:1], encoder=model.name, revision=model.revision)
        return Choice(replace(settings, encoder=str(model)), chosen, architecture)

    def fit(self, sources: Sequence[RawDomain], context: ReadContext) -> Self:
        sources = [source for source in sources if source.is_source]
        from_each = max(
            (SCALED_ON if self.encoder else SELECTED_ON) // len(sources), LEAST_OF_A_SOURCE
        )
        samples, by_source = zip(
            *(self.sample(source, from_each) for source in sources), strict=True
        )
        fitted = self.with_reference([signal for signals in by_source for signal in signals])
        if not self.encoder:
            return fitted._selected(samples, by_source, context)
        aligners = fitted._aligners(self.alignments[0], [*map(moments, by_source)])
        features = _features(self.modules(), by_source, aligners)
        return replace(fitted, scaling=Scaling.fit(features[ENCODER].double().numpy()))

    def _selected(
        self, samples: Sequence[RawDomain], by_source: Sequence[list[Signal]], context: ReadContext
    ) -> Self:
        """Cross-validate the alignments on the quick families, and then all families."""
        trial = selection.Trial(samples)
        tried = self.alignments if len(self.alignments) > 1 else []
        skewed = [*map(moments, by_source, trial.skewed_weights(), strict=True)] if tried else []
        quick = {name: each for name, each in self.modules().items() if not each.is_slow}
        errors = {}
        with context.reporter.task("Choosing features", len(self.alignments) + 1) as advance:
            for kind in tried:
                features = _features(quick, by_source, self._aligners(kind, skewed))
                errors[kind] = trial.stacked(features).errors
                advance(1)
            kind = selection.simplest_of_the_best(errors) if errors else self.alignments[0]
            aligners = self._aligners(kind, [*map(moments, by_source)])
            thresholds = self._thresholds(by_source, aligners)
            features = _features(
                replace(self, thresholds=thresholds).modules(), by_source, aligners
            )
            shares = selection.worthwhile(trial.stacked(features).shares, sum(trial.sizes))
        families, width = [*shares], sum(features[name].shape[1] for name in shares)
        return replace(
            self,
            alignments=[kind],
            families=families,
            weights=[(shares[f] * width / features[f].shape[1]) ** 0.5 for f in families],
            thresholds={name: each for name, each in thresholds.items() if name in families},
            scaling=Scaling.fit(torch.cat([features[f] for f in families], 1).double().numpy()),
        )

    def _aligners(self, kind: str, by_source: Sequence[Moments]) -> list[Alignment]:
        return [self.aligner(kind, each) for each in by_source]

    def _thresholds(
        self, by_source: Sequence[list[Signal]], aligners: Sequence[Alignment]
    ) -> dict[str, list[list[float]]]:
        parts = [
            (aligner(batch), len(rows))
            for signals, aligner in zip(by_source, aligners, strict=True)
            for rows, batch in batches(signals[: THRESHOLDS_ON // len(by_source) + 1])
        ]
        total, thresholds = sum(size for _, size in parts), {}
        for name, family in self.modules().items():
            if family.is_slow:
                each = (family.kernels.thresholds_for(family.inputs(w)) * n for w, n in parts)
                thresholds[name] = (
                    (torch.stack([*each]).sum(0) / total).double().round(decimals=6).tolist()
                )
        return thresholds

    @cached_property
    def _modules(self) -> nn.ModuleDict:
        if self.encoder:
            model = HubModel(self.encoder, self.revision)
            return nn.ModuleDict({ENCODER: speech.load(model, self.form.length)})
        size = len(self.form.used), self.form.length
        families: Any = nn.ModuleDict({name: FAMILIES[name](*size) for name in self.families})
        for name, thresholds in self.thresholds.items():
            families[name].kernels.thresholds = torch.tensor(thresholds)
        return families

    def modules(self) -> Any:
        return self._modules

    def encoded(self, windows: Windows) -> Tensor:
        assert self.scaling
        parts = [module(windows) for module in self.modules().values()]
        weights = np.repeat(self.weights, [part.shape[1] for part in parts]).tolist()
        return self.scaling(torch.cat(parts, 1).double()).float() * torch.tensor(weights)

    @property
    def numbers_held(self) -> int:
        return len(self.scaling.mean) if self.scaling else 0

    def example(self) -> Tensor:
        return torch.zeros(2, self.numbers_held)

    def build_extractor(self, architecture: Architecture, pretrained: bool) -> extractors.Extractor:
        return extractors.adapter(self.numbers_held)

    def describe(self, network: str) -> str:
        if self.encoder:
            return f"{self.encoder} (frozen){self._aligned_by()}"
        if not self.scaling:
            return "the features of the signals that cross-validate best"
        return (
            list_of([FAMILIES[name].description for name in self.families], 8) + self._aligned_by()
        )

    def schedule(self, settings: Settings, n_sources: int) -> Schedule:
        return ADAPTER_SCHEDULE

    def warmup(self, settings: Settings, steps: int) -> float:
        return max(WARMUP_SHARES)

    def with_encoder(self, moved: HubModel) -> Self:
        return replace(self, encoder=moved.name) if moved.revision == self.revision else self

    @property
    def encoder_revisions(self) -> list[str | None]:
        return [self.revision] if self.encoder else []


def _alignments(request: Request, n_channels: int) -> list[str]:
    """Return those that can be tested and estimated, the simplest first."""
    sources = [source for source in request.sources if source.is_source]
    if len(sources) < 2 or len(request.target) < LEAST_TO_ALIGN or not request.adapts:
        return [alignment.NONE]
    is_apt = {
        alignment.CHANNELS: n_channels > 1,
        alignment.BOTH: 1 < n_channels <= alignment.MOST_MIXED,
    }
    return [kind for kind in alignment.ALIGNMENTS if is_apt.get(kind, True)]


def _features(
    modules: Mapping[str, nn.Module],
    by_source: Sequence[list[Signal]],
    aligners: Sequence[Alignment],
) -> dict[str, Tensor]:
    """Return what each module makes of all the sources' signals, one source after another."""
    widths: dict[str, int] = {}

    def encode(windows: Windows) -> Tensor:
        parts = {name: module(windows) for name, module in modules.items()}
        widths.update({name: part.shape[1] for name, part in parts.items()})
        return torch.cat([*parts.values()], 1)

    joined = torch.cat([computed(*each, encode) for each in zip(by_source, aligners, strict=True)])
    return dict(zip(widths, joined.split([*widths.values()], 1), strict=True))
