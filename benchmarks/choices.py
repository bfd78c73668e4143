"""Measure each choice that the paper leaves open, against the defaults.

    python benchmarks/choices.py DATA --targets mnist_m svhn
    python benchmarks/choices.py DATA --targets mnist_m --task two-classes --variants default

DATA is a folder of domains with `train` and `test` folders. Each variant changes one thing. Each
result is added to --out as it comes, and results that are already there are not run again.
"""

import argparse
import json
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from crma import job, losses, nn
from crma.data import augment, folders
from crma.data.batches import Batches
from crma.evaluation import score
from crma.methods.crma import Crma
from crma.nn import extractors
from crma.nn.heads import Heads
from crma.nn.network import Network
from crma.progress import Reporter
from crma.settings import Settings
from crma.survey import Survey
from crma.training import loop
from crma.training.adam import Adam
from crma.training.trainer import Trainer


def wrap(owner, name, change):
    """A patch that calls `change(original, *arguments)` in place of a function."""
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *arguments: change(original, *arguments))


def reversed_divergence(log_p, log_pseudo, beta):
    return (beta * (log_pseudo.exp() * (log_pseudo - log_p)).sum((0, 1, 3))).mean()


def pseudo_labels_with_gradient(self, log_p):
    weights = self.weigh(log_p.detach())
    beta, pseudo = losses.beta(weights, self.mean_discrepancy), losses.log_pseudo_labels
    return losses.self_training_loss(log_p, pseudo(log_p, weights), beta) / log_p.shape[-1]


def recent_mean(weigh, self, log_p):
    self.seen.clamp_(max=99 * log_p.shape[2])  # each batch then weighs a hundredth
    return weigh(self, log_p)


def batch_authorities(authorities, each, *rest):
    return authorities(each.mean(1, keepdim=True).expand_as(each), *rest)


def augmented_target(starting_at, self, step):
    rng = np.random.default_rng(self.seed)
    for batch in starting_at(self, step):
        changes = torch.from_numpy(augment.draw(rng, (self.size,))).to(self.device)
        yield replace(batch, target=augment.apply(batch.target, changes))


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


# A variant is options, or a patch to the product.
VARIANTS = {
    "default": {},
    "source-only": {"method": "source-only"},
    "printed-scale": {"ast_scale": 1},
    "printed-scale-no-warmup": {"ast_scale": 1, "warmup": 0},
    "scale-0.1": {"ast_scale": 0.1},
    "no-warmup": {"warmup": 0},
    "paper-rate": {"learning_rate": 1e-3},
    "no-augmentation": {"augment": False},
    "augmented-target": wrap(Batches, "starting_at", augmented_target),
    "reversed-divergence": patch.object(losses, "self_training_loss", reversed_divergence),
    "pseudo-labels-with-gradient": patch.object(Crma, "self_training", pseudo_labels_with_gradient),
    "batch-authorities": wrap(losses, "authorities", batch_authorities),
    "recent-mean": wrap(Crma, "weigh", recent_mean),
    "state-for-each-update": wrap(Trainer, "step", state_for_each_update),
    "constant-rate": {"schedule": "constant"},
    "pooled-sources": wrap(Network, "features", lambda features, self, x, *_: features(self, x)),
    "running-statistics": patch.object(loop, "update_bn", lambda *_: None),
    "plain-stem": layer(0, plain_stem),
    "last-batch-norm": layer(-2, lambda: torch.nn.BatchNorm1d(256)),
    "no-deferring": wrap(Heads, "__init__", every_class_known),
}


def keep(listing, share):
    """A listing with `share(k)` of the images of its k-th class."""
    ids, labels = np.array(listing.ids), np.array(listing.labels())
    by_class = [ids[labels == name] for name in sorted(set(labels))]
    kept = [each[: round(share(k) * len(each))] for k, each in enumerate(by_class)]
    return replace(listing, ids=np.concatenate(kept).tolist())


def task(name, sources, train, test):
    """The whole task, or a harder one cut from it: the sources, the target and what is scored."""
    if name == "two-classes":
        *sources, train, test = (keep(s, lambda k: k in (3, 5)) for s in (*sources, train, test))
    elif name == "skewed":  # each class has 0.6 times the images of the one before
        train, test = (keep(each, lambda k: 0.6**k) for each in (train, test))
    elif name == "missing-classes":  # only the first source has the last three
        sources = [sources[0], *(keep(each, lambda k: k < 7) for each in sources[1:])]
    return sources, train, test


def main():
    tasks = ["whole", "two-classes", "skewed", "missing-classes"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--targets", nargs="+", required=True)
    parser.add_argument("--task", choices=tasks, default="whole")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--out", type=Path, default=Path("results/choices.jsonl"))
    given = parser.parse_args()

    given.out.parent.mkdir(parents=True, exist_ok=True)
    given.out.touch()
    done = [json.loads(line)["run"] for line in given.out.read_text().splitlines()]
    reporter, read = Reporter(quiet=True), job.Reader()
    listed = cache(lambda path: folders.labelled(folders.images(path)))
    for target, name, seed in product(given.targets, given.variants, given.seeds):
        run = [given.task, target, name, seed, given.steps]
        if run in done:
            continue
        paths = [path for path in sorted(given.data.glob("*/train")) if path.parent.name != target]
        own = (listed(given.data / target / split) for split in ("train", "test"))
        sources, train, test = task(given.task, [listed(path) for path in paths], *own)
        named = {each.root.parent.name: each.samples(labelled=True) for each in sources}
        found, test = Survey(named, train.samples()), test.samples(labelled=True)
        options = {"method": "crma", "steps": given.steps, "seed": seed}
        with ExitStack() as patches:
            if isinstance(VARIANTS[name], dict):
                options |= VARIANTS[name]
            else:
                patches.enter_context(VARIANTS[name])
            model = job.run(found, Settings.of(options), None, reporter, read)
            accuracy = score(model.classify(test, reporter), test, reporter).accuracy
        with given.out.open("a") as file:
            print(json.dumps({"run": run, "accuracy": accuracy}), file=file)
        print(*run, f"{accuracy:.1%}", flush=True)


if __name__ == "__main__":
    main()
