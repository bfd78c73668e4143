"""Train only the last blocks of the default photo encoder, and compare with it frozen.

    python benchmarks/last_blocks.py blood_cells

Each domain is the target in turn, and nothing is adapted. The frozen blocks run once.
"""

import argparse
import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from crma.benchmark import domains
from crma.config.settings import Settings
from crma.encoders import defaults
from crma.encoders.frozen import with_normalisation
from crma.io.decode import Framing, decode_all
from crma.training import devices


def in_batches(function, inputs):
    with torch.no_grad(), precision():
        return torch.cat([function(part) for part in inputs.split(32)])


def precision():
    return torch.autocast("cpu", enabled=devices.has_bf16(torch.device("cpu")))


def trained(top, head, tokens, labels, steps):
    """Return the last blocks with a linear head, which starts as the regression that was fitted."""
    top, linear = copy.deepcopy(top), torch.nn.Linear(*head.coef_.T.shape)
    linear.weight.data, linear.bias.data = (
        torch.tensor(each).float() for each in (head.coef_, head.intercept_)
    )

    def model(x):
        return linear(torch.nn.functional.normalize(top(x)))

    optimiser = torch.optim.AdamW([*top.parameters(), *linear.parameters()], 1e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-4, total_steps=steps)
    for rows in torch.randint(len(labels), (steps, 16)):
        with precision():
            loss = torch.nn.functional.cross_entropy(model(tokens[rows]), labels[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return model


class Top(torch.nn.Module):
    def __init__(self, trunk, blocks):
        super().__init__()
        self.blocks, self.norm, self.pool = trunk.blocks[-blocks:], trunk.norm, trunk.attn_pool

    def forward(self, tokens):
        return self.pool(self.norm(self.blocks(tokens))).float()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--blocks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=100)
    given = parser.parse_args()
    torch.manual_seed(0)

    backbone = replace(
        defaults.frozen_encoder("image", None, "fp32"), has_early_features=False
    ).backbone()
    trunk = backbone.module.trunk
    top = Top(trunk, given.blocks)
    trunk.blocks, trunk.norm = trunk.blocks[: -given.blocks], torch.nn.Identity()
    backbone.module.forward = trunk.forward_features
    tokens, features, labels = {}, {}, {}
    for name, split in domains.read(given.data, Path("results"), Settings()).items():
        pixels = decode_all(split.source.columns["image"], Framing(**backbone.preparation)).values
        tokens[name] = in_batches(with_normalisation(backbone), torch.from_numpy(pixels))
        features[name], labels[name] = normalize(in_batches(top, tokens[name])), split.source.labels
    for target in tokens:
        sources = [name for name in tokens if name != target]
        x, y = (np.concatenate([each[name] for name in sources]) for each in (features, labels))
        head = LogisticRegression(C=30, max_iter=1000).fit(x, y)
        indices = torch.from_numpy(head.classes_.searchsorted(y))
        model = trained(top, head, torch.cat([tokens[n] for n in sources]), indices, given.steps)
        answers = head.classes_[in_batches(model, tokens[target]).argmax(1)]
        frozen, tuned = (
            head.score(features[target], labels[target]),
            np.mean(answers == labels[target]),
        )
        print(f"{target}: frozen {frozen:.1%}, last blocks trained {tuned:.1%}", flush=True)


if __name__ == "__main__":
    main()
