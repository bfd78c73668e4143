"""The default's risks beside two plain models', and how well its promises hold.

    python benchmarks/selector/risks.py TABLE.parquet...

A table has the columns `domain` and `label`, and each of its first four domains is the target in
turn. A column `text` reaches the plain models as character n-grams. Every run is asked for an
accuracy of 90% by abstaining, which leaves its risks as they are.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from unseen import MOST_TARGETS, plain

import crma
from crma.diagnostics.decision_rule import threshold_for

ACCURACY = SENSITIVITY = 0.9
LEAST_LABELLED = 10  # Fewer samples cannot show whether a promise holds.


def peers(has_text):
    logistic, boosted = LogisticRegression(max_iter=2000), LGBMClassifier(verbose=-1)
    if not has_text:
        return {"logistic": plain(logistic), "lightgbm": plain(boosted)}
    n_grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), min_df=2, sublinear_tf=True)
    logistic.set_params(alpha=0.1)  # The usual penalty is too strong for rows of length 1.
    return {
        name: make_pipeline(make_column_transformer((n_grams, "text")), model)
        for name, model in (("logistic", logistic), ("lightgbm", boosted))
    }


def scores(sources, target, truth):
    x, y = pd.concat(x for x, _ in sources.values()), np.hstack([y for _, y in sources.values()])
    model = crma.adapt(sources, target, abstain=ACCURACY, quiet=True, report=False)
    predictions, summary = model.predictions(target), model.summary
    is_labelled = predictions.is_labelled
    row = {"labelled": is_labelled.mean()}
    if is_labelled.sum() >= LEAST_LABELLED:
        row["accuracy"] = (predictions.labels == truth)[is_labelled].mean()
        row["promise holds"] = row["accuracy"] >= ACCURACY
    if (positive := predictions.positive) is None:
        return row
    is_positive, risks = truth == positive, {"crma": predictions.risk}
    for name, peer in peers("text" in x).items():
        risks[name] = peer.fit(x, y == positive).predict_proba(target)[:, 1]
    row |= {f"AUC {name}": roc_auc_score(is_positive, p) for name, p in risks.items()}
    row |= {f"Brier {name}": brier_score_loss(is_positive, p) for name, p in risks.items()}
    share, auc = summary["class_shares"][positive], summary["estimated_auc"]
    flagged = predictions.risk > threshold_for(SENSITIVITY, predictions.risk)
    return row | {
        "share off": abs(share["value"] - is_positive.mean()),
        "sources' off": abs((y == positive).mean() - is_positive.mean()),
        "share holds": share["low"] <= is_positive.mean() <= share["high"],
        "share width": share["high"] - share["low"],
        "AUC off": auc and abs(auc["value"] - row["AUC crma"]),
        "AUC holds": auc and auc["low"] <= row["AUC crma"] <= auc["high"],
        "sensitivity": flagged[is_positive].mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", type=Path, nargs="+")
    rows = {}
    for file in parser.parse_args().tables:
        parts = pd.read_parquet(file).groupby("domain")
        every = {
            n: (p.drop(columns=["domain", "label"]), p["label"].to_numpy(str)) for n, p in parts
        }
        for target in [*every][:MOST_TARGETS]:
            sources = {domain: each for domain, each in every.items() if domain != target}
            rows[file.stem, target] = scores(sources, *every[target])
    by_target = 100 * pd.DataFrame(rows).T.astype(float)
    by_set = by_target.groupby(level=0, sort=False).mean()
    by_set.loc["Mean"], by_set.loc["Targets"] = by_target.mean(), by_target.count()
    print(by_set.T.round(1).to_string())


if __name__ == "__main__":
    main()
