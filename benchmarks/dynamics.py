"""Follow CRMA through a run: beta, the pairs' discrepancy, the pseudo labels and each update.

    python benchmarks/dynamics.py pacs --target sketch --variant literal --set finetune=true

The variants are those of choices.py. Each row is a mean over the steps since the last one. The
updates share one Adam state, so the norm of an update's gradient is its say in the step.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import choices
import numpy as np
import torch

from crma import losses, pipeline
from crma.benchmark import domains
from crma.config.options import from_text
from crma.config.settings import Settings
from crma.methods.crma import Crma
from crma.training.adam import Adam
from crma.training.trainer import Trainer

UPDATES = ("source", "disagree", "align", "self-train")
COLUMNS = ("beta", "discrepancy", "confidence", "largest class", *UPDATES)


class Trace:
    """Collects the figures of each step, and prints a row of their means now and then."""

    def __init__(self, every):
        self.every, self.seen, self.norms = every, defaultdict(list), []

    def patches(self):
        return [
            choices.wrap(Crma, "weigh", self.weigh),
            choices.wrap(Adam, "step", self.update),
            choices.wrap(Trainer, "step", self.step),
        ]

    def weigh(self, weigh, method, log_p):
        weights = weigh(method, log_p)
        confidence, labels = losses.log_pseudo_labels(log_p, weights).exp().max(1)
        self.seen["beta"].append(losses.beta(weights, method.mean_discrepancy).mean().item())
        self.seen["discrepancy"].append(losses.pair_discrepancy(log_p.exp()).mean().item())
        self.seen["confidence"].append(confidence.mean().item())
        self.seen["labels"] += labels.tolist()
        return weights

    def update(self, step, optimiser, weights):
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        self.norms.append(torch.nn.utils.get_total_norm(gradients).item())
        step(optimiser, weights)

    def step(self, step, trainer, batch):
        self.norms = []
        updates = step(trainer, batch)
        for name, norm in zip(updates, self.norms, strict=True):
            self.seen[name].append(norm)
        if trainer.done % self.every == 0:
            if labels := self.seen["labels"]:
                self.seen["largest class"] = [np.bincount(labels).max() / len(labels)]
            cells = (f"{np.mean(self.seen[c]):.3g}" if self.seen[c] else "" for c in COLUMNS)
            print(trainer.done, *cells, sep=" | ", flush=True)
            self.seen.clear()
        return updates


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--target", required=True)
    parser.add_argument("--variant", choices=choices.VARIANTS, default="default")
    parser.add_argument("--every", type=int, default=50, help="steps between rows")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
    given = parser.parse_args()

    options = {"method": "crma", "full_length": True} | from_text(given.set)
    splits = domains.read(given.data, Path("results"), Settings.of(options))
    found, test = choices.task("whole", splits, given.target)
    variant = [choices.VARIANTS[given.variant], *Trace(given.every).patches()]
    print("step", *COLUMNS, sep=" | ")
    print(choices.measure(found, test, options, variant, pipeline.DataCache()))


if __name__ == "__main__":
    main()
