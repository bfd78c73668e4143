"""Measuring risks against known outcomes: their ranking, their calibration and their curves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.diagnostics.bootstrap import Bootstrap, Measured
from crma.tasks.metrics import Floats
from crma.tasks.risk_metrics import auc_of_counts

Flags = NDArray[np.bool_]

MOST_LEVELS = 10_000  # More risks share levels, which moves an AUC by under 0.0001.
SLOPE_LEVELS, NEWTON_STEPS, STEEPEST, LEAST_RISK = 500, 25, 20, 1e-4
AUC_TRIALS = 3  # At chance, an AUC varies as a share of so many trials for each rarer sample.
CURVE_POINTS, MOST_BINS, LEAST_IN_A_BIN = 200, 10, 20
THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def of_risks(risks: Floats, truth: Flags, bootstrap: Bootstrap) -> dict[str, Measured | None]:
    positives, negatives = counts_by_level(risks, truth, bootstrap, MOST_LEVELS)
    with np.errstate(invalid="ignore", divide="ignore"):
        auc = auc_of_counts(positives, negatives)
        found, flagged = (x[:, ::-1].cumsum(1) for x in (positives, positives + negatives))
        precision = np.nansum(positives[:, ::-1] * found / flagged, 1) / positives.sum(1)
    return {
        "auc": bootstrap.bounded(auc, truth if truth.mean() < 0.5 else ~truth, AUC_TRIALS),
        "average_precision": bootstrap.bounded(precision, truth, 2),
        "brier": bootstrap.interval(bootstrap.mean((risks - truth) ** 2), least=0),
        "calibration_slope": bootstrap.interval(_slopes(risks, truth, bootstrap)),
    }


def of_labels(
    flagged: Flags, cleared: Flags, truth: Flags, bootstrap: Bootstrap
) -> dict[str, Measured | None]:
    """A sample that has no label is neither `flagged` nor `cleared`."""
    with np.errstate(invalid="ignore"):
        f1 = 2 * bootstrap.sums(flagged & truth) / (bootstrap.sums(flagged) + bootstrap.sums(truth))
    return {
        "sensitivity": bootstrap.share(flagged, truth),
        "specificity": bootstrap.share(cleared, ~truth),
        "precision": bootstrap.share(truth, flagged),
        "f1": bootstrap.bounded(f1, flagged | truth, 1.5),
    }


def counts_by_level(
    risks: Floats, truth: Flags, bootstrap: Bootstrap, most: int
) -> tuple[Floats, Floats]:
    """Return the positive and the negative samples at each rising level of risk."""
    levels = _levels(risks, most)
    n_levels = int(levels.max()) + 1
    return bootstrap.counts(levels, n_levels, truth), bootstrap.counts(levels, n_levels, ~truth)


def curves(risks: Floats, truth: Flags, threshold: float) -> dict[str, Any] | None:
    """Return what the report draws. `threshold` is the model's own."""
    from sklearn.metrics import precision_recall_curve, roc_curve

    if truth.all() or not truth.any():
        return None
    false_alarms, found, _ = roc_curve(truth, risks)
    precision, recall, _ = precision_recall_curve(truth, risks)
    bins = _levels(risks, min(max(len(risks) // LEAST_IN_A_BIN, 2), MOST_BINS))
    return {
        "roc": _thinned(false_alarms, found),
        "precision_recall": _thinned(recall[:-1], precision[:-1]),
        "calibration": [
            {
                "samples": int(b.sum()),
                "risk": risks[b].mean().item(),
                "share": truth[b].mean().item(),
            }
            for b in (bins == level for level in np.unique(bins))
        ],
        "thresholds": [
            _at_threshold(each, risks >= each, truth)
            for each in sorted({*THRESHOLDS, round(threshold, 4)})
            if each == round(threshold, 4) or risks.min() < each <= risks.max()
        ],
    }


def _at_threshold(threshold: float, flagged: Flags, truth: Flags) -> dict[str, float | None]:
    return {
        "threshold": threshold,
        "flagged": float(flagged.mean()),
        "sensitivity": float(flagged[truth].mean()),
        "specificity": float(1 - flagged[~truth].mean()),
        "precision": float(truth[flagged].mean()) if flagged.any() else None,
    }


def _thinned(x: Floats, y: Floats) -> list[list[float]]:
    kept = np.unique(np.linspace(0, len(x) - 1, CURVE_POINTS).round().astype(int))
    return np.column_stack([x, y])[kept].round(4).tolist()


def _levels(risks: Floats, most: int) -> NDArray[np.int64]:
    """Number the risks in rising order. Equal ones share a number, and too many are binned."""
    distinct, levels, counts = np.unique(risks, return_inverse=True, return_counts=True)
    if len(distinct) <= most:
        return levels
    return np.unique_inverse((counts.cumsum() - counts) * most // len(risks)).inverse_indices[
        levels
    ]


def _slopes(risks: Floats, truth: Flags, bootstrap: Bootstrap) -> Floats:
    """Regress the outcome on the log odds of its risk, in every resample at once."""
    from scipy.special import expit, logit

    levels, log_odds = _levels(risks, SLOPE_LEVELS), logit(risks.clip(LEAST_RISK, 1 - LEAST_RISK))
    x = np.bincount(levels, log_odds) / np.bincount(levels) - log_odds.mean()
    positives, negatives = counts_by_level(risks, truth, bootstrap, SLOPE_LEVELS)
    totals, design = positives + negatives, np.column_stack([np.ones(len(x)), x])
    products, fitted = np.column_stack([design, x, x * x]), np.zeros((len(totals), 2))
    for _ in range(NEWTON_STEPS):
        p = expit(fitted @ design.T)
        curvature = ((totals * p * (1 - p)) @ products).reshape(-1, 2, 2) + 1e-9 * np.eye(2)
        step = np.linalg.solve(curvature, ((positives - totals * p) @ design)[..., None])[..., 0]
        fitted += step
    # Where the risks separate the outcomes, or never vary, there is no slope.
    has_slope = (np.abs(step).max(1) < 1e-3) & (np.abs(fitted[:, 1]) < STEEPEST) & (len(x) > 1)
    return np.where(has_slope, fitted[:, 1], np.nan)
