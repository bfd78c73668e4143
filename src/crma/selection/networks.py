"""`auto` for networks that are trained whole: short folds select one way to train."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch

from crma import files, ranks
from crma.config.method_options import CrmaOptions, ViewOptions
from crma.config.options import Options
from crma.data.adaptation import AdaptationData
from crma.data.batches import as_inputs
from crma.diagnostics.estimate import FoldScore
from crma.diagnostics.stability import stability
from crma.io.summary import CandidateSummary
from crma.methods import Method, crma
from crma.methods.ensemble import WeightedEnsemble
from crma.model.fit_context import FitContext
from crma.selection import dominance, propagation
from crma.selection.folds import make_folds, weighted_mean
from crma.selection.result import FitResult, candidate_summary, requested_candidate
from crma.training.inference import probabilities

AUGMENTATIONS = {  # strongest first
    "colour": "warped and recoloured views of the images",
    "shape": "warped views of the samples, with any colours kept",
    "gentle": "slightly moved views of the samples",
    "none": "the samples as they are",
}
N_FOLDS, FOLD_STEPS, TRAIN_ROWS, TEST_ROWS = 2, 250, 100_000, 1000
# Cross-validation would be most of the work for a larger network, or for a shorter run.
MOST_OPERATIONS_A_SAMPLE, LEAST_STEPS = 6e7, 500
# Short runs undersell strong views and self-training, so only a clear loss counts against them.
CLEAR_LOSS = 0.05
# A third of a run's steps, within these bounds, show whether one class dominates the target.
PILOT_SHARE, LEAST_PILOT_STEPS, MOST_PILOT_STEPS = 3, 30, 250
UNADAPTED_COST = 0.45  # of a step, against one that adapts
EXCLUDED_SHARE = 1e-3  # A source with a smaller share in the prediction counts as excluded.


@dataclass(frozen=True)
class Consistency:
    """Training on strongly augmented views, with or without the target's pseudo labels."""

    adapts: bool
    augmentation: str = "none"

    @property
    def name(self) -> str:
        suffix = "" if self.augmentation == "none" else f"-{self.augmentation}"
        return ("adapted" if self.adapts else "unadapted") + suffix

    @property
    def description(self) -> str:
        how = "that learns the sources and its surest target labels"
        how = how if self.adapts else "trained on the sources alone,"
        return f"a network {how} from {AUGMENTATIONS[self.augmentation]}"

    def configure(self, context: FitContext) -> FitContext:
        options = ViewOptions(self.augmentation).completed(context.settings.steps or 1)
        return context.with_method("crma-views" if self.adapts else "source-views", options)

    def train(self, context: FitContext, data: AdaptationData) -> Method:
        return self.configure(context).train(data)


@dataclass(frozen=True)
class FineTuning:
    """CRMA itself. On a pretrained network, strong views confirm too many wrong labels."""

    adapts: bool

    @property
    def name(self) -> str:
        return "crma" if self.adapts else "source-only"

    @property
    def description(self) -> str:
        how = "by CRMA, with its labels smoothed over the target"
        return f"a pretrained network, fine-tuned {how if self.adapts else 'on the sources alone'}"

    def configure(self, context: FitContext) -> FitContext:
        if not self.adapts:
            return context.with_method("source-only", Options())
        warmup = context.preprocessor.warmup(context.settings, context.settings.steps or 1)
        return context.with_method("crma", crma.completed(CrmaOptions(), context.settings, warmup))

    def train(self, context: FitContext, data: AdaptationData) -> Method:
        method = self.configure(context).train(data)
        if self.adapts and not method.collapse:
            batch_size = context.preprocessor.inference_batch_size
            propagation.teach_heads(method, data, context.settings.seed, batch_size)
        return method


Recipe = Consistency | FineTuning


class Selection(NamedTuple):
    name: str
    scores: dict[str, list[float]]  # of each recipe that was tried, in each fold
    folds: list[FoldScore]  # of the selected one


