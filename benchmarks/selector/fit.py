"""Fit `auto`'s selector and its estimate on the stored outputs, and score them fairly.

    python benchmarks/selector/fit.py SETS

Each set is scored with constants that were fitted on the other sets alone. The constants that are
printed last were fitted on all of them, and belong in weighting.py and estimate.py.
"""

import argparse
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import store
import torch
from scipy.optimize import minimize

from crma.diagnostics import distances
from crma.diagnostics.estimate import ERROR_FLOOR, FOR_ENSEMBLES, estimate, predictors
from crma.diagnostics.estimate import towards_chance as lowered
from crma.reporting.words import CLEAR_GAIN
from crma.selection.cross_validation import CrossValidation
from crma.selection.decision import Contest
from crma.selection.weighting import Selector, Signals

WHOLE_WEIGHT = 3  # A task as it came counts as much as its three derived forms together.
ROWS, RIVALS, SHARPNESS = 240, 2, 6  # of the smooth accuracy that the selector maximises
# These penalties keep it near equal weights. The slopes' are on signals of a standard size.
SLOPE_PENALTY, PRIOR_PENALTY = 1e-4, 5e-4
SIGNAL_SIZES = (0.1, 0.1, 1, 0.5, 0.33, 0.2, 2, 0.33, 0.15)
# This slope costs no accuracy and prevents some harm, which the smooth accuracy does not count.
SCARCITY_SLOPE = 1
COVERAGE = 0.87  # that intervals must reach on the tasks as they came, where they are fitted
EVERYONE = Selector([0] * len(Signals._fields), {})


@dataclass
class Task:
    name: str  # of its set
    form: str
    contest: Contest
    truth: np.ndarray
    distance: float

    def score(self, outputs):
        return self.contest.metric.score(self.truth, outputs.numpy())

    def alone(self, name):
        """Return one candidate's score, at the class prior that suits the metric."""
        outputs = self.contest.on_target(name)
        return self.score(outputs / outputs.mean(0) ** self.contest.metric.uniformity)


def load(sets, forms=store.FORMS):
    for form, (file, target) in product(forms, store.targets(sets)):
        data, context, truth = store.task(file, target, form)
        pooled, candidates, folds = store.contestants(data, context)
        stored = np.load(sets / "outputs" / f"{file.stem}@{target}@{form}.npz")
        *by_fold, on_target = (
            {name: torch.from_numpy(stored[f"{part}/{name}"]) for name in candidates}
            for part in (*range(len(folds)), "target")
        )
        validation = CrossValidation(folds, by_fold, context.metric)
        contest = Contest(candidates, pooled, validation, on_target.__getitem__)
        yield Task(
            file.stem, form, contest, truth, distances.to_sources(data, context.preprocessor.sketch)
        )


def contested_rows(task, names, rng):
    """Return the probabilities [C, 1 + RIVALS, ROWS] of the true class and its nearest rivals.

    The rows are drawn from those that only some candidates get right. Their share comes second.
    """
    y, metric = task.truth, task.contest.metric
    names = [name if name in task.contest.candidates else names[0] for name in names]  # a filler
    p = np.stack([task.contest.on_target(name).numpy() for name in names])
    p = p / p.mean(1, keepdims=True) ** metric.uniformity
    p = np.pad(p / p.sum(2, keepdims=True), ((0, 0), (0, 0), (0, RIVALS)))
    right = p.argmax(2) == y
    odds = np.bincount(y + 1)[y + 1] ** -float(metric.uniformity)
    odds = (right.any(0) & ~right.all(0)) * odds / odds.sum() + 1e-12
    rows = rng.choice(len(y), ROWS, p=odds / odds.sum())
    highest = p[:, rows].max(0)
    highest[np.arange(ROWS), y[rows]] = 2
    classes = np.argsort(-highest, axis=1)[None, :, : 1 + RIVALS]
    return np.take_along_axis(p[:, rows], classes, 2).swapaxes(1, 2), odds.sum()


