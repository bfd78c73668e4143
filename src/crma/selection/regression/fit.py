"""Fitting a regression. Every method is cross-validated, since the intervals need its errors."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from crma import files, ranks
from crma.config.registry import AUTO, METHODS, REGRESSORS
from crma.data.adaptation import AdaptationData
from crma.data.domain import DomainData
from crma.data.finding import Finding
from crma.data.purposes import CORRECT
from crma.diagnostics import regression_assessment
from crma.diagnostics.assessment import target_sample
from crma.diagnostics.intervals import HeldOut, PredictionIntervals
from crma.diagnostics.mixture import stacking_weights
from crma.diagnostics.regression_assessment import RegressionAssessment
from crma.errors import plural
from crma.io.summary import CandidateSummary
from crma.methods.ensemble import RegressionEnsemble
from crma.model.fit_context import FitContext
from crma.selection import folds as folding
from crma.selection import vectors
from crma.selection.candidates.pooled import TRAINED_PER_SCORED, fold_rows
from crma.selection.decision import LEAST_TO_ADAPT
from crma.selection.folds import Fold
from crma.selection.parallel import in_parallel
from crma.selection.regression import networks, ridges, site_correction, site_trend
from crma.selection.regression.base import RegressionCandidate, RegressionData
from crma.selection.result import Fitted, candidate_summary, requested_candidate
from crma.selection.weighting import without_slight
from crma.tasks.error_metrics import ErrorMetric
from crma.tasks.regression import Regression
from crma.training.inference import probabilities

Candidates = Mapping[str, RegressionCandidate]
Outputs = dict[str, Tensor]  # each candidate's, for the same rows, [N]

STACKING_PENALTY = 0.1  # It shares the weight among like candidates.
FEW = 0.2  # of the target's labels
NETWORK_FOLDS, NETWORK_ROWS = 2, 100_000  # for a network that is trained whole


@dataclass(frozen=True)
class RegressionResult(Fitted):
    held_out: list[HeldOut] = field(default_factory=list)
    assumed_shift: float = 0  # of the predictions, from what the rows alone would say

    @property
    def fold_names(self) -> list[str]:
        return [fold.name for fold in self.held_out]

    def assess(
        self, context: FitContext, data: AdaptationData, findings: Sequence[Finding] = ()
    ) -> RegressionAssessment:
        return regression_assessment.assess(
            self.classifier,
            data,
            self.held_out,
            preprocessor=context.preprocessor,
            metric=cast(ErrorMetric, context.metric),
            findings=[*findings, *self.findings],
            site_offset=self.site_offset,
            assumed_shift=self.assumed_shift,
        )


@torch.no_grad()
@ranks.alone()
def fit(context: FitContext, data: AdaptationData) -> RegressionResult:
    """The target's labelled samples are kept from the candidates, to correct their ensemble."""
    # Labels that were chosen for being far off would pass for an offset of the whole target.
    labelled = data.target_labels
    labelled = labelled and labelled.subset(
        labelled.rows[labelled.purposes[labelled.rows] != CORRECT]
    )
    data = data.without_target_labels()
    whole = RegressionData(data, context, is_fold=False)
    candidates, folds = _applicable(whole), _folds(whole)
    parts = [RegressionData(fold.data, context, is_fold=True) for fold in folds]
    by_fold = _cross_validated(candidates, folds, parts, context)
    errors = [
        _errors(f, outputs, bool(labelled)) for f, outputs in zip(folds, by_fold, strict=True)
    ]
    weights = _weights(candidates, errors, folds, lone=not context.spec.architecture.takes_vectors)
    members = _fitted({name: candidates[name] for name in weights}, [whole])[0]
    ensemble = RegressionEnsemble(members)
    ensemble.weights = torch.tensor([*weights.values()])
    ensemble.resumed_seconds = sum(getattr(m, "resumed_seconds", 0) for m in members.values())
    held_out = [
        HeldOut(
            name=fold.held_out.name,
            whole_source=fold.whole_source,
            weight=fold.weight,
            distance=fold.distance(context.preprocessor.sketch),
            outputs=ensemble.combined(torch.stack([outputs[name] for name in weights])),
            y=_outcomes(fold.held_out),
        )
        for fold, outputs in zip(folds, by_fold, strict=True)
    ]
    results = _summaries(candidates, weights, by_fold, held_out, whole)
    ensemble, remarks = ensemble.to(context.device).eval(), list[str]()
    findings: list[Finding] = []
    if len(candidates) > 1 and len(data.target) >= LEAST_TO_ADAPT:
        held_out, remarks = _follow_trend(ensemble, held_out, parts, whole)
    site_offset = float(ensemble.offset)
    if labelled:
        held_out, n_outliers = _correct(ensemble, labelled, held_out, whole)
        findings = [_of_outliers(n_outliers, len(labelled))] if n_outliers else []
        remarks.append(f"It was then corrected by its errors on {len(labelled):,} target labels.")
    if not folds:
        remarks.append("The sources have too few samples, or subjects, to cross-validate on.")
    return RegressionResult(
        ensemble.to(context.device),
        members={n: candidates[n].member_spec(model, whole) for n, model in members.items()},
        candidates=results if context.settings.method == AUTO else {},
        remarks=remarks,
        site_offset=site_offset,
        assumed_shift=site_offset - _removed_by_centring(candidates, weights, whole),
        held_out=held_out,
        findings=findings,
    )