def fit(context: FitContext, data: AdaptationData) -> FitResult:
    recipes, remarks = {recipe.name: recipe for recipe in _recipes(context)}, []
    only = requested_candidate(context.settings, recipes)
    if only or context.settings.fine_tunes:
        selection = Selection(only or FineTuning(adapts=True).name, {}, [])
    elif not (selection := _resumed_selection(context, data)).scores:
        remarks.append(
            f"It was not cross-validated. That is skipped for a run of under {LEAST_STEPS} steps, "
            "for a large network, and for very few samples."
        )
    recipe = recipes[selection.name]
    if recipe.adapts and not only and _one_class_dominates(context, recipe, data):
        recipe = replace(recipe, adapts=False)
        remarks.append(
            "Most of the target seems to be of one class, which adaptation would break up, so the "
            "model is not adapted."
        )
    results = {
        name: _summary(recipes[name], selection) for name in [*selection.scores, recipe.name]
    }
    method = recipe.train(context, data)
    resumed_seconds = method.resumed_seconds
    if recipe.adapts and method.collapse:
        context.reporter.info(
            "Adaptation put the target into too few classes. Training without it."
        )
        results[recipe.name]["collapsed"], recipe = True, replace(recipe, adapts=False)
        results.setdefault(recipe.name, _summary(recipe, selection))
        first = context.checkpoint
        second = first and first.with_stem(f"{first.stem}-unadapted")
        method = recipe.train(replace(context, checkpoint=second), data)
        resumed_seconds += method.resumed_seconds
    results[recipe.name]["weight"] = 1

    shares = zip(data.sources, method.shares() or (), strict=False)
    excluded = [source.name for source, share in shares if share < EXCLUDED_SHARE]
    is_telling = [fold.held_out not in excluded for fold in selection.folds]
    for result in results.values():  # Labels that are noise can score nothing.
        result["rehearsed"] = list(compress(result["rehearsed"], is_telling))
    ensemble = WeightedEnsemble({recipe.name: method}, data.n_classes).to(context.device).eval()
    ratio = torch.from_numpy(data.smoothed_shares()) ** -context.metric.exponent_towards_uniform()
    ensemble.class_prior_ratio.copy_(ratio)
    ensemble.collapse, ensemble.resumed_seconds = method.collapse, resumed_seconds
    return FitResult(
        ensemble,
        members={recipe.name: recipe.configure(context).member_spec(data)},
        candidates=results,
        folds=list(compress(selection.folds, is_telling)),
        excluded_sources=excluded,
        remarks=remarks,
        risk_ratio=1 / ratio,
    )


def cost(context: FitContext, sizes: list[int]) -> tuple[FitContext, float, float]:
    """Return the rough cost of `fit`: a network's training, how often, and nothing else."""
    augmentations = _augmentations(context)
    recipe = (
        FineTuning(True) if context.settings.fine_tunes else Consistency(True, augmentations[0])
    )
    trial_steps = N_FOLDS * _fold_steps(context) * (1 + len(augmentations)) + _pilot_steps(context)
    times = 1 + UNADAPTED_COST * trial_steps / (context.settings.steps or 1)
    return recipe.configure(context), times, 0


def _augmentations(context: FitContext) -> list[str]:
    preprocessor = context.preprocessor
    if not (preprocessor.is_augmented and context.settings.augment):
        return ["none"]
    return ["colour"] * preprocessor.gives_colours + ["shape", "gentle"]


def _recipes(context: FitContext) -> list[Recipe]:
    both = (False, True)
    fine_tuning = [FineTuning(adapts) for adapts in both if context.settings.fine_tunes]
    return [
        *(Consistency(a, augmentation) for augmentation in _augmentations(context) for a in both),
        *fine_tuning,
    ]


def _summary(recipe: Recipe, selection: Selection) -> CandidateSummary:
    return candidate_summary(
        recipe.description, recipe.adapts, selection.scores.get(recipe.name, ())
    )


