"""`auto` for tables and embeddings: an ensemble of the candidates that cross-validate well."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from crma import ranks
from crma.config.registry import CANDIDATES
from crma.data.adaptation import AdaptationData
from crma.diagnostics import distances
from crma.diagnostics.estimate import FoldScore
from crma.io.summary import CandidateSummary, SelectionSummary
from crma.methods.ensemble import SMOOTHING, WeightedEnsemble
from crma.model.fit_context import FitContext
from crma.nn.temperature import temperature_scaled
from crma.selection import label_shift
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.network import with_crma
from crma.selection.candidates.pooled import TRAINED_PER_SCORED, PooledData, fold_rows
from crma.selection.cross_validation import ByFold, CrossValidation, fold_context
from crma.selection.folds import Fold, make_folds
from crma.selection.label_shift import Correction
from crma.selection.noisy_sources import noisy_sources
from crma.selection.result import FitResult, candidate_summary, requested_candidate
from crma.tasks import collapse

LEAST_TO_ADAPT = 20  # target rows
LEAST_FOLDS, MOST_FOLDS = 3, 5
CLEARLY_OFFSET = 1  # log odds for a candidate that removes an offset
EMPTIED = 0.2  # Stricter than for a lone model, since another candidate can take this one's place.
MOST_EMPTIED_BY_CORRECTION = 0.1  # of the target, in classes that the correction empties
# The shallow candidates' time, as the operations that a product of matrices would do in it.
OPERATIONS_A_FOLD, OPERATIONS_A_ROW, OPERATIONS_BY_WIDTH = 1.2e11, 1e7, 1e6


@torch.no_grad()
@ranks.alone()
def fit(context: FitContext, data: AdaptationData) -> FitResult:
    rng = np.random.default_rng(context.settings.seed)
    excluded = noisy_sources(data, rng)
    pooled = PooledData(data.without_sources(excluded), context)
    adapts = len(data.target) >= LEAST_TO_ADAPT
    candidates = {
        name: candidate
        for name, cls in CANDIDATES.items()
        if (adapts or not cls.uses_target) and (candidate := cls(context)).applies(pooled)
    }
    if only := requested_candidate(context.settings, candidates):
        candidates = {only: candidates[only]}

    prior_log_odds = {name: each.prior_log_odds(pooled) for name, each in candidates.items()}
    is_offset = any(
        c.removes_offset and prior_log_odds[n] > CLEARLY_OFFSET for n, c in candidates.items()
    )
    validation = CrossValidation(candidates, _folds(pooled, rng, is_offset=is_offset), pooled)
    results = {
        name: candidate_summary(each.description, each.uses_target, validation.scores(name))
        for name, each in candidates.items()
    }

    weights = _weights(pooled, validation, prior_log_odds, results)
    ensemble = WeightedEnsemble({n: pooled.fit(candidates[n]) for n in weights}, data.n_classes)
    ensemble.weights = torch.tensor(list(weights.values()))
    ensemble.inverse_temperatures = torch.tensor(
        [validation.inverse_temperatures[n] for n in weights]
    )
    ensemble.resumed_seconds = sum(getattr(m, "resumed_seconds", 0) for m in pooled.models.values())
    if only:  # Nothing can take its place, so the verdict must tell of any collapse.
        ensemble.collapse = _collapse(pooled, ensemble.members[only])

    outputs, source_counts = pooled.on_target(ensemble), pooled.adaptation.class_counts().sum(0)
    allowed = label_shift.corrections(source_counts, context.metric, adapts=adapts and not only)
    ranked = validation.ranked_corrections(weights, allowed)
    correction = _first_safe_correction(ranked, outputs, pooled)
    ensemble.class_prior_ratio = label_shift.class_prior_ratio(
        outputs, pooled.class_prior(), correction
    )
    folds = validation.fold_scores(weights, ranked[correction])
    labels = (outputs * ensemble.class_prior_ratio).argmax(1).numpy()
    signal = context.metric.expected_score(outputs.numpy(), labels)
    signal = min([signal, *_signals_out_of_range(pooled, validation, folds)])

    remarks = {
        f"A target of under {LEAST_TO_ADAPT} samples is too small to adapt to.": not adapts,
        "The sources have too few samples, or subjects, to cross-validate on.": not folds,
        "It is adjusted to the target's estimated class shares.": correction.towards_target,
        "It favours the rarer classes, as that scored better.": correction.towards_uniform,
    }
    unadapted = _best_unadapted(results, candidates)
    return FitResult(
        ensemble.to(context.device).eval(),
        members={n: candidates[n].member_spec(m, pooled) for n, m in ensemble.members.items()},
        candidates=results,
        folds=folds,
        excluded_sources=excluded,
        remarks=[remark for remark, holds in remarks.items() if holds],
        signal=signal,
        unadapted=pooled.fit(unadapted) if unadapted else pooled.kernel,
    )


@torch.no_grad()
def refit_unadapted(
    context: FitContext, data: AdaptationData, summary: SelectionSummary
) -> nn.Module:
    """Return a finished run's `FitResult.unadapted` again."""
    pooled = PooledData(data.without_sources(summary["ignored_sources"]), context)
    candidates = {
        name: CANDIDATES[name](context) for name in summary["candidates"] if name in CANDIDATES
    }
    best = _best_unadapted(summary["candidates"], candidates)
    return pooled.fit(best) if best and best.applies(pooled) else pooled.kernel