class SelectorFit:
    def __init__(self, tasks, weights):
        self.names = list(max((task.contest.candidates for task in tasks), key=len))
        rng = np.random.default_rng(0)
        signals = [task.contest.signals(EVERYONE) for task in tasks]
        blank = Signals(0, 0)
        self.signals = torch.tensor([[each.get(n, blank) for n in self.names] for each in signals])
        self.signals[..., Signals._fields.index("scarcity")] = 0
        self.absent = torch.tensor([[name not in each for name in self.names] for each in signals])
        outputs, shares = zip(
            *(contested_rows(task, self.names, rng) for task in tasks), strict=True
        )
        self.outputs = torch.tensor(np.array(outputs)).flatten(2).float()
        self.weights, self.shares = torch.tensor(weights), torch.tensor(shares)

    @torch.enable_grad()
    def __call__(self, used):
        sizes, used = torch.tensor(SIGNAL_SIZES), torch.from_numpy(used)
        slopes, priors = (torch.zeros(n, requires_grad=True) for n in (len(sizes), len(self.names)))
        optimiser = torch.optim.LBFGS([slopes, priors], max_iter=30, line_search_fn="strong_wolfe")
        signals, outputs = self.signals[used].float() / sizes, self.outputs[used]
        weights = ((self.weights * self.shares)[used] / self.weights[used].sum()).float()

        def loss():
            optimiser.zero_grad()
            members = (signals @ slopes + priors).masked_fill(self.absent[used], -99).softmax(1)
            sharp = ((members[:, None] @ outputs).view(-1, 1 + RIVALS, ROWS) + 1e-4) ** SHARPNESS
            accuracy = weights @ (sharp[:, 0] / sharp.sum(1)).mean(1)
            penalty = SLOPE_PENALTY * slopes.square().sum() + PRIOR_PENALTY * priors.square().sum()
            (total := 100 * (penalty - accuracy)).backward()
            return total

        optimiser.step(loss)
        rounded = ([round(x, 2) for x in each.tolist()] for each in (slopes / sizes, priors))
        fitted = Signals(*next(rounded))._replace(scarcity=SCARCITY_SLOPE)
        return Selector(fitted, dict(zip(self.names, next(rounded), strict=True)))


def estimated(task, decision, constants):
    counts = task.contest.data.adaptation.class_counts().sum(0)
    n_samples = task.contest.metric.effective_samples(len(task.truth), counts)
    usual = estimate(
        decision.prospects, task.distance, n_samples, decision.folds, constants=constants
    )
    return lowered(usual, 1 / task.contest.data.n_classes, "ok")


def fit_estimate(runs, weights):
    """Return the constants with the least error, and the narrowest intervals that cover."""
    in_folds, *changes = np.array([predictors(d.prospects, d.folds) for _, d, _ in runs]).T
    truth = np.array([score for *_, score in runs])

    def error(slopes):
        values = (1 + 2 * ERROR_FLOOR) / (1 + np.exp(in_folds + slopes @ changes)) - ERROR_FLOOR
        return weights @ np.hypot(values - truth, 0.02) / weights.sum() + 1e-3 * slopes @ slopes

    slopes = tuple(minimize(error, np.zeros(len(changes))).x.round(2).tolist())
    whole = [run for run in runs if run[0].form == "whole"]
    for width in np.arange(0.2, 1.5, 0.05).round(2).tolist():
        constants = replace(FOR_ENSEMBLES, slopes=slopes, least_width=width)
        intervals = [(estimated(task, d, constants), score) for task, d, score in whole]
        if np.mean([e.low <= score <= e.high for e, score in intervals]) >= COVERAGE:
            break
    return constants


def row(task, decision, score, constants):
    contest, interval = task.contest, estimated(task, decision, constants)
    unadapted = [name for name, each in contest.candidates.items() if not each.uses_target]
    rival = max(unadapted, key=lambda name: np.mean(contest.scores[name]))
    promised = np.mean([fold.score for fold in decision.folds]) - np.mean(contest.scores[rival])
    equal = contest.decide(EVERYONE).outputs
    return {
        "set": task.name,
        "form": task.form,
        "linear": task.alone("linear"),
        "equal weights": task.score(equal),
        "auto": score,
        "hindsight": max(map(task.alone, contest.candidates)),
        "harmed": score < task.alone("linear") - 0.03,
        "error": abs(interval.value - score),
        "holds": interval.low <= score <= interval.high,
        "width": interval.high - interval.low,
        "said helped": promised >= CLEAR_GAIN,
        "rightly": score > task.alone(rival) if promised >= CLEAR_GAIN else None,
    }


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", type=Path)
    tasks = list(load(parser.parse_args().sets))
    names, forms = (np.array([getattr(t, key) for t in tasks]) for key in ("name", "form"))
    sizes = np.array([np.count_nonzero(names == name) for name in names])
    weights = np.where(forms == "whole", WHOLE_WEIGHT, 1) / sizes
    fit_selector = SelectorFit(tasks, weights)
    selectors = {name: fit_selector(names != name) for name in dict.fromkeys(names)}
    decisions = [task.contest.decide(selectors[task.name]) for task in tasks]
    runs = [(task, d, task.score(d.outputs)) for task, d in zip(tasks, decisions, strict=True)]
    constants = {
        name: fit_estimate([run for run in runs if run[0].name != name], weights[names != name])
        for name in selectors
    }
    table = pl.DataFrame(
        [row(*run, constants[run[0].name]) for run in runs], infer_schema_length=None
    )
    percent = (pl.exclude("set", "form").mean() * 100).round(1)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, tbl_formatting="NOTHING"):
        print(table.filter(form="whole").drop("form").group_by("set").agg(percent).sort("set"))
        print(table.drop("set").group_by("form", maintain_order=True).agg(percent))
    print(fit_selector(np.ones(len(tasks), bool)), fit_estimate(runs, weights), sep="\n")


if __name__ == "__main__":
    main()