def _fold_steps(context: FitContext) -> int:
    """Return 0 if the network is too large to cross-validate, or the run too short."""
    if (context.settings.steps or 0) < LEAST_STEPS or context.settings.finetune:
        return 0
    from torch.utils.flop_counter import FlopCounterMode  # slow to import

    example = as_inputs(context.preprocessor.example())
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        network = context.spec.build_extractor(context.extractor).module.eval()
        with FlopCounterMode(display=False) as counter:
            network(example)
    return 0 if counter.get_total_flops() / len(example) > MOST_OPERATIONS_A_SAMPLE else FOLD_STEPS


def _pilot_steps(context: FitContext) -> int:
    """A fine-tuned network has no pilot, since it can send most of a mixed target to one class."""
    steps = min((context.settings.steps or 0) // PILOT_SHARE, MOST_PILOT_STEPS)
    return steps if steps >= LEAST_PILOT_STEPS and not context.settings.fine_tunes else 0


def _one_class_dominates(context: FitContext, recipe: Recipe, data: AdaptationData) -> bool:
    if not (steps := _pilot_steps(context)):
        return False
    with context.reporter.task("Looking at the target's classes", 1, counts=False) as advance:
        pilot = replace(recipe, adapts=False).train(context.for_trial(steps=steps), data)
        advance(1)
    batch_size = context.preprocessor.inference_batch_size
    return dominance.one_class_dominates(pilot, data, context.settings.seed, batch_size)


def _resumed_selection(context: FitContext, data: AdaptationData) -> Selection:
    """The selection is kept beside the checkpoint, so that a resumed run does not repeat it."""
    file = context.checkpoint and context.checkpoint.with_suffix(".json")
    if content := ranks.broadcast_bytes(file.read_bytes() if file and file.exists() else b""):
        name, scores, folds = json.loads(content)
        return Selection(name, scores, [FoldScore(*fold.values()) for fold in folds])
    name, scores, folds = selection = _select(context, data)
    if file:
        files.write(file, files.json_bytes([name, scores, [*map(asdict, folds)]]))
    return selection


def _select(context: FitContext, data: AdaptationData) -> Selection:
    """Select the strongest augmentation that does no clear harm, and adapt unless that does."""
    steps, augmentations, preprocessor = (
        _fold_steps(context),
        _augmentations(context),
        context.preprocessor,
    )
    folds = steps and make_folds(
        data,
        np.random.default_rng(context.settings.seed),
        sketch=preprocessor.sketch,
        metric=context.metric,
        n_folds=(N_FOLDS, N_FOLDS),
        train_rows=TRAIN_ROWS,
        test_rows=TEST_ROWS,
    )
    if not folds:
        return Selection(
            Consistency(True, "shape" if "shape" in augmentations else "none").name, {}, []
        )
    trial, metric, results = (
        context.for_trial(steps=steps),
        context.metric,
        dict[str, list[FoldScore]](),
    )

    n_fits = len(folds) * (len(augmentations) + 2)
    with context.reporter.task("Cross-validating", n_fits, counts=False) as advance:

        @cache
        def score(recipe: Consistency) -> float:
            by_fold = results[recipe.name] = []
            for fold in folds:
                method, x = recipe.train(trial, fold.data), fold.held_out.x
                outputs = probabilities(method, x, preprocessor.inference_batch_size)
                signal = stability(method, x, outputs, preprocessor=preprocessor, metric=metric)
                by_fold.append(
                    fold.scored(metric.score(fold.held_out.y, outputs), signal, preprocessor.sketch)
                )
                advance(1 + recipe.adapts)
            return ranks.broadcast(weighted_mean([each.score for each in by_fold], folds))

        enough = score(Consistency(False, augmentations[-1])) - CLEAR_LOSS
        augmentation = next(
            augmentation
            for augmentation in augmentations
            if score(Consistency(False, augmentation)) >= enough
        )
        adapts = (
            score(Consistency(True, augmentation))
            >= score(Consistency(False, augmentation)) - CLEAR_LOSS
        )
    name = Consistency(adapts, augmentation).name
    return Selection(
        name, {n: [f.score for f in by_fold] for n, by_fold in results.items()}, results[name]
    )
