"""What both ways of taking signals share: reading them, and aligning each domain."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from crma.config.options import split_entries
from crma.config.settings import ReadOptions
from crma.data.domain import Chunk
from crma.data.raw import RawDomain, column_key
from crma.errors import CrmaError
from crma.io.signals import Signal
from crma.io.unreadable import must_have_readable
from crma.modalities.base import Preprocessor, ReadContext, Request
from crma.modalities.onnx_inputs import InputGraph, OnnxInput
from crma.modalities.signal.form import Form, batches
from crma.modalities.signal.plot import plot
from crma.nn.signal import alignment
from crma.nn.signal.alignment import Alignment, Moments
from crma.nn.signal.spectra import Windows

ALIGNED_ON = 500  # signals of a domain, at most
NUMBERS_HELD = 20_000_000  # of the signals that are held at once, unless they are very few
LEAST_HELD, CHUNK = 30, 2048


@dataclass(frozen=True)
class SignalPreprocessor(Preprocessor):
    aligns_sources = True
    has_repeating_subjects = False
    form: Form
    alignments: list[str]  # to choose among. Once it is fitted, there is one.
    amplitudes: list[float] = field(default_factory=list)  # of the sources' spectrum
    # These are the target's, and new data gets them too. With no alignment, they are all domains'.
    offset: list[float] = field(default_factory=list)
    filters: list[list[list[float]]] = field(default_factory=list)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return super().from_json(saved | {"form": Form(**saved["form"])})

    @classmethod
    def form_of(cls, request: Request, rate: int | None = None) -> Form:
        (column,), settings = request.columns, request.settings
        request.refuse("a speech encoder stays frozen", "finetune")
        if settings.window and not all(source.channels for source in request.sources):
            request.refuse("the signals are not long recordings in a table", "window")
        lookup = Preprocessor(request.columns)
        columns = [(raw, lookup.key(raw, column)) for raw in (*request.sources, request.target)]
        is_declared = column.key in (column_key(n) for n, _ in split_entries(settings.columns))
        form = Form.of(columns, is_declared, rate)
        if settings.alignment == alignment.BOTH and len(form.used) > alignment.MOST_MIXED:
            raise CrmaError(
                f"--alignment both is for up to {alignment.MOST_MIXED} channels. Give channels or "
                "spectrum."
            )
        return form

    def encoded(self, windows: Windows) -> Tensor:
        """Return aligned signals as a model takes them."""
        raise NotImplementedError

    def modules(self) -> nn.Module:
        """Return those that `encoded` uses."""
        return nn.ModuleList()

    def signals(self, raw: RawDomain) -> Iterator[Signal | str]:
        return self.form.read(raw, self.key(raw, self.columns[0]))

    def sample(self, raw: RawDomain, most: int) -> tuple[RawDomain, list[Signal]]:
        """Return some readable signals, in an order that depends only on their content."""
        size = len(self.form.used) * self.form.length
        most = min(most, max(NUMBERS_HELD * most // ALIGNED_ON // size, min(most, LEAST_HELD)))
        raw = raw.subsampled(most)
        read = [*self.signals(raw)]
        must_have_readable(raw, {row: why for row, why in enumerate(read) if isinstance(why, str)})
        kept = {r: s[:, : self.form.longest] for r, s in enumerate(read) if not isinstance(s, str)}
        rows = sorted(kept, key=lambda row: kept[row][0, -64:].tobytes())
        return raw.take(np.array(rows)), [kept[row] for row in rows]

    def with_reference(self, signals: Sequence[Signal]) -> Self:
        """Return this preprocessor with the scale and the spectrum of the sources' `signals`."""
        pooled = moments(signals)
        fitted = replace(self, amplitudes=_rounded(pooled.amplitudes))
        return fitted._with(Alignment.fit(alignment.NONE, pooled, pooled.amplitudes))

    def aligner(self, kind: str, of_domain: Moments) -> Alignment:
        if kind == alignment.NONE:
            return self.stored_aligner
        return Alignment.fit(kind, of_domain, torch.tensor(self.amplitudes))

    @property
    def stored_aligner(self) -> Alignment:
        return Alignment(torch.tensor(self.offset), torch.tensor(self.filters))

    def _own_aligner(self, raw: RawDomain) -> Alignment:
        if (kind := self.alignments[0]) == alignment.NONE:
            return self.stored_aligner
        return self.aligner(kind, moments(self.sample(raw, ALIGNED_ON)[1]))

    def _with(self, aligner: Alignment) -> Self:
        return replace(self, offset=_rounded(aligner.offset), filters=_rounded(aligner.filters))

    def adapted_to(self, target: RawDomain) -> Self:
        return self._with(self._own_aligner(target))

    def transform(self, raw: RawDomain, context: ReadContext) -> Iterator[Chunk]:
        aligner = self._own_aligner(raw) if raw.is_source else self.stored_aligner
        size = min(NUMBERS_HELD // (len(self.form.used) * self.form.length) + 1, CHUNK)
        silence = np.zeros((len(self.form.used), 2), np.float32)
        with context.reporter.task(f"Reading {raw}", len(raw)) as advance:
            for read in batched(self.signals(raw), size, strict=False):
                signals = [silence if isinstance(signal, str) else signal for signal in read]
                unreadable = {row: why for row, why in enumerate(read) if isinstance(why, str)}
                yield Chunk(computed(signals, aligner, self.encoded).numpy(), unreadable)
                advance(len(read))

    def plot(self, raw: RawDomain, row: int, size: tuple[int, int]) -> NDArray[np.uint8]:
        (signal,) = self.form.readable(raw.take(np.array([row])), self.key(raw, self.columns[0]))
        filters = self.stored_aligner.filters.square().sum(2)
        gains = filters[:, 0] if filters.shape[1] == 1 else filters.diagonal()
        return plot(signal, gains.sqrt().numpy(), size)

    def onnx_inputs(self, read_options: ReadOptions) -> InputGraph:
        form, rng = self.form, torch.Generator().manual_seed(0)
        example = torch.randn(2, len(form.used), form.longest, generator=rng)
        channels = [form.names[i] for i in form.used] if form.names else form.used
        metadata = {"channels": channels, "length": form.longest, "rate": form.rate}
        return _SignalGraph(OnnxInput.of(self.columns, example, metadata), self)

    def _aligned_by(self) -> str:
        kind = alignment.DESCRIPTIONS.get(self.alignments[0]) if len(self.alignments) == 1 else None
        return f", with each domain's {kind} aligned" if kind else ""


class _SignalGraph(InputGraph):
    def __init__(self, only: OnnxInput, preprocessor: SignalPreprocessor) -> None:
        super().__init__([only])
        self.aligner, self.used = preprocessor.stored_aligner, preprocessor.modules()
        self.encoded = preprocessor.encoded

    def forward(self, *given: Tensor) -> Tensor:
        return self.encoded(self.aligner(given[0]))


def moments(signals: Sequence[Signal], weights: Tensor | None = None) -> Moments:
    weights = torch.ones(len(signals)) if weights is None else weights
    return Moments.of((Windows.of(batch), weights[rows]) for rows, batch in batches(signals))


@torch.no_grad()
def computed(
    signals: Sequence[Signal], aligner: Alignment, encode: Callable[[Windows], Tensor]
) -> Tensor:
    """Return what `encode` makes of the aligned signals, in their order."""
    parts: Iterable[Any] = ((rows, encode(aligner(batch))) for rows, batch in batches(signals))
    places, results = zip(*parts, strict=True)
    return torch.cat(results)[np.argsort(np.concatenate(places))]


def _rounded(tensor: Tensor) -> Any:
    """Return nested lists of the shortest decimals that give the same float32."""
    return tensor.float().numpy().astype(str).astype(float).tolist()
