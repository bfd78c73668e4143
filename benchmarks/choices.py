"""Measure each choice that the paper leaves open, against the defaults.

    python benchmarks/choices.py digits --targets mnist_m svhn --set steps=400
    python benchmarks/choices.py pacs --targets sketch --set finetune=true --variants default no-ast

DATA is what `crma benchmark` takes. Each variant changes one thing, or names several. Each
result is added to --out as it comes, and results that are already there are not run again.
"""

import argparse
import json
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from crma import losses, nn, pipeline
from crma.benchmark import domains
from crma.config.options import from_text
from crma.config.settings import Settings
from crma.data import augment
from crma.data.batches import Batches
from crma.diagnostics.evaluation import score
from crma.diagnostics.truth import Truth
from crma.io.discovery import RawDomains
from crma.methods.crma import Crma
from crma.nn import extractors
from crma.nn.heads import Heads
from crma.nn.network import Network
from crma.progress import Reporter
from crma.training import loop
from crma.training.adam import Adam
from crma.training.trainer import Trainer


def wrap(owner, name, change):
    """A patch that calls `change(original, *arguments)` in place of a function."""
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *arguments: change(original, *arguments))


def reversed_divergence(log_p, log_pseudo, beta):
    return (beta * (log_pseudo.exp() * (log_pseudo - log_p)).sum((0, 1, 3))).mean()


def over_classes(self_training, self, log_p):
    """Eq. 10 as printed, divided by K as Eq. 4 is."""
    with patch.object(self, "options", replace(self.options, ast_scale=1 / log_p.shape[-1])):
        return self_training(self, log_p)


def pseudo_labels_with_gradient(self, log_p):
    weights = self.weigh(log_p.detach())
    beta, pseudo = losses.beta(weights, self.mean_discrepancy), losses.log_pseudo_labels
    return losses.self_training_loss(log_p, pseudo(log_p, weights), beta) / log_p.shape[-1]


def flipped(apply, images, changes):
    """Mirror every second source image, whose order is random."""
    mirrored = torch.arange(len(images), device=images.device) % 2 == 0
    return apply(images.flip(3).where(mirrored[:, None, None, None], images), changes)


def recent_mean(weigh, self, log_p):
    self.seen.clamp_(max=99 * log_p.shape[2])  # each batch then weighs a hundredth
    return weigh(self, log_p)


def batch_authorities(authorities, each, *rest):
    return authorities(each.mean(1, keepdim=True).expand_as(each), *rest)


def augmented_target(starting_at, self, step):
    rng = np.random.default_rng(self.seed)
    for batch in starting_at(self, step):
        changes = torch.from_numpy(augment.draw_weak(rng, (self.size,))).to(self.device)
        yield replace(batch, target=augment.weak(batch.target, changes))


def state_for_each_update(step, self, batch):
    """Give each of the four updates an Adam state of its own, at half the rate after the first."""
    (stage,), states = self.stages, vars(self).setdefault("states", {})
    first = self.optimiser

    def switching(*arguments):
        for update in stage.updates(*arguments):
            if update.name != "source":
                if update.name not in states:
                    states[update.name] = Adam(first.groups, weight_decay=0)
                self.optimiser = states[update.name]
                self.optimiser.rates = [rate / 2 for rate in first.rates]
            yield update
            self.optimiser = first

    with patch.object(self, "stages", [stage._replace(updates=switching)]):
        return step(self, batch)


def layer(at, make):
    """A patch that replaces one layer of the compact network."""

    def compact(size):
        extractor = extractors.compact(size)
        extractor.module[at] = make()
        return extractor

    return patch.dict(nn.BUILT_IN, compact=compact)


def plain_stem():
    return torch.nn.Sequential(*extractors._convolution(3, 32, 5, stride=2))


def every_class_known(build, self, widths, known, *rest):
    build(self, widths, torch.ones_like(known), *rest)


OVER_CLASSES = [wrap(Crma, "self_training", over_classes), {"ast_start": 0}]
REVERSED = patch.object(losses, "self_training_loss", reversed_divergence)
PLAIN_TRAINING = {"schedule": "constant", "augment": False, "warmup": 0, "frozen_batch_norm": 0}