def cost(context: FitContext, sizes: list[int]) -> tuple[FitContext, float, float]:
    """Return the rough cost of `fit`: a network's training, how often, and other operations."""
    n_folds, n_samples = min(max(len(sizes), LEAST_FOLDS), MOST_FOLDS), sum(sizes)
    n_rows = n_samples + n_folds * min(n_samples, fold_rows(n_samples))
    width = context.preprocessor.example().shape[1]
    share = (fold_context(context, n_samples).settings.steps or 0) / (context.settings.steps or 1)
    by_rows = n_rows * (OPERATIONS_A_ROW + OPERATIONS_BY_WIDTH * width**0.5)
    return with_crma(context), 1 + n_folds * share, OPERATIONS_A_FOLD * (n_folds + 1) + by_rows


def _folds(pooled: PooledData, rng: np.random.Generator, *, is_offset: bool) -> list[Fold]:
    # An offset moves a plain model's labels just as label shift would.
    copies_label_shift = pooled.context.metric.is_mean_over_samples and not is_offset
    train_rows = fold_rows(len(pooled.x))
    return make_folds(
        pooled.adaptation,
        rng,
        sketch=pooled.context.preprocessor.sketch,
        n_folds=(LEAST_FOLDS, LEAST_FOLDS if pooled.is_large else MOST_FOLDS),
        train_rows=train_rows,
        test_rows=train_rows // TRAINED_PER_SCORED,
        class_prior_ratio=label_shift.counted_prior_ratio(pooled) if copies_label_shift else None,
    )


def _weights(
    pooled: PooledData,
    validation: CrossValidation,
    prior_log_odds: Mapping[str, float],
    results: dict[str, CandidateSummary],
) -> dict[str, float]:
    """Fit the candidates that have weight, and share it out again whenever one collapses."""
    candidates, usable = validation.candidates, list(validation.outputs)
    while True:
        weights = validation.weights(usable, prior_log_odds)
        adapted = [name for name in weights if candidates[name].uses_target and len(candidates) > 1]
        collapsed = [n for n in adapted if _collapse(pooled, pooled.fit(candidates[n]), EMPTIED)]
        if not collapsed:
            break
        for name in collapsed:
            results[name]["collapsed"] = True
            usable.remove(name)
    for name, weight in weights.items():
        results[name]["weight"] = weight
    return weights


def _collapse(
    pooled: PooledData, model: nn.Module, emptied: float = collapse.EMPTIED
) -> collapse.Collapse | None:
    after, before = (_label_counts(pooled.on_target(each)) for each in (model, pooled.kernel))
    return collapse.between(after, before, pooled.adaptation.class_counts().sum(0), emptied=emptied)


def _label_counts(outputs: Tensor) -> NDArray[np.int64]:
    return outputs.argmax(1).bincount(minlength=outputs.shape[1]).numpy()


def _first_safe_correction(
    ranked: Mapping[Correction, ByFold], outputs: Tensor, pooled: PooledData
) -> Correction:
    def empties_classes(correction: Correction) -> bool:
        ratio = label_shift.class_prior_ratio(outputs, pooled.class_prior(), correction)
        after, before = _label_counts(outputs * ratio), _label_counts(outputs)
        sources, most = pooled.adaptation.class_counts().sum(0), MOST_EMPTIED_BY_CORRECTION
        return bool(collapse.between(after, before, sources, emptied=EMPTIED, most=most))

    return next(each for each in ranked if not (each.towards_target and empties_classes(each)))


def _signals_out_of_range(
    pooled: PooledData, validation: CrossValidation, folds: list[FoldScore]
) -> list[float]:
    """Return the confidence of the models that remove an offset, for a target beyond all folds.

    The others' confidence rises as a target moves out of range.
    """
    furthest = max((fold.distance for fold in folds), default=math.inf)
    if distances.to_sources(pooled.adaptation, pooled.context.preprocessor.sketch) <= furthest:
        return []
    signals = []
    for name, inverse_temperature in validation.inverse_temperatures.items():
        if (candidate := validation.candidates[name]).removes_offset:
            outputs = pooled.on_target(pooled.fit(candidate))
            scaled = temperature_scaled(outputs, inverse_temperature, SMOOTHING).numpy()
            signals.append(validation.metric.expected_score(scaled, scaled.argmax(1)))
    return signals


def _best_unadapted(
    results: Mapping[str, CandidateSummary], candidates: Mapping[str, Candidate]
) -> Candidate | None:
    """Return the best of those that cost little, or that a run fits anyway."""
    names = [
        name
        for name, candidate in candidates.items()
        if not candidate.uses_target and (results[name]["weight"] or not candidate.is_slow)
    ]
    return candidates[max(names, key=lambda n: sum(results[n]["rehearsed"]))] if names else None
