"""How well networks estimate their own accuracy, from the folders that `crma benchmark` wrote.

    python benchmarks/estimates.py crma-benchmark-digits crma-benchmark-pacs ...

Each set is scored with constants that were fitted on the other sets alone. For `auto`'s ensembles,
see selector/fit.py.
"""

import argparse
import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from crma.diagnostics.estimate import FITTED, FoldScore, Prospects, estimate

COVERAGE = 0.95  # that a fit must reach where it is made, so as to hold most of the time elsewhere
PAIRS = list(product([step / 10 for step in range(16)], repeat=2))


def read(folder, method):
    """Each run's accuracy, and what its estimate was made from."""
    found = []
    for cell in json.loads((folder / "benchmark.json").read_bytes()):
        if cell["method"] == method:
            run = folder / cell["target"] / f"{method}-seed{cell['seed']}"
            summary = json.loads((run / "summary.json").read_bytes())
            verdict, samples = summary["verdict"], sum(summary["predicted"].values())
            checks = [FoldScore(fold.pop("hidden"), **fold) for fold in verdict["rehearsals"]]
            prospects = Prospects(verdict["signal"])
            found.append((cell["accuracy"], prospects, verdict["distance"], samples, checks))
    return found


def scored(runs, constants):
    """For each run: the estimate's error, whether the interval holds the truth, and its width."""
    pairs = [(truth, estimate(*given, constants=constants)) for truth, *given in runs]
    return np.array([(abs(e.value - t), e.low <= t <= e.high, e.high - e.low) for t, e in pairs])


def fitted(runs):
    """The narrowest intervals that cover. Runs without folds have constants of their own."""
    names = (
        ("least_width", "width_per_scatter") if runs[0][-1] else ("unvalidated_width", "optimism")
    )
    grid = [replace(FITTED, **dict(zip(names, pair, strict=True))) for pair in PAIRS]
    found = {constants: scored(runs, constants).mean(0) for constants in grid}
    return min(grid, key=lambda c: (max(COVERAGE - found[c][1], 0), found[c][0] + found[c][2]))


def line(title, scores):
    error, _, span = 100 * scores.mean(0)
    print(f"| {title} | {error:.1f} | {scores[:, 1].sum():.0f} of {len(scores)} | {span:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--method", default="source-only")
    given = parser.parse_args()
    sets = {folder.name: read(folder, given.method) for folder in given.folders}
    print("| Set | Error | Intervals that hold | Their width |\n|---|---|---|---|")
    left_out = []
    for name, own in sets.items():
        others = [run for other, runs in sets.items() if other != name for run in runs]
        left_out.append(scored(own, fitted(others)))
        line(name, left_out[-1])
    line("All, each left out in turn", np.concatenate(left_out))
    runs = [run for own in sets.values() for run in own]
    line("All, with the constants in use", scored(runs, FITTED))
    print(f"\nIn use: {FITTED}\nFitted on all: {fitted(runs)}")