# A variant is options, a patch to the product, or a list of those.
VARIANTS = {
    "default": {},
    "source-only": {"method": "source-only"},
    "no-ast": {"ast": False},
    "only-ast": {"intra": False, "inter": False},
    "literal": PLAIN_TRAINING | {"ast_scale": 1},
    "printed": {"ast_scale": 1},
    "printed-over-classes": OVER_CLASSES,
    "printed-reversed": [OVER_CLASSES, REVERSED],
    "printed-with-gradient": patch.object(Crma, "self_training", pseudo_labels_with_gradient),
    "printed-with-states": [OVER_CLASSES, wrap(Trainer, "step", state_for_each_update)],
    "not-sharpened": patch.object(losses, "sharpened", lambda log_pseudo, shares: log_pseudo),
    "not-balanced": wrap(losses, "sharpened", lambda sharpen, p, shares: sharpen(p, shares * 0)),
    "early-ast": {"ast_start": 0},
    "late-ast": {"ast_start": 0.5},
    "weight-0.15": {"ast_weight": 0.15},
    "weight-1": {"ast_weight": 1},
    "no-frozen-batch-norm": {"frozen_batch_norm": 0},
    "all-frozen-batch-norm": {"frozen_batch_norm": 1},
    "flips": wrap(augment, "weak", flipped),
    "fp32": {"precision": "fp32"},
    "no-warmup": {"warmup": 0},
    "paper-rate": {"learning_rate": 1e-3},
    "no-augmentation": {"augment": False},
    "augmented-target": wrap(Batches, "starting_at", augmented_target),
    "reversed-divergence": REVERSED,
    "batch-authorities": wrap(losses, "authorities", batch_authorities),
    "recent-mean": wrap(Crma, "weigh", recent_mean),
    "state-for-each-update": wrap(Trainer, "step", state_for_each_update),
    "constant-rate": {"schedule": "constant"},
    "pooled-sources": wrap(Network, "features", lambda features, self, x, *_: features(self, x)),
    "running-statistics": patch.object(loop, "estimate_statistics", lambda *_: None),
    "plain-stem": layer(0, plain_stem),
    "last-batch-norm": layer(-2, lambda: torch.nn.BatchNorm1d(256)),
    "no-deferring": wrap(Heads, "__init__", every_class_known),
}


def keep(samples, share):
    """Return the samples with `share(k)` of those of the k-th class."""
    labels = np.array(samples.labels)
    by_class = [np.flatnonzero(labels == name) for name in np.unique(labels)]
    kept = [rows[: round(share(k) * len(rows))] for k, rows in enumerate(by_class)]
    return samples.take(np.concatenate(kept))


def task(name, splits, target):
    """Return the whole task, or a harder one cut from it, and the samples to score."""
    sources = {domain: split.source for domain, split in splits.items() if domain != target}
    train, test = splits[target].target, splits[target].test
    if name == "two-classes":
        sources = {domain: keep(s, lambda k: k in (3, 5)) for domain, s in sources.items()}
        train, test = (keep(each, lambda k: k in (3, 5)) for each in (train, test))
    elif name == "skewed":  # each class has 0.6 times the images of the one before
        train, test = (keep(each, lambda k: 0.6**k) for each in (train, test))
    elif name == "dominant":  # one class is about nine tenths of the target
        train, test = (keep(each, lambda k: 1 if k == 3 else 0.012) for each in (train, test))
    elif name == "missing-classes":  # only the first source has the last three
        sources |= {domain: keep(sources[domain], lambda k: k < 7) for domain in [*sources][1:]}
    return RawDomains(sources, replace(train, labels=None)), test


def parts(variant):
    """Return the options and patches of a variant, however deeply they are listed."""
    return [p for each in variant for p in parts(each)] if isinstance(variant, list) else [variant]


def measure(found, test, options, variant, cache):
    """Train one variant, and return its accuracy, its estimate and whether it collapsed."""
    reporter = Reporter(quiet=True)
    with ExitStack() as patches:
        for part in parts(variant):
            if isinstance(part, dict):
                options = options | part
            else:
                patches.enter_context(part)
        model = pipeline.run(
            found, Settings.of(options), reporter=reporter, cache=cache, report=False
        )
        (held,) = cache.read(model.spec.preprocessor, [test], model.read_context(reporter))
        answers = model.classify(test, reporter, held.chunks()).answers()
    return {
        "accuracy": score(answers, Truth(test), reporter).accuracy,
        "estimate": model.summary["estimated_accuracy"]["value"],
        "collapsed": bool((model.summary["verdict"]["collapse"] or {}).get("certain")),
    }


def main():
    tasks = ["whole", "two-classes", "skewed", "dominant", "missing-classes"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--targets", nargs="+", required=True)
    parser.add_argument("--task", choices=tasks, default="whole")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="for all runs")
    parser.add_argument("--out", type=Path, default=Path("results/choices.jsonl"))
    given = parser.parse_args()

    given.out.parent.mkdir(parents=True, exist_ok=True)
    given.out.touch()
    done = [json.loads(line)["run"] for line in given.out.read_text().splitlines()]
    options = {"method": "crma"} | from_text(given.set)
    splits, cache = (
        domains.read(given.data, given.out, Settings.of(options)),
        pipeline.DataCache(),
    )
    for seed, target, name in product(given.seeds, given.targets, given.variants):
        run = [given.task, target, name, seed, *given.set]
        if run in done:
            continue
        found, test = task(given.task, splits, target)
        result = measure(found, test, options | {"seed": seed}, VARIANTS[name], cache)
        with given.out.open("a") as file:
            print(json.dumps({"run": run} | result), file=file)
        print(*run, f"{result['accuracy']:.1%}", "collapsed" * result["collapsed"], flush=True)


if __name__ == "__main__":
    main()
