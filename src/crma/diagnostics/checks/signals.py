"""The checks of signals: channels that are constant or in other units, and other rates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from torch import nn

from crma.data.adaptation import AdaptationData
from crma.data.finding import LEAST_ROWS, Finding, Status
from crma.data.raw import RawDomain
from crma.errors import CrmaError, list_of
from crma.modalities import Preprocessor
from crma.modalities.signal import SignalPreprocessor
from crma.nn.signal.alignment import GAIN, NONE
from crma.tasks.classification import Classification
from crma.training.inference import probabilities

SAMPLED = 100  # signals of each domain
NEARLY_ALL = 0.95
LABELLED, LEAST_EXPECTED, SCARCE = (
    1000,
    8,
    0.25,
)  # samples, samples of a class, and a share of those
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
    pooled, findings = (
        np.concatenate(by_source),
        _of_rates({str(raw): raw.usual_span for raw in (*sources, target)}),
    )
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
        text = f"The target is far stronger or weaker than the sources (channels: {names})"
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
    findings = _of_rates({"the run's target": preprocessor.form.span, str(raw): raw.usual_span})
    if len(signals) < LEAST_ROWS:
        return findings
    ratio = np.median([s.shape[1] for s in signals]) / preprocessor.form.length
    if not 1 / OTHER_LENGTH < ratio < OTHER_LENGTH:
        text = f"The signals of {raw} are {ratio:.2g} times as long as usual. Check their rate."
        findings.append(Finding("rate", text, "doubtful"))
    if (is_flat := np.all([np.ptp(signal, axis=1) == 0 for signal in signals], axis=0)).any():
        text = f"{raw} has flat channels: {list_of(_named(preprocessor, is_flat))}."
        findings.append(Finding("dead column", text, "doubtful"))
    return findings


def of_alignment(
    preprocessor: Preprocessor, classifier: nn.Module, data: AdaptationData
) -> list[Finding]:
    """An alignment cannot tell a domain's own gain or spectrum from the lack of a class."""
    if not isinstance(preprocessor, SignalPreprocessor) or preprocessor.alignments == [NONE]:
        return []
    if not isinstance(data.task, Classification):
        return []
    values = data.target.random_values(LABELLED, np.random.default_rng(0))
    labels = probabilities(classifier, values, preprocessor.inference_batch_size).argmax(1)
    expected = len(labels) * data.smoothed_shares()
    counts = np.bincount(labels, minlength=len(expected))
    if not (is_scarce := (expected >= LEAST_EXPECTED) & (counts < SCARCE * expected)).any():
        return []
    text = (
        f"Little of the target is labelled {list_of([*compress(data.task.classes, is_scarce)])}, "
        "so its classes seem to be mixed otherwise than the sources'. Aligning its signals can "
        "then turn one class into another. Compare with --alignment none, or label a few."
    )
    return [Finding("alignment", text, "doubtful")]


def _spreads(preprocessor: SignalPreprocessor, raw: RawDomain) -> NDArray[np.float64]:
    """Return the standard deviation of each channel of some signals, [N, C]."""
    return np.array([(s - s[:, :1]).std(1) for s in preprocessor.sample(raw, SAMPLED)[1]], float)


def _named(preprocessor: SignalPreprocessor, mask: NDArray[np.bool_]) -> list[str]:
    form = preprocessor.form
    channels = np.array(form.used)[mask].tolist()
    return [form.names[index] if form.names else str(index) for index in channels]


def _of_rates(by_domain: Mapping[str, float | None]) -> list[Finding]:
    """Clocks that differ by a power of 1,000 only count in other units."""
    spans = {name: span for name, span in by_domain.items() if span}
    exponents = np.log10([*spans.values()]) / 3
    differences = exponents - exponents[:1]
    if (abs(differences - differences.round()) * 3 <= np.log10(1 + OTHER_RATE)).all():
        return []
    each = list_of([f"{span:.3g} in {origin}" for origin, span in spans.items()])
    text = f"The signals seem to be sampled at different rates: a window spans {each}."
    return [Finding("rate", f"{text} Resample them to one rate.", "doubtful")]
