"""Measured scores as rows of text, for both the terminal and the report."""

from collections.abc import Mapping
from typing import Any

from crma.tasks.error_metrics import ErrorMetric

Data = Mapping[str, Any]

SHARE, DECIMAL, SIZE = "{:.1%}".format, "{:z.3f}".format, ErrorMetric.shown
METRICS = {  # Each has a title, a form, and a meaning.
    "accuracy": ("Accuracy", SHARE, "labels that are right"),
    "balanced_accuracy": ("Balanced accuracy", SHARE, "mean recall of the classes"),
    "auc": ("AUC", DECIMAL, "ranking: 0.5 is chance, 1 is perfect"),
    "average_precision": ("Average precision", DECIMAL, "the positive share is chance"),
    "sensitivity": ("Sensitivity", SHARE, "positives that are found"),
    "specificity": ("Specificity", SHARE, "negatives that are cleared"),
    "precision": ("Precision", SHARE, "positive labels that are right"),
    "f1": ("F1", SHARE, "joins recall and precision"),
    "brier": ("Brier score", DECIMAL, "squared error of the risks"),
    "calibration_slope": ("Calibration slope", "{:z.2f}".format, "under 1, risks are too extreme"),
    "mae": ("Mean absolute error", SIZE, "how far off, on average"),
    "rmse": ("Root mean squared error", SIZE, "counts large errors more"),
    "bias": ("Bias", SIZE, "above 0, predictions are too high"),
    "r2": ("R²", DECIMAL, "0 is a constant, 1 is perfect"),
    "coverage": ("Coverage", SHARE, "90% intervals that hold the truth"),
}
# A table of subgroups has room for these.
BY_SUBGROUP = (
    ("auc", "sensitivity", "specificity", "precision", "brier"),
    ("accuracy", "balanced_accuracy", "f1"),
    ("mae", "rmse", "bias", "coverage"),
)


def value(name: str, metrics: Data) -> str:
    return METRICS[name][1](metrics[name]["value"]) if metrics.get(name) else "unknown"


def interval(name: str, metrics: Data) -> str:
    if not metrics.get(name) or metrics[name]["low"] is None:
        return "too few samples"
    return " to ".join(METRICS[name][1](metrics[name][end]) for end in ("low", "high"))


def rows(scores: Data) -> list[list[str]]:
    """Return a table of the metrics, with its header first."""
    metrics = scores["metrics"]
    return [
        ["Metric", "Score", "95% interval", "Meaning"],
        *(
            [title, value(name, metrics), interval(name, metrics), meaning]
            for name, (title, _, meaning) in METRICS.items()
            if name in metrics
        ),
    ]


def subgroup_rows(scores: Data) -> list[list[str]]:
    """The same for the subgroups. A cell has a score, and its interval on a second line."""
    names = next(names for names in BY_SUBGROUP if names[-1] in scores["metrics"])

    def cell(name: str, metrics: Data) -> str:
        return value(name, metrics) + f"\n{interval(name, metrics)}" * bool(metrics.get(name))

    return [
        [scores["by"], "Samples", *(METRICS[name][0] for name in names)],
        *(
            [title, f"{part['samples']:,}", *(cell(name, part["metrics"]) for name in names)]
            for title, part in scores["subgroups"].items()
        ),
    ]


def threshold_rows(risk: Data) -> list[list[str]]:
    names = ("flagged", "sensitivity", "specificity", "precision")
    return [
        ["Threshold", *map(str.title, names)],
        *(
            [
                f"{row['threshold']:.3g}" + " (in use)" * (row["threshold"] == risk["threshold"]),
                *("" if row[name] is None else SHARE(row[name]) for name in names),
            ]
            for row in risk["curves"]["thresholds"]
        ),
    ]


def remarks(scores: Data) -> list[str]:
    """Return what else a reader must know of the scores."""
    sentences = []
    if risk := scores.get("risk"):
        sentences.append(
            f"The positive class is {risk['positive']}. It makes up {risk['share']:.1%} of these "
            f"samples, and their mean risk is {risk['mean_risk']:.1%}."
        )
        if risk["threshold"] != 0.5:
            sentences.append(
                f"Its threshold is {risk['threshold']:.3g}, so the labels do not aim at accuracy."
            )
    if "constant_mae" in scores:
        sentences.append(
            "Giving every sample their median would have a mean absolute error of "
            f"{SIZE(scores['constant_mae'])}."
        )
    if n_abstained := scores.get("abstained"):
        share = n_abstained / (n_abstained + scores["samples"])
        sentences.append(
            f"The model abstained on {share:.0%} of the samples ({n_abstained:,}), which are left "
            "out of the accuracy" + (", and count as neither found nor cleared." if risk else ".")
        )
    if scores.get("abstains_on_all"):
        sentences.append(
            "The model abstained on every sample, so these scores are of the labels that it "
            "would give without --abstain."
        )
    if n_subjects := scores.get("subjects"):
        sentences.append(f"The intervals allow for the samples' {n_subjects:,} subjects.")
    return sentences
