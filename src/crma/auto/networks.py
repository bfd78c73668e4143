"""`auto` for networks that are trained whole: short rehearsals choose one way to train."""

import json
from dataclasses import asdict, replace
from functools import cache
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from crma import defaults, files, ranks
from crma.auto import blending, dominance, propagation, rehearsals
from crma.auto.outcome import Candidate, Outcome, asked_for
from crma.blueprint import Member
from crma.data.batches import as_inputs
from crma.data.task import Task
from crma.fitting import Fitting
from crma.inputs import Pixels
from crma.methods.blend import Blend
from crma.options import CrmaOptions, Options, ViewOptions
from crma.progress import Reporter
from crma.training.inference import probabilities
from crma.trust import steadiness
from crma.trust.estimate import Check

VIEWS = {  # boldest first
    "colour": "warped and recoloured views of the images",
    "shape": "warped views of the images, with their colours kept",
    "gentle": "slightly moved views of the images",
    "none": "the samples as they are",
}
# In place of a level of views. On a pretrained network, they confirm too many wrong labels.
PRETRAINED = "pretrained"
TIMES, STEPS = 2, 250  # of rehearsal
MOST_OPERATIONS = 6e7  # for one sample, of a network that is rehearsed
LEAST_STEPS = 500  # of a run that is rehearsed. In a shorter one, that would be most of the work.
# Short runs undersell strong views and self-training, so only a clear loss counts against them.
CLEAR_LOSS = 0.05
# A third of a run's steps, within these bounds, show whether one class dominates the target.
LEAST_PILOT_STEPS, MOST_PILOT_STEPS = 30, 250
UNADAPTED_COST = 0.45  # of a step, against one that adapts
SILENT = 1e-3  # a source's share in the prediction


def rehearsal_steps(fitting: Fitting) -> int:
    """0 if the network is too costly to rehearse, or the run too short."""
    assert fitting.settings.steps
    if fitting.settings.steps < LEAST_STEPS or fitting.settings.finetune:
        return 0
    from torch.utils.flop_counter import FlopCounterMode  # slow to import

    blueprint = fitting.blueprint
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        network = blueprint.architecture.build(blueprint.inputs, False, fitting.extractor).module
        with FlopCounterMode(display=False) as counter:
            network.eval()(as_inputs(example := blueprint.inputs.example()))
    costly = counter.get_total_flops() / len(example) > MOST_OPERATIONS
    return 0 if costly else STEPS


def work(fitting: Fitting) -> tuple[Fitting, float, float]:
    level = PRETRAINED if _is_fine_tuned(fitting) else levels(fitting)[0]
    rehearsed = TIMES * rehearsal_steps(fitting) * (1 + len(levels(fitting)))
    extra = UNADAPTED_COST * (rehearsed + _pilot_steps(fitting))
    return _using(fitting, level, True), 1 + extra / (fitting.settings.steps or 1), 0


