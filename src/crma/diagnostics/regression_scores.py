"""Scoring a finished regression against known outcomes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.diagnostics.evaluation import Metrics
from crma.diagnostics.truth import Truth
from crma.io.predictions import NumericPredictions
from crma.tasks.error_metrics import MeanAbsoluteError, RootMeanSquaredError

MOST_BINS, LEAST_IN_A_BIN = 10, 10


@dataclass(frozen=True)
class RegressionScores:
    data: str  # what was scored
    samples: int
    mae: float
    rmse: float
    coverage: float  # the share of the prediction intervals that hold the truth
    constant_mae: float  # of always answering the median of these samples
    metrics: Metrics  # those three, `bias` and `r2`, each with its 95% interval
    # For samples of like predictions: their mean `value`, `truth` and interval (`low`, `high`).
    calibration: list[dict[str, float]]
    unreadable: list[str]  # images that are in none of these figures
    trained_on: int = 0  # samples that are in none of them either
    of_target: bool = False
    subjects: int | None = None
    by: str | None = None
    subgroups: dict[str, dict[str, Any]] = field(default_factory=dict)


def score(predictions: NumericPredictions, truth: Truth) -> RegressionScores:
    y, values, rows = truth.raw.outcomes, predictions.values, truth.rows(predictions.is_labelled)
    assert y is not None
    (low, high), errors = predictions.intervals.T, values - y
    is_covered = (low <= y) & (y <= high)

    def measure(part: NDArray[np.int64]) -> Metrics:
        bootstrap, centred = truth.bootstrap(part), y[part] - y[part].mean()
        squared = bootstrap.mean(errors[part] ** 2)
        variance = bootstrap.mean(centred**2) - bootstrap.mean(centred) ** 2
        with np.errstate(invalid="ignore", divide="ignore"):
            unexplained = bootstrap.positive(squared / variance)
        return {
            "mae": bootstrap.positive(bootstrap.mean(np.abs(errors[part]))),
            "rmse": bootstrap.positive(np.sqrt(squared)),
            "bias": bootstrap.interval(bootstrap.mean(errors[part])),
            "r2": unexplained
            and {
                "value": 1 - unexplained["value"],
                "low": _complement(unexplained["high"]),
                "high": _complement(unexplained["low"]),
            },
            "coverage": bootstrap.share(is_covered[part], np.ones(len(part), bool)),
        }

    mae = MeanAbsoluteError()
    n_bins = min(max(len(rows) // LEAST_IN_A_BIN, 1), MOST_BINS)
    columns, bootstrap = (
        {"value": values, "truth": y, "low": low, "high": high},
        truth.bootstrap(rows),
    )
    return RegressionScores(
        data=str(truth.raw),
        samples=len(rows),
        mae=mae.of_errors(errors[rows]),
        rmse=RootMeanSquaredError().of_errors(errors[rows]),
        coverage=float(is_covered[rows].mean()),
        constant_mae=mae.of_errors(y[rows] - mae.best_constant(y[rows])),
        metrics=measure(rows),
        calibration=[
            {"samples": len(part)} | {name: float(x[part].mean()) for name, x in columns.items()}
            for part in np.array_split(rows[np.argsort(values[rows], kind="stable")], n_bins)
            if len(part) >= LEAST_IN_A_BIN  # A mean of fewer would show their outcomes.
        ],
        unreadable=[truth.raw.ids[row] for row in np.flatnonzero(~predictions.is_labelled)],
        trained_on=len(truth.trained_on),
        subjects=bootstrap.n_subjects if bootstrap.is_grouped else None,
        by=truth.by,
        subgroups={
            n: truth.sizes(part) | {"metrics": measure(part)} for n, part in truth.split(rows)
        },
    )


def _complement(share: float | None) -> float | None:
    return None if share is None else 1 - share