def cost(context: FitContext, sizes: list[int]) -> tuple[FitContext, float, float]:
    """Return the rough cost of `fit`: a network's training, how often, and other operations."""
    takes_vectors = context.spec.architecture.takes_vectors
    network = networks.CrmaNetwork().configure(context)
    if context.settings.method == AUTO and takes_vectors:
        return network, 0, vectors.cost(context, sizes)[2]
    n_folds = min(max(len(sizes), vectors.LEAST_FOLDS), vectors.MOST_FOLDS)
    # Without adaptation, a step costs about half as much.
    n_trials = (n_folds if takes_vectors else NETWORK_FOLDS) * (
        1.5 if context.settings.method == AUTO else 1
    )
    return network, 1 + n_trials * networks.fold_steps(context) / (context.settings.steps or 1), 0


def _applicable(data: RegressionData) -> dict[str, RegressionCandidate]:
    settings, adapts = data.context.settings, len(data.adaptation.target) >= LEAST_TO_ADAPT
    if settings.method != AUTO:
        sees_target = METHODS[settings.method].sees_target
        return {
            settings.method: (networks.CrmaNetwork if sees_target else networks.UnadaptedNetwork)()
        }
    takes_vectors = data.context.spec.architecture.takes_vectors
    candidates = {
        name: candidate
        for name, cls in REGRESSORS.items()
        if (takes_vectors or issubclass(cls, networks.CrmaNetwork))
        and (adapts or not cls.uses_target)
        and (candidate := cls()).applies(data)
    }
    only = requested_candidate(settings, candidates)
    return {only: candidates[only]} if only else candidates


def _folds(data: RegressionData) -> list[Fold]:
    rows, n_folds = fold_rows(sum(data.sizes)), (vectors.LEAST_FOLDS, vectors.MOST_FOLDS)
    takes_vectors = data.context.spec.architecture.takes_vectors
    return folding.make_folds(
        data.adaptation,
        np.random.default_rng(data.seed),
        sketch=data.context.preprocessor.sketch,
        metric=data.context.metric,
        n_folds=n_folds if takes_vectors else (NETWORK_FOLDS, NETWORK_FOLDS),
        train_rows=rows if takes_vectors else NETWORK_ROWS,
        test_rows=rows // TRAINED_PER_SCORED,
    )


def _cross_validated(
    candidates: Candidates, folds: list[Fold], parts: list[RegressionData], context: FitContext
) -> list[Outputs]:
    """The outputs are kept beside a network's checkpoint, so a resumed run does not repeat them."""
    has_network = not all(candidate.is_thread_safe for candidate in candidates.values())
    file = context.checkpoint.with_suffix(".json") if context.checkpoint and has_network else None
    if file and file.exists():
        saved = json.loads(file.read_bytes())
        return [{name: torch.tensor(x) for name, x in outputs.items()} for outputs in saved]
    batch_size = context.preprocessor.inference_batch_size
    with context.reporter.task("Cross-validating", 1, counts=False) as advance:
        models = _fitted(candidates, parts)
        advance(1)
    by_fold = [
        {
            name: torch.from_numpy(probabilities(model, fold.held_out.x, batch_size)[:, 0])
            for name, model in by_name.items()
        }
        for fold, by_name in zip(folds, models, strict=True)
    ]
    if file:
        lists = [{name: x.tolist() for name, x in outputs.items()} for outputs in by_fold]
        files.write(file, json.dumps(lists).encode())
    return by_fold


def _fitted(candidates: Candidates, parts: list[RegressionData]) -> list[dict[str, nn.Module]]:
    jobs = [(c, data) for data in parts for c in candidates.values() if c.is_thread_safe]
    models = dict(zip(jobs, in_parallel(lambda job: job[0].fit(job[1]), jobs), strict=True))
    return [
        {n: models[c, data] if c.is_thread_safe else c.fit(data) for n, c in candidates.items()}
        for data in parts
    ]


def _outcomes(domain: DomainData) -> Tensor:
    return torch.from_numpy(domain.outcomes[domain.rows])


def _errors(fold: Fold, outputs: Outputs, without_offset: bool) -> Tensor:
    """Return each candidate's errors, [C, N]. An offset is none if target labels will remove it."""
    errors = torch.stack([*outputs.values()]).double() - _outcomes(fold.held_out)
    return errors - errors.mean(1, keepdim=True) * without_offset


