"""The default beside two plain models, on public tables that it was not developed on.

    python benchmarks/selector/unseen.py FOLDER

FOLDER has the tables as the Rdatasets collection publishes them, such as AER/NMES1988.csv. Each
of a table's four largest domains is the target in turn.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import public_tables
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import crma

MOST_TARGETS, RARE_SHARE = 4, 0.1


def domains(folder, name):
    parts = public_tables.rows(folder, name).groupby("domain", sort=False)
    return {n: (p.drop(columns=["domain", "label"]), p["label"].to_numpy(str)) for n, p in parts}


def plain(model):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    return make_pipeline(
        make_column_transformer(
            (numbers, make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        ),
        model,
    )


def mixed_columns(*tables):
    """A run stops to ask about a column of numbers that also has cells such as "<5"."""
    words = pd.concat(tables).select_dtypes(exclude=["number", "bool"])
    return [f"{c}=category" for c in words if pd.to_numeric(words[c], "coerce").notna().any()]


def scores(sources, target, truth):
    x, y = pd.concat(x for x, _ in sources.values()), np.hstack([y for _, y in sources.values()])
    counts = np.unique_counts(y).counts
    is_rare = len(counts) == 2 and counts.min() < RARE_SHARE * len(y)
    metric, weight = (balanced_accuracy_score, "balanced") if is_rare else (accuracy_score, None)
    peers = {
        "logistic": LogisticRegression(max_iter=2000, class_weight=weight),
        "boosted": HistGradientBoostingClassifier(random_state=0, class_weight=weight),
    }
    row = {name: metric(truth, plain(m).fit(x, y).predict(target)) for name, m in peers.items()}
    start = time.perf_counter()
    model = crma.adapt(sources, target, columns=mixed_columns(x, target), quiet=True, report=False)
    seconds, score = time.perf_counter() - start, metric(truth, model.predict(target))
    estimate = model.summary["estimated_accuracy"]
    row |= {
        "crma": score,
        "harmed": score < row["logistic"] - 0.03,
        "error": abs(estimate["value"] - score),
        "holds": estimate["low"] <= score <= estimate["high"],
        "width": estimate["high"] - estimate["low"],
    }
    return {name: 100 * value for name, value in row.items()} | {"seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder, rows = parser.parse_args().folder, {}
    for name in public_tables.UNSEEN:
        every = domains(folder, name)
        for target in [*every][:MOST_TARGETS]:
            sources = {domain: each for domain, each in every.items() if domain != target}
            rows[name, target] = scores(sources, *every[target])
    by_target = pd.DataFrame(rows).T
    by_set = by_target.groupby(level=0, sort=False).mean()
    by_set.loc["Mean"] = by_set.mean()
    print(by_target.round(1).to_string(), by_set.round(1).to_string(), sep="\n\n")


if __name__ == "__main__":
    main()
