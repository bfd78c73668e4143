"""`auto` for tables and embeddings: a blend of the candidates that rehearse well."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from crma import collapse
from crma.auto import blending, guards, rehearsals
from crma.auto.candidates import (
    ADAPTED,
    CRMA,
    UNADAPTED,
    Candidates,
    from_names,
    hasty,
    rehearsal_rows,
)
from crma.auto.outcome import Candidate, Outcome, asked_for
from crma.auto.trial import Trial
from crma.blueprint import Member
from crma.data.task import Task
from crma.fitting import Fitting
from crma.methods.blend import Blend, sharpened
from crma.progress import Reporter
from crma.trust import distances
from crma.trust.estimate import expected

LEAST_TO_ADAPT = 20  # target rows
TIMES = (3, 5)  # the least and the most rehearsals
EMPTIED = 0.2  # Stricter than for a lone model, since another candidate can take this one's place.
MOST_EMPTIED_BY_SHARES = 0.1  # The share of the target that setting class shares may empty.


def work(fitting: Fitting, sizes: list[int]) -> tuple[Fitting, float, float]:
    times, samples = min(max(len(sizes), TIMES[0]), TIMES[1]), sum(sizes)
    rows = samples + times * min(samples, rehearsal_rows(samples)[0])
    width = fitting.blueprint.inputs.example().shape[1]
    share = (hasty(fitting, samples).settings.steps or 0) / (fitting.settings.steps or 1)
    # Roughly, as the operations that a product of matrices would do in the same time.
    operations = 1.2e11 * (times + 1) + rows * (1e7 + 1e6 * width**0.5)
    return fitting.using("crma", CRMA), 1 + times * share, operations


@torch.no_grad()
def train(fitting: Fitting, task: Task, reporter: Reporter, saved: Path | None) -> Outcome:
    settings, rng = fitting.settings, np.random.default_rng(fitting.settings.seed)
    ignored = guards.noisy_sources(task, rng)
    task = replace(task, sources=[s for s in task.sources if s.name not in ignored])
    whole = Candidates(fitting.using("crma", CRMA), task, from_names(fitting, reporter))
    found = {n: Candidate(about, n in ADAPTED) for n, about in (UNADAPTED | ADAPTED).items()}
    adapts = len(task.target.rows) >= LEAST_TO_ADAPT
    if whole.zero_shot is None:
        del found["names"]
    if not whole.costly:
        del found["self-trained-linear"]
    found = {name: each for name, each in found.items() if adapts or not each.adapted}
    if only := asked_for(settings, list(found)):
        found = {only: found[only]}

    sources = task.counts().sum(0)
    # An offset moves a plain model's answers just as other class shares would.
    centring = whole.recipes.case_for_centring() if "centred" in found else 0
    tilt = None if settings.metric == "balanced" or centring > 1 else whole.tilt()
    times = (TIMES[0], TIMES[0]) if whole.costly else TIMES
    planned = rehearsals.plan(task, rng, times, rehearsal_rows(int(sources.sum())), tilt)
    trial = Trial(whole, planned, list(found), reporter)
    for name, candidate in found.items():
        candidate.rehearsed = trial.scores(name)

    # Weights are shared out again whenever a candidate that had one collapses on the target.
    models: dict[str, nn.Module] = {}
    before = whole.counts(whole.recipes.kernel).numpy()
    while True:
        weights = trial.weights(
            [n for n in trial.answers if not found[n].collapsed], {"centred": centring}
        )
        if not (new := [name for name in weights if name not in models]):
            break
        for name in new:
            models[name] = whole.fit(name, reporter, saved)
            if found[name].adapted and not only:
                after = whole.counts(models[name]).numpy()
                fell = collapse.between(after, before, sources, emptied=EMPTIED)
                found[name].collapsed = fell is not None

    blend = Blend({name: models[name] for name in weights}, task.classes)
    if only:  # nothing can take its place, so the verdict must tell of any collapse
        blend.collapse = collapse.between(whole.counts(models[only]).numpy(), before, sources)
    blend.weights = torch.tensor(list(weights.values()))
    blend.powers = torch.tensor([trial.powers[name] for name in weights])
    shifts = blending.shifts(sources, adapts and not only, trial.balanced)
    plain, ranked = whole.on_target(blend), trial.ranked(weights, shifts)
    before = np.bincount(plain.argmax(1), minlength=task.classes)
    for shift in ranked:  # one of them changes nothing, and so passes
        blend.class_factors = blending.class_factors(plain, whole.recipes.shares(), shift)
        labels = (plain * blend.class_factors).argmax(1).numpy()
        after = np.bincount(labels, minlength=task.classes)
        if not shift[0] or not collapse.between(
            after, before, sources, emptied=EMPTIED, most=MOST_EMPTIED_BY_SHARES
        ):
            break
    for name, weight in weights.items():
        found[name].weight = weight
    checks, signal = (
        trial.checks(weights, ranked[shift]),
        expected(plain.numpy(), labels, trial.balanced),
    )
    furthest = max((check.distance for check in checks), default=math.inf)
    if "centred" in trial.powers and distances.to_sources(task) > furthest:
        # Confidence rises as a target moves out of range. This model's does not, as it moves the
        # target back first.
        p = sharpened(whole.on_target(whole.recipes.centred), trial.powers["centred"]).numpy()
        signal = min(signal, expected(p, p.argmax(1), trial.balanced))
    remarks = {
        f"A target of under {LEAST_TO_ADAPT} samples is too small to adapt to.": not adapts,
        "The sources have too few samples, or subjects, to rehearse on.": not planned,
        "It leans towards the class shares that the target seems to have.": shift[0],
        "It favours the rarer classes, as that helped too.": shift[1],
    }
    return Outcome(
        blend.to(fitting.device).eval(),
        whole.earlier,
        {name: Member.of(models[name], CRMA, task) for name in weights},
        found,
        checks,
        ignored,
        [remark for remark, holds in remarks.items() if holds],
        signal,
        whole.fit(_best_unadapted(found)),
    )


def unadapted(
    fitting: Fitting, task: Task, summary: dict[str, Any], reporter: Reporter
) -> nn.Module:
    """A finished run's `Outcome.unadapted` again, from what its summary says of `auto`."""
    sources = [source for source in task.sources if source.name not in summary["ignored_sources"]]
    name = _best_unadapted({n: Candidate(**each) for n, each in summary["candidates"].items()})
    zero_shot = from_names(fitting, reporter) if name == "names" else None
    with torch.no_grad():
        whole = Candidates(fitting, replace(task, sources=sources), zero_shot)
        return whole.fit(name if zero_shot or name != "names" else "kernel")


def _best_unadapted(found: dict[str, Candidate]) -> str:
    """Of those that a run fits anyway. The trees are fitted only if they have weight."""
    fitted = [n for n in UNADAPTED if n in found and (n != "trees" or found[n].weight)]
    return max(fitted, key=lambda name: sum(found[name].rehearsed), default="kernel")
