"""What a run's signals are like, and reading a domain's in that form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
import torch
from torch import Tensor

from crma.config import limits
from crma.data.raw import RawDomain, column_key
from crma.errors import CrmaError, list_of, plural
from crma.io import audio, signals
from crma.io.signals import Signal
from crma.io.tables import media

HIGHEST_RATE = 16_000  # It keeps all of speech, and most of other sounds.
MEASURED = 200  # signals of each domain, whose lengths and rates are looked at
BATCH_NUMBERS = 2**16  # so that a batch's features stay in the cache while they are computed


@dataclass(frozen=True)
class Form:
    n_channels: int  # of an array
    used: list[int]  # of those channels
    names: list[str]  # of them all, if they were the columns of a table
    channels_last: bool  # It decides where both axes have the channels' size.
    rate: int | None  # of sound, in Hz
    length: int  # the median
    longest: int  # but for a few
    span: float | None = None  # of the target's usual window, by its clock

    @classmethod
    def of(
        cls, columns: Sequence[tuple[RawDomain, str]], is_declared: bool, rate: int | None
    ) -> Self:
        """`columns` are the sources' and the target's. A declared array has its channels first."""
        (first, key), sizes = columns[0], list[float]()
        if _is_of_files(first.columns[key]):
            by_domain = [_headers(raw, key) for raw, key in columns]
            # A band that one domain lacks would only tell the domains apart.
            rates = (int(np.median([r for r, _ in each])) for each in by_domain if each)
            rate = rate or min([HIGHEST_RATE, *rates])
            sizes = [seconds * rate for each in by_domain for _, seconds in each]
            return cls(1, [0], [], False, rate, *_lengths(sizes))
        names = [name for name in first.channels if all(_has(raw, name) for raw, _ in columns)]
        is_last = not (is_declared or first.channels) and signals.has_channels_last(first, key)
        n_channels = len(names) or np.atleast_2d(first.columns[key][0]).shape[is_last]
        limits.at_most(limits.CHANNELS, n_channels, f"{first} has {{}} channels", "Keep fewer.")
        form = cls(n_channels, [*range(n_channels)], names, is_last, None, 0, 0)
        for raw, key in columns:
            sizes += [each.shape[1] for each in form.readable(raw.thinned(MEASURED), key)]
        return cls(
            n_channels, form.used, names, is_last, None, *_lengths(sizes), columns[-1][0].usual_span
        )

    def describe(self, most: int) -> str:
        about = "about " * (self.length != self.longest)
        if self.rate:
            return f"{about}{self.length / self.rate:.2g} s of sound, at {self.rate:,} Hz"
        names = f" ({list_of([self.names[i] for i in self.used], most)})" if self.names else ""
        return f"{plural(len(self.used), 'channel')}{names} of {about}{self.length:,} samples"

    def read(self, raw: RawDomain, key: str) -> Iterator[Signal | str]:
        """Yield each signal's used channels, or why it cannot be read."""
        if _is_of_files(column := raw.columns[key]) != bool(self.rate):
            takes = "sound files" if self.rate else f"arrays [N, {self.n_channels}, time]"
            raise CrmaError(f"The model takes {takes}, and {raw} has none.")
        rows = self._rows(raw)
        item: Any
        for item in media.items(raw, key) if self.rate else column:
            try:
                signal = audio.read(item, self.rate) if self.rate else self._oriented(item, raw)
                yield signals.without_gaps(signal[rows])
            except ValueError as error:
                yield str(error)

    def readable(self, raw: RawDomain, key: str) -> list[Signal]:
        return [signal for signal in self.read(raw, key) if not isinstance(signal, str)]

    def _rows(self, raw: RawDomain) -> list[int]:
        if not (self.names and raw.channels):
            return self.used
        names, keys = [self.names[i] for i in self.used], [*map(column_key, raw.channels)]
        if lacking := [name for name in names if not _has(raw, name)]:
            raise CrmaError(f"{raw} has no numbers in {list_of(lacking)}, which the model needs.")
        return [keys.index(column_key(name)) for name in names]

    def _oriented(self, item: Any, raw: RawDomain) -> Signal:
        if self.names and raw.channels:
            return item
        signal, size = np.atleast_2d(item), self.n_channels
        if signal.ndim != 2 or size not in signal.shape or signal.dtype.kind not in "biuf":
            raise CrmaError(
                f"A sample of {raw} has the shape {list(np.shape(item))}, where a signal of "
                f"{plural(size, 'channel')} is expected. Give an array [N, {size}, time], or a "
                "list of such signals, even of one."
            )
        is_last = self.channels_last if signal.shape == (size, size) else len(signal) != size
        signal = signal.T if is_last else signal
        limits.at_most(
            limits.SIGNAL, signal.shape[1], f"A signal of {raw} has {{}} samples", "Cut it."
        )
        return signal


def batches(signals: Sequence[Signal]) -> Iterator[tuple[list[int], Tensor]]:
    """Yield signals of about one length, padded with NaN, and their places in the sequence."""
    order = sorted(range(len(signals)), key=lambda row: -signals[row].shape[1])
    start = 0
    while start < len(order):
        n_channels, length = signals[order[start]].shape
        length = max(length, 2)  # Differences take two samples.
        rows = order[start : (start := start + BATCH_NUMBERS // (n_channels * length) + 1)]
        batch = np.full((len(rows), n_channels, length), np.nan, np.float32)
        for padded, row in zip(batch, rows, strict=True):
            padded[:, : signals[row].shape[1]] = signals[row]
        yield rows, torch.from_numpy(batch)


def _is_of_files(column: Any) -> bool:
    return isinstance(column, pl.Series) or isinstance(column[0], bytes)


def _has(raw: RawDomain, channel: str) -> bool:
    return not raw.channels or column_key(channel) in map(column_key, raw.channels)


def _headers(raw: RawDomain, key: str) -> list[tuple[int, float]]:
    if not _is_of_files(raw.columns[key]):
        return []
    paths: list[Any] = media.items(raw.thinned(MEASURED), key)
    return [*filter(None, map(audio.rate_and_seconds, paths))]


def _lengths(sizes: Sequence[float]) -> tuple[int, int]:
    """Uneven ones are rounded to two digits, so that a saved model holds no sample's own."""
    median, longest = np.quantile(sizes or [0], [0.5, 0.99]).clip(signals.SHORTEST)
    step = 1 if len({*sizes}) == 1 else 10 ** max(int(np.log10(median)) - 1, 0)
    return int(-(-median // step) * step), int(-(-longest // step) * step)
