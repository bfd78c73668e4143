"""`auto` for tables and embeddings: an ensemble of the candidates that cross-validate well."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from crma import ranks
from crma.config.registry import CANDIDATES
from crma.data.adaptation import AdaptationData
from crma.data.finding import Finding
from crma.io.summary import CandidateSummary, SelectionSummary
from crma.methods.ensemble import WeightedEnsemble
from crma.model.fit_context import FitContext
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.network import warm_started
from crma.selection.candidates.pooled import TRAINED_PER_SCORED, PooledData, fold_rows
from crma.selection.cross_validation import CrossValidation, fold_context, fold_outputs
from crma.selection.decision import LEAST_TO_ADAPT, Contest
from crma.selection.folds import Fold, make_folds
from crma.selection.noisy_sources import noisy_sources
from crma.selection.result import FitResult, candidate_summary, requested_candidate

LEAST_FOLDS, MOST_FOLDS = 2, 4  # The nearest sources tell most, and each fold takes time.
# The shallow candidates' time, as the operations that a product of matrices would do in it.
OPERATIONS_A_FOLD, OPERATIONS_A_ROW, OPERATIONS_BY_WIDTH = 1.2e11, 1e7, 1e6
MISCENTRED = Finding(
    "centring",
    "The chosen candidate centres the target, which moves it away from the classes. If its class "
    "shares differ from the sources', many labels are wrong. Leave out --set only, to let the run "
    "choose.",
    "doubtful",
)


@torch.no_grad()
@ranks.alone()
def fit(context: FitContext, data: AdaptationData) -> FitResult:
    rng = np.random.default_rng(context.settings.seed)
    excluded = noisy_sources(data, rng)
    pooled = PooledData(data.without_sources(excluded), context)
    candidates = applicable(pooled)
    if only := requested_candidate(context.settings, candidates):
        candidates = {only: candidates[only]}
    folds = folds_of(pooled, rng)
    validation = CrossValidation(folds, fold_outputs(candidates, folds, pooled), context.metric)
    contest = Contest(
        candidates, pooled, validation, lambda n: pooled.on_target(pooled.fit(candidates[n]))
    )
    decision = contest.decide()

    weights = decision.weights
    ensemble = WeightedEnsemble({n: pooled.fit(candidates[n]) for n in weights}, data.n_classes)
    ensemble.weights = torch.tensor([*weights.values()])
    ensemble.inverse_temperatures = torch.tensor(
        [validation.inverse_temperatures.get(n, 1.0) for n in weights]
    )
    ensemble.class_prior_ratio = decision.class_prior_ratio
    ensemble.resumed_seconds = sum(getattr(m, "resumed_seconds", 0) for m in pooled.models.values())
    if only:  # Nothing can take its place, so the verdict must tell of any collapse.
        ensemble.collapse = contest.collapsed.get(only)

    results = {}
    for name, each in candidates.items():
        result = results[name] = candidate_summary(
            each.description, each.uses_target, contest.scores[name]
        )
        result["weight"] = weights.get(name, 0)
        result["collapsed"] = each.uses_target and name in contest.collapsed.keys() - weights.keys()
    remarks = {
        f"A target of under {LEAST_TO_ADAPT} samples is too small to adapt to.": not contest.adapts,
        "The sources have too few samples, or subjects, to cross-validate on.": not folds,
        "Its labels favour the rarer classes.": decision.correction.towards_uniform
        and not context.settings.sets_threshold,
    }
    unadapted = _best_unadapted(results, candidates)
    return FitResult(
        ensemble.to(context.device).eval(),
        members={n: candidates[n].member_spec(m, pooled) for n, m in ensemble.members.items()},
        candidates=results,
        folds=decision.folds,
        excluded_sources=excluded,
        findings=[MISCENTRED] if only and contest.centring_misfits(only) else [],
        remarks=[remark for remark, holds in remarks.items() if holds],
        prospects=decision.prospects,
        of_auc=decision.of_auc,
        risk_ratio=decision.risk_ratio,
        towards_uniform=decision.correction.towards_uniform,
        unadapted=pooled.fit(unadapted) if unadapted else pooled.kernel,
    )


def applicable(pooled: PooledData) -> dict[str, Candidate]:
    adapts = len(pooled.target) >= LEAST_TO_ADAPT
    return {
        name: candidate
        for name, cls in CANDIDATES.items()
        if (adapts or not cls.uses_target) and (candidate := cls(pooled.context)).applies(pooled)
    }


def folds_of(pooled: PooledData, rng: np.random.Generator) -> list[Fold]:
    train_rows = fold_rows(len(pooled.x))
    return make_folds(
        pooled.adaptation,
        rng,
        sketch=pooled.context.preprocessor.sketch,
        metric=pooled.context.metric,
        n_folds=(LEAST_FOLDS, LEAST_FOLDS if pooled.is_large else MOST_FOLDS),
        train_rows=train_rows,
        test_rows=train_rows // TRAINED_PER_SCORED,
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
    return warm_started(context), 1 + n_folds * share, OPERATIONS_A_FOLD * (n_folds + 1) + by_rows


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