def _weights(
    candidates: Candidates, errors: list[Tensor], folds: list[Fold], *, lone: bool
) -> dict[str, float]:
    """Return the weights of the mean that does best in the folds, or else the `lone` best one's."""
    if not folds:
        safe = [name for name in ("ridge", "source-only") if name in candidates]
        return {next(iter(safe or candidates)): 1.0}
    grams = [(each @ each.T).numpy() / each.shape[1] for each in errors]
    # Each fold counts by the errors' ratios, or one hard source would decide alone.
    relative = [gram / (gram.diagonal().min() + 1e-9) for gram in grams]
    gram = np.average(relative, axis=0, weights=[fold.weight for fold in folds])
    squared = gram.diagonal()
    if lone:
        return {[*candidates][squared.argmin()]: 1.0}
    # A poor candidate may cancel another's errors in a few folds by luck, so it is penalised more.
    penalties = STACKING_PENALTY * squared.min() + squared - squared.min()
    weights = without_slight(stacking_weights(gram, penalties))
    return {name: w for name, w in zip(candidates, weights.tolist(), strict=True) if w}


def _summaries(
    candidates: Candidates,
    weights: Mapping[str, float],
    by_fold: list[Outputs],
    folds: list[HeldOut],
    data: RegressionData,
) -> dict[str, CandidateSummary]:
    """Each candidate is scored on the values that it would give as the whole model."""
    results, metric = {}, cast(ErrorMetric, data.context.metric)
    for name, candidate in candidates.items():
        alone = [
            replace(fold, outputs=nn.functional.pad(outputs[name][:, None], (0, 1)))
            for fold, outputs in zip(folds, by_fold, strict=True)
        ]
        intervals = PredictionIntervals.fit(alone, data.task, metric) if alone else None
        scores = [intervals.error(fold, data.task, metric) for fold in alone] if intervals else []
        results[name] = candidate_summary(candidate.description, candidate.uses_target, scores)
        results[name]["weight"] = weights.get(name, 0)
    return results


def _follow_trend(
    ensemble: RegressionEnsemble,
    folds: list[HeldOut],
    parts: list[RegressionData],
    whole: RegressionData,
) -> tuple[list[HeldOut], list[str]]:
    """Move the ensemble by the offset that the folds predict. Return the folds, and any remark."""
    batch_size = whole.context.preprocessor.inference_batch_size
    outputs = probabilities(ensemble, target_sample(whole.adaptation), batch_size)
    leads = [
        float(fold.outputs[:, 0].mean() - part.mean_outcome)
        for fold, part in zip(folds, parts, strict=True)
    ]
    target_lead = float(outputs[:, 0].mean() - float(whole.mean_outcome))
    offset, folds = site_trend.fit(folds, leads, target_lead)
    ensemble.offset.fill_(offset)
    remark = _about_trend(ensemble, torch.from_numpy(outputs[:, 0]), whole.task)
    return folds, [remark] * bool(offset)


def _about_trend(ensemble: RegressionEnsemble, outputs: Tensor, task: Regression) -> str:
    """`outputs` are the target's before the move."""
    change = float((task.decode(outputs + ensemble.offset.cpu()) - task.decode(outputs)).median())
    moved, too, level = ("raised", "low", "high") if change > 0 else ("lowered", "high", "low")
    return (
        f"Its predictions were {moved} by about {ErrorMetric.shown(abs(change))}: where a held-out "
        f"source had {level} predictions, as the target has, they were still too {too}."
    )


def _removed_by_centring(
    candidates: Candidates, weights: Mapping[str, float], data: RegressionData
) -> float:
    """Return how much higher the mean prediction would be if no member centred the target."""
    share = sum(weight for name, weight in weights.items() if candidates[name].removes_offset)
    if not share:
        return 0
    plain = ridges.RidgeRegression().fit(data)(data.target).mean()
    return share * float(plain - data.mean_outcome)


def _correct(
    ensemble: RegressionEnsemble, labelled: DomainData, folds: list[HeldOut], data: RegressionData
) -> tuple[list[HeldOut], int]:
    """Return the folds with the errors that are then expected, and how many labels were unused."""
    context = data.context
    labelled = labelled.subsample(site_correction.MOST_LABELS, np.random.default_rng(data.seed))
    outputs = probabilities(ensemble, labelled.x, context.preprocessor.inference_batch_size)
    has_function = context.spec.architecture.takes_vectors and data.width <= ridges.WIDEST_KERNEL
    offset, ensemble.slope, function, held_out, n_outliers = site_correction.fit(
        torch.from_numpy(outputs),
        torch.from_numpy(labelled.x),
        _outcomes(labelled),
        folds,
        ridges.kernel(data) if has_function else None,
    )
    ensemble.offset = offset + ensemble.slope * ensemble.offset.cpu()
    ensemble.correction = function or ensemble.correction
    return held_out, n_outliers


def _of_outliers(n_outliers: int, n_labels: int) -> Finding:
    text = (
        f"Passed over {n_outliers:,} of the {plural(n_labels, 'target label')}, for lying far from "
        "what the model and the other labels suggest. Look for typing mistakes or other units, or "
        "label more samples."
    )
    return Finding("target labels", text, "doubtful" if n_outliers > FEW * n_labels else "ok")
