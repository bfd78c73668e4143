"""What 50 or 100 target labels bring, and how well the estimate then holds, in simulation.

    python benchmarks/selector/labels.py SETS NAME...

SETS is the folder that sets.py wrote. A model is scored on the target's samples that were not
labelled. Its interval is compared with Clopper and Pearson's at the same level, for as many labels.
That is an interval for plain accuracy, so the widths leave out sets with another metric.
"""

import argparse
import zlib
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import store
import torch
from scipy.stats import beta, binom

from crma.data.domain import DomainData
from crma.data.purposes import IMPROVE, MEASURE
from crma.diagnostics import picking
from crma.selection import vectors
from crma.selection.target_labels.vectors import fit
from crma.training.inference import probabilities

DRAWS, LEAST_TARGET = 8, 200


def exact_width(n_labels, accuracy):
    """Return the expected width of a 90% Clopper-Pearson interval."""
    k = np.arange(n_labels + 1)
    low = np.nan_to_num(beta.ppf(0.05, k, n_labels - k + 1), nan=0)
    high = np.nan_to_num(beta.ppf(0.95, k + 1, n_labels - k), nan=1)
    return binom.pmf(k, n_labels, accuracy) @ (high - low)


class Simulation:
    def __init__(self, file, target):
        self.data, self.context, truth = store.task(file, target, "whole")
        self.x, self.truth = self.data.target.values, np.empty_like(truth)
        self.truth[np.random.default_rng(0).permutation(len(truth))] = truth
        self.base = vectors.fit(self.context, self.data)
        self.seed = zlib.crc32(target.encode())

    def trained(self, random=(), picked=()):
        """Return the outputs and the figures. The ensemble below the correction is fitted once."""
        rows, data = np.array([*random, *picked], int), self.data
        known = self.truth[rows] >= 0  # A class that no source has is neither labelled nor scored.
        purposes = np.array([MEASURE] * len(random) + [IMPROVE] * len(picked))
        labelled = DomainData(self.x[rows], np.flatnonzero(known), self.truth[rows], rows)
        labelled = replace(labelled, from_target=True, purposes=purposes)
        data = replace(data, sources=[*data.sources, *[labelled] * bool(len(rows))])
        with patch.object(vectors, "fit", lambda *_: deepcopy(self.base)):
            result = fit(self.context, data)
        estimate = result.assess(self.context, data).estimate
        outputs = probabilities(result.classifier, self.x)
        rest = np.setdiff1d(np.flatnonzero(self.truth >= 0), rows)
        score = self.context.metric.score(self.truth[rest], outputs[rest])
        is_binomial = len(rows) and self.context.metric.is_mean_over_samples
        return torch.from_numpy(outputs), {
            "score": score,
            "holds": float(estimate.low <= score <= estimate.high),
            "off": abs(estimate.value - score),
            "width": estimate.high - estimate.low if is_binomial or not len(rows) else np.nan,
            "exact width": exact_width(len(rows), score) if is_binomial else np.nan,
        }

    def picks(self, outputs, known, size):
        x = torch.from_numpy(self.x)
        return picking.pick(x, outputs, picking.doubt_of(outputs), known, size)

    def plans(self):
        outputs, figures = self.trained()
        yield "no labels", figures
        for draw in range(DRAWS):
            order = np.random.default_rng([draw, self.seed]).permutation(len(self.x)).tolist()
            for size in (50, 100):
                yield f"{size} random", self.trained(order[:size])[1]
                half = order[: size // 2]
                yield f"{size} mixed", self.trained(half, self.picks(outputs, half, len(half)))[1]
        first = self.picks(outputs, [], 25)
        second = self.picks(self.trained(picked=first)[0], first, 25)
        yield "50 picked", self.trained(picked=first + second)[1]


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", type=Path)
    parser.add_argument("names", nargs="+")
    given, rows = parser.parse_args(), []
    for file, target in store.targets(given.sets):
        if file.stem in given.names and len((each := Simulation(file, target)).x) >= LEAST_TARGET:
            rows += [{"set": file.stem, "plan": plan, **figures} for plan, figures in each.plans()]
    by_set = 100 * pd.DataFrame(rows).groupby(["plan", "set"], sort=False).mean()
    for figure in ("score", "holds"):
        print(figure, by_set[figure].unstack("plan").round(1).to_string(), sep="\n", end="\n\n")
    print(by_set.groupby("plan", sort=False).mean().round(1).to_string())


if __name__ == "__main__":
    main()
