"""Joining the estimate from no labels with how the model does on labelled target samples.

The first is a prior with heavy tails, so that a few labels overrule it if it is badly wrong.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from crma.diagnostics.estimate import (
    ERROR_FLOOR,
    STANDARD_ERRORS,
    Estimate,
    carried_over,
    error_log_odds,
    score_of,
)
from crma.tasks.metrics import Floats, Labels, Metric

SCORES = np.linspace(0, 1, 1001)[1:-1]
LEVELS = (0.5, 0.045, 0.955)  # of the value and of the ends, which leave a little to spare
TAILS = 3  # degrees of freedom of the prior
IGNORANCE_PER_GAIN = 0.2
GAIN_DOUBT = 0.6  # The gain from the labels, in log odds, is known to about this share of it.
# Picked labels are no fair sample. However many there are, they count as so many random ones.
MOST_WORTH_OF_PICKED = 25
SETTLING = 20  # random labels, after which the doubts about the prior no longer matter


@dataclass(frozen=True)
class HeldOutLabels:
    """Labelled target samples, with the outputs of a model that had not seen each one's label."""

    y: Labels
    outputs: Floats
    is_random: NDArray[np.bool_]
    # The outputs on `assessment.target_sample`, if the prior is of a model without the labels.
    uncorrected: Floats | None = None
    outputs_before: Floats | None = None  # that model's, on these samples

    @property
    def settle_doubts(self) -> bool:
        return bool(self.is_random.sum() >= SETTLING)


def joined(
    prior: Estimate,
    labels: HeldOutLabels,
    outputs: Floats,
    *,
    rest: NDArray[np.bool_],
    risk_ratio: Floats,
    metric: Metric,
) -> Estimate:
    """Return the estimate for the `rest` of a target with these `outputs`, which has no labels."""
    outputs = outputs[rest]

    def expected(of: Floats, truth: Floats) -> float:
        risks = truth * risk_ratio
        return metric.score_against(risks / risks.sum(1, keepdims=True), of)

    promised, gain = expected(outputs, outputs), 0.0
    if labels.uncorrected is not None:
        before = expected(labels.uncorrected[rest], outputs)
        prior, gain = carried_over(prior, before, promised), _log_odds(promised) - _log_odds(before)
    gaps = np.log((SCORES + ERROR_FLOOR) / (1 - SCORES + ERROR_FLOOR)) - _log_odds(prior.value)
    low, high = (_log_odds(end) - _log_odds(prior.value) for end in (prior.low, prior.high))
    scale = (
        np.hypot(np.where(gaps < 0, low, high) / STANDARD_ERRORS, GAIN_DOUBT * gain) + ERROR_FLOOR
    )
    believed = (1 + (gaps / scale) ** 2 / TAILS) ** (-(TAILS + 1) / 2)
    believed /= (SCORES + ERROR_FLOOR) * (1 - SCORES + ERROR_FLOOR)
    # The more the labels have changed the model, the less is known of it beforehand.
    ignorance = min(IGNORANCE_PER_GAIN * abs(gain), 1)
    density = np.log((1 - ignorance) * believed / believed.mean() + ignorance)

    for are_random in (True, False):
        rows = labels.is_random == are_random
        y, held_out = labels.y[rows], labels.outputs[rows]
        if len(np.unique(y)) < (1 if metric.is_mean_over_samples else 2):
            continue
        worth = metric.effective_samples(len(y), np.bincount(y))
        if not are_random:
            worth = metric.is_mean_over_samples / (1 / worth + 1 / MOST_WORTH_OF_PICKED)
        # The model's own probabilities say how much harder these samples are than the rest.
        harder = _log_odds(promised) - _log_odds(expected(held_out, held_out))
        score = score_of(error_log_odds(metric.score(y, held_out)) - harder)
        density += worth * (score * np.log(SCORES) + (1 - score) * np.log1p(-SCORES))

    shares = np.exp(density - density.max()).cumsum()
    value, low, high = np.interp(LEVELS, shares / shares[-1], SCORES)
    # The labels show the rate of errors. Their count in the rest of the target is left to chance.
    expected_counts = np.ceil((outputs * risk_ratio).sum(0) / (outputs @ risk_ratio).mean()).astype(
        int
    )
    n_rest = metric.effective_samples(len(outputs), expected_counts)
    chance = STANDARD_ERRORS * np.sqrt(value * (1 - value) / n_rest)
    low, high = value - np.hypot(value - low, chance), value + np.hypot(high - value, chance)
    result = replace(prior, value=float(value), low=max(float(low), 0), high=min(float(high), 1))
    return replace(result, doubts=[], excess=1) if labels.settle_doubts else result


def measured_gain(expected: float, labels: HeldOutLabels, metric: Metric) -> float:
    """Return what the labels added to the score. The model's own figure is always hopeful."""
    if labels.outputs_before is None or not labels.settle_doubts:
        return expected
    rows = labels.is_random
    y, now, before = labels.y[rows], labels.outputs[rows], labels.outputs_before[rows]
    if len(np.unique(y)) < 2 and not metric.is_mean_over_samples:
        return expected
    changed = (np.sum(now.argmax(1) != before.argmax(1)) + 1) / len(y)
    variance, doubt = changed / metric.effective_samples(len(y), np.bincount(y)), expected**2
    measured = metric.score(y, now) - metric.score(y, before)
    return float(expected + (measured - expected) * doubt / (doubt + variance))


def _log_odds(score: float) -> float:
    return -error_log_odds(score)
