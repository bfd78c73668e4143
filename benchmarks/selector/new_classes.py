"""Leave one class out of the sources, and see how much of it is marked in the target.

    python benchmarks/selector/new_classes.py SETS NAME...

SETS is the folder that store.py filled, and classes are left out of the sets that are named. All
sets also run whole, to count false alarms. Each is scored with constants that were fitted on the
other sets alone. Those that are printed last belong in new_groups.py.
"""

import argparse
import zlib
from dataclasses import replace
from pathlib import Path

import fit
import numpy as np
import pandas as pd
import store
import torch
from scipy.optimize import minimize
from scipy.special import log_expit

from crma.diagnostics import new_groups
from crma.diagnostics.novelty import NoveltyDetector
from crma.selection import vectors
from crma.training.inference import probabilities

CLASSES_A_TARGET, PENALTY = 2, 0.5


def without_a_class(sets, names):
    """Yield the set's name, the data, the outputs and which target samples are of no source."""
    for file, target in store.targets(sets):
        if file.stem not in names:
            continue
        data, context, truth = store.task(file, target, "whole")
        order = np.random.default_rng(context.settings.seed).permutation(len(truth))
        rng = np.random.default_rng(zlib.crc32(target.encode()))
        task = replace(data.task, classes=data.task.classes[:-1])
        for k in rng.permutation(np.unique(truth[truth >= 0]))[:CLASSES_A_TARGET]:
            sources = [
                replace(s.subset(s.rows[s.y != k]), labels=s.labels - (s.labels > k))
                for s in data.sources
            ]
            fewer, x = replace(data, sources=sources, task=task), data.target.values[order]
            kept = sets / "outputs" / f"{file.stem}@{target}@without-{k}.npy"
            if not kept.exists():
                result = vectors.fit(replace(context, spec=replace(context.spec, task=task)), fewer)
                np.save(kept, probabilities(result.classifier, x))
            yield file.stem, fewer, x, np.load(kept), (truth == k) | (truth < 0)


def whole(sets):
    for task in fit.load(sets, forms=["whole"]):
        if (task.truth >= 0).all():
            pooled, outputs = task.contest.data, task.contest.decide().outputs.numpy()
            yield task.name, pooled.adaptation, pooled.target.numpy(), outputs, task.truth < 0


def examined(name, data, x, outputs, is_new):
    points, outputs = torch.from_numpy(x), torch.from_numpy(outputs)
    groups = new_groups.proposals(new_groups.known(data, torch.from_numpy), points, outputs)
    marked = NoveltyDetector.fit(data, x, outputs, torch.from_numpy).is_unfamiliar(points, outputs)
    return {"name": name, "groups": groups, "is_new": is_new, "marked": marked}


def fitted(cases):
    """Return a logistic regression's slopes and intercept. Larger groups count more."""
    pairs = [(group, case["is_new"]) for case in cases for group in case["groups"]]
    x = np.array([[*group.traits, 1] for group, _ in pairs])
    signs = np.array([2 * (is_new[group.rows].mean() > 0.5) - 1 for group, is_new in pairs])
    weights = np.sqrt([len(group.rows) / len(is_new) for group, is_new in pairs])

    def loss(slopes):
        penalty = PENALTY * np.square(slopes * x.std(0)).sum()
        return penalty - weights / weights.mean() @ log_expit(signs * (x @ slopes))

    return minimize(loss, np.zeros(x.shape[1])).x


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", type=Path)
    parser.add_argument("names", nargs="+")
    given, rows = parser.parse_args(), []
    cases = [examined(*each) for each in without_a_class(given.sets, given.names)]
    cases += [examined(*each) for each in whole(given.sets)]
    for name in dict.fromkeys(case["name"] for case in cases):
        slopes = fitted([case for case in cases if case["name"] != name])
        for case in (case for case in cases if case["name"] == name):
            is_new, grouped = case["is_new"], np.zeros_like(case["is_new"])
            for group in case["groups"]:
                grouped[group.rows] = group.chance(slopes) > new_groups.LEAST_CHANCE
            row = {"left out": name if is_new.any() else "nothing", "set": name}
            for title, flags in (("in a group", grouped), ("unfamiliar", case["marked"])):
                row[f"new, {title}"] = flags[is_new].mean() if is_new.any() else np.nan
                row[f"rest, {title}"] = flags[~is_new].mean()
            rows.append(row | {"runs with a group": float(grouped.any())})
    by_set = pd.DataFrame(rows).groupby(["left out", "set"]).mean()
    print((100 * by_set.groupby("left out").mean()).round(1).to_string())
    print("\nThe columns `unfamiliar` use the constants in the code. Fitted on all sets:")
    print(fitted(cases).round(2).tolist())


if __name__ == "__main__":
    main()