def _pilot_steps(fitting: Fitting) -> int:
    """A fine-tuned network has no pilot: it can send most of a mixed target to one class."""
    steps = min((fitting.settings.steps or 0) // 3, MOST_PILOT_STEPS)
    return steps if steps >= LEAST_PILOT_STEPS and not _is_fine_tuned(fitting) else 0


def _one_class_dominates(fitting: Fitting, level: str, task: Task, reporter: Reporter) -> bool:
    if not (steps := _pilot_steps(fitting)):
        return False
    settings, at_once = fitting.settings, fitting.blueprint.inputs.in_a_pass
    pilot = _using(replace(fitting, settings=replace(settings, steps=steps)), level, False)
    with reporter.task("Looking at the target's classes", 1, counts=False) as advance:
        method, _ = pilot.train(task)
        advance(1)
    return dominance.one_class_dominates(method, task, settings.seed, at_once)


def levels(fitting: Fitting) -> list[str]:
    images = isinstance(fitting.blueprint.inputs, Pixels) and fitting.settings.augment
    return list(VIEWS)[:3] if images else ["none"]


def _is_fine_tuned(fitting: Fitting) -> bool:
    return fitting.settings.finetune and fitting.settings.pretrained


def _name(level: str, adapted: bool) -> str:
    if level == PRETRAINED:
        return "crma" if adapted else "source-only"
    return ("adapted" if adapted else "unadapted") + f"-{level}" * (level != "none")


def _candidate(level: str, adapted: bool) -> Candidate:
    if level == PRETRAINED:
        how = (
            "by CRMA, with its labels smoothed over the target"
            if adapted
            else "on the sources alone"
        )
        return Candidate(f"a pretrained network, fine-tuned {how}", adapted)
    how = (
        "that learns the sources and its surest target labels"
        if adapted
        else "trained on the sources alone,"
    )
    return Candidate(f"a network {how} from {VIEWS[level]}", adapted)


def _using(fitting: Fitting, level: str, adapted: bool) -> Fitting:
    settings = fitting.settings
    if level == PRETRAINED and adapted:
        warmup = defaults.warmup(settings, fitting.blueprint.inputs, settings.steps or 1)
        return fitting.using("crma", CrmaOptions(warmup=warmup))
    if level == PRETRAINED:
        return fitting.using("source-only", Options())
    options = ViewOptions(level).completed(fitting.settings.steps or 1)
    return fitting.using("crma-views" if adapted else "source-views", options)


def train(fitting: Fitting, task: Task, reporter: Reporter, saved: Path | None) -> Outcome:
    offered = [*levels(fitting), *[PRETRAINED] * _is_fine_tuned(fitting)]
    ways = {_name(level, a): (level, a) for level in offered for a in (False, True)}
    scores, checks, remarks = dict[str, list[float]](), list[Check](), []
    chosen = only = asked_for(fitting.settings, list(ways))
    if chosen is None and _is_fine_tuned(fitting):
        chosen = _name(PRETRAINED, True)
    if chosen is None:
        chosen, scores, checks = _rehearsed(fitting, task, reporter, saved)
        if not scores:
            remarks.append("Nothing was rehearsed: that takes a small network, and a full run.")
    level, adapted = ways[chosen]
    if adapted and not only and _one_class_dominates(fitting, level, task, reporter):
        chosen, adapted = _name(level, False), False
        remarks.append(
            "Most of the target seems to be of one class, which adaptation would break up, so the "
            "model is not adapted."
        )
    found = {
        n: replace(_candidate(*ways[n]), rehearsed=scores.get(n, [])) for n in [*scores, chosen]
    }
    final = _using(fitting, level, adapted)
    method, earlier = final.train(task, reporter, saved)
    if adapted and method.collapse:
        reporter.say("Adaptation gathered the target into too few classes. Training without it.")
        found[chosen].collapsed, chosen = True, _name(level, False)
        found.setdefault(chosen, _candidate(level, False))
        again = saved and saved.with_stem(f"{saved.stem}-unadapted")
        final = _using(fitting, level, False)
        method, more = final.train(task, reporter, again)
        earlier += more
    elif adapted and level == PRETRAINED:
        at_once = fitting.blueprint.inputs.in_a_pass
        propagation.teach_heads(method, task, fitting.settings.seed, at_once)
    found[chosen].weight = 1
    shares = zip(task.sources, method.shares() or (), strict=False)
    ignored = [source.name for source, share in shares if share < SILENT]
    kept = [check.hidden not in ignored for check in checks]  # noise can score nothing
    for candidate in found.values():
        candidate.rehearsed = list(compress(candidate.rehearsed, kept))
    blend = Blend({chosen: method}, task.classes).to(fitting.device).eval()
    blend.collapse = method.collapse
    return Outcome(
        blend,
        earlier,
        {chosen: Member.of(method, final.settings.method_options, task)},
        found,
        list(compress(checks, kept)),
        ignored,
        remarks,
    )


Findings = tuple[str, dict[str, list[float]], list[Check]]


def _rehearsed(fitting: Fitting, task: Task, reporter: Reporter, saved: Path | None) -> Findings:
    """The choice, the scores and the checks. They are kept beside the checkpoint."""
    kept = saved and saved.with_suffix(".json")
    if content := ranks.share(kept.read_bytes() if kept and kept.exists() else b""):
        chosen, scores, checks = json.loads(content)
        return chosen, scores, [Check(**check) for check in checks]
    chosen, scores, checks = _rehearse(fitting, task, reporter)
    if kept:
        files.write(kept, files.json_bytes([chosen, scores, [*map(asdict, checks)]]))
    return chosen, scores, checks


def _rehearse(fitting: Fitting, task: Task, reporter: Reporter) -> Findings:
    settings, steps, tried = fitting.settings, rehearsal_steps(fitting), levels(fitting)
    rng, balanced = np.random.default_rng(settings.seed), settings.metric == "balanced"
    planned = rehearsals.plan(task, rng, (TIMES, TIMES), (100_000, 1000)) if steps else []
    if not planned:
        return _name("shape" if "shape" in tried else "none", True), {}, []
    short = replace(fitting, settings=replace(settings, steps=steps))
    checks: dict[str, list[Check]] = {}
    at_once = fitting.blueprint.inputs.in_a_pass

    with reporter.task("Rehearsing", len(planned) * (len(tried) + 2), counts=False) as advance:

        @cache
        def score(level: str, adapted: bool) -> float:
            own = checks[_name(level, adapted)] = []
            for rehearsal in planned:
                method, _ = _using(short, level, adapted).train(rehearsal.task)
                hidden = rehearsal.hidden.pool.taken()
                p = probabilities(method, hidden, at_once)
                signal = steadiness.signal(method, hidden, p, at_once, balanced)
                own.append(rehearsal.check(p, signal, balanced))
                advance(1 + adapted)
            return ranks.agreed(blending.mean([check.score for check in own], planned))

        safe = score(tried[-1], False)
        level = next(v for v in tried if score(v, False) >= safe - CLEAR_LOSS)
        chosen = _name(level, score(level, True) >= score(level, False) - CLEAR_LOSS)
    scores = {name: [check.score for check in own] for name, own in checks.items()}
    return chosen, scores, checks[chosen]
