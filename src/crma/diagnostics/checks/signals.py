"""The checks of signals: channels that are constant or in other units, and other rates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from crma.data.finding import LEAST_ROWS, Finding, Status
from crma.data.raw import RawDomain
from crma.errors import CrmaError, list_of
from crma.modalities import Preprocessor
from crma.modalities.signal import SignalPreprocessor
from crma.nn.signal.alignment import GAIN, NONE

SAMPLED = 100  # signals of each domain
NEARLY_ALL = 0.95
FAR = 2  # times beyond the sources' calmest or wildest signals, which no class would explain
OTHER_RATE, OTHER_LENGTH = 0.1, 2  # a relative difference, and a ratio


def check(
    preprocessor: Preprocessor, sources: Sequence[RawDomain], target: RawDomain, *, may_align: bool
) -> tuple[Preprocessor, list[Finding]]:
    """Return the preprocessor without the channels that cannot be used, and what was found."""
    if not isinstance(preprocessor, SignalPreprocessor):
        return preprocessor, []
    form = preprocessor.form
    *by_source, in_target = (_spreads(preprocessor, raw) for raw in (*sources, target))
    pooled, findings = np.concatenate(by_source), _of_rates([*sources, target])
    is_constant = (pooled == 0).mean(0) > NEARLY_ALL
    is_dead = (in_target == 0).all(0) & ((pooled == 0).mean(0) < 1 - NEARLY_ALL)
    if (is_constant | is_dead).all():
        where = target if is_dead.any() else sources[0]
        raise CrmaError(f"The signals of {where} are flat. Check how they were saved.")
    unshared = sorted({name for raw in sources for name in raw.channels} - {*form.names})
    reasons = {
        "it hardly ever changes within a window": _named(preprocessor, is_constant),
        "it is flat in the target": _named(preprocessor, is_dead),
        "some domain lacks it": [
            name for name in unshared if name.lower() not in map(str.lower, form.names)
        ],
    }
    findings += [
        Finding("dead column", f"The channel {name} is left out: {why}.")
        for why, names in reasons.items()
        for name in names
    ]
    is_used = ~(is_constant | is_dead)
    (low, high), usual = np.quantile(pooled, [0.02, 0.98], axis=0), np.median(in_target, axis=0)
    is_far = is_used & ((usual < low / FAR) | (usual > high * FAR))
    alignments = preprocessor.alignments
    if is_far.any() and NONE in alignments:
        names = list_of(_named(preprocessor, is_far))
        text = f"The target is far stronger or weaker than the sources in the channel {names}"
        if may_align and len(in_target) >= LEAST_ROWS:
            alignments = [kind for kind in alignments if kind != NONE] or [GAIN]
            text += ", so each domain is brought to one gain"
        status: Status = "ok" if form.rate and NONE not in alignments else "doubtful"
        findings.append(Finding("units", f"{text}. Check its units.", status))
    form = replace(form, used=np.flatnonzero(is_used).tolist())
    return replace(preprocessor, form=form, alignments=alignments), findings


def of_new_data(preprocessor: SignalPreprocessor, raw: RawDomain) -> list[Finding]:
    signals = preprocessor.form.readable(
        raw.thinned(SAMPLED), preprocessor.key(raw, preprocessor.columns[0])
    )
    if len(signals) < LEAST_ROWS:
        return []
    findings, ratio = [], np.median([s.shape[1] for s in signals]) / preprocessor.form.length
    if not 1 / OTHER_LENGTH < ratio < OTHER_LENGTH:
        text = f"The signals of {raw} are {ratio:.2g} times as long as usual. Check their rate."
        findings.append(Finding("rate", text, "doubtful"))
    if (is_flat := np.all([np.ptp(signal, axis=1) == 0 for signal in signals], axis=0)).any():
        text = f"{raw} is flat in the channel {list_of(_named(preprocessor, is_flat))}."
        findings.append(Finding("dead column", text, "doubtful"))
    return findings


def _spreads(preprocessor: SignalPreprocessor, raw: RawDomain) -> NDArray[np.float64]:
    """Return the standard deviation of each channel of some signals, [N, C]."""
    return np.array([(s - s[:, :1]).std(1) for s in preprocessor.sample(raw, SAMPLED)[1]], float)


def _named(preprocessor: SignalPreprocessor, mask: NDArray[np.bool_]) -> list[str]:
    form = preprocessor.form
    channels = np.array(form.used)[mask].tolist()
    return [form.names[index] if form.names else str(index) for index in channels]


def _of_rates(domains: Sequence[RawDomain]) -> list[Finding]:
    """Clocks that differ by a power of 1,000 only count in other units."""
    spans = {raw.origin: raw.window_span for raw in domains if raw.window_span}
    exponents = np.log10([*spans.values()]) / 3
    differences = exponents - exponents[:1]
    if (abs(differences - differences.round()) * 3 <= np.log10(1 + OTHER_RATE)).all():
        return []
    each = list_of([f"{span:.3g} in {origin}" for origin, span in spans.items()])
    text = f"The tables seem to be sampled at different rates: a window spans {each}."
    return [Finding("rate", f"{text} Resample them to one rate.", "doubtful")]
