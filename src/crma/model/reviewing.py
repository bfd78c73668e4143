"""Drawing a review from a run's target, and scoring the run's labels against a filled-in one."""

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from crma.data.raw import RawDomain, column_key
from crma.errors import CrmaError
from crma.io import predictions, review
from crma.io.predictions import Answers, NumericPredictions
from crma.io.run_folder import PREDICTIONS, SUMMARY
from crma.io.tables import layout
from crma.model.decoders import ClassDecoder
from crma.model.new_data import NewData
from crma.progress import Reporter
from crma.tasks.metrics import threshold_of

if TYPE_CHECKING:
    from crma.model.model import Model


def draw(model: Model, size: int, seed: int, data: Any) -> review.Review:
    (target, stored), trained_on = stored_predictions(model), model.spec.trained_on
    readable = stored["value" if model.is_regression else "confidence"].is_not_nan().arg_true()
    eligible = [row for row in readable if str(row) not in trained_on]
    estimate = model.summary["estimated_accuracy"] or model.summary["estimate"]
    value = estimate["value"] if estimate else 0.5
    return review.draw(target, eligible, size, seed, value, _samples(model, data, target))


def stored_predictions(model: Model) -> tuple[review.Target, pl.DataFrame]:
    if PREDICTIONS not in model.records or SUMMARY not in model.records:
        raise CrmaError(f"This run has lost its {PREDICTIONS} or {SUMMARY}. Restore it.")
    stored, summary = predictions.parse_csv(model.records[PREDICTIONS]), model.summary
    fingerprint = summary["data"]["target"].get("fingerprint", "t" + model.plan["data"][:8])
    has_id_column = "id" in map(column_key, [*summary["columns"], *summary["unused_columns"]])
    return review.Target(stored["id"].to_list(), fingerprint, model.classes, has_id_column), stored


def as_answers(model: Model, stored: pl.DataFrame) -> Answers | NumericPredictions:
    """Return some rows of the run's predictions.csv in the form that is scored."""
    if not isinstance(decoder := model.decoder, ClassDecoder):
        intervals = stored["low", "high"].to_numpy()
        return NumericPredictions(stored["id"].to_list(), stored["value"].to_numpy(), intervals, {})
    places = {predictions.escape_formula(name): k for k, name in enumerate(model.classes)}
    labels = np.array([places.get(label, -1) for label in stored["label"]])
    confidence, positive = stored["confidence"].to_numpy().astype("f"), decoder.task.positive_index
    probabilities = np.empty((len(stored), 0), np.float32)
    if positive is not None:
        # A file from before format 8 has no risk, but every sample in it has a label.
        implied = np.where(labels == positive, confidence, 1 - confidence)
        risk = stored["risk"].to_numpy() if "risk" in stored else implied
        probabilities = np.roll(np.column_stack([risk, 1 - risk]).astype("f"), positive, axis=1)
    threshold = threshold_of(decoder.decision["decision_weights"], positive)
    withheld = 0 if positive is None else np.where(risk > threshold, positive, 1 - positive)
    return Answers(
        classes=model.classes,
        label_indices=np.where(labels < 0, withheld, labels),
        confidence=confidence,
        abstained=(labels < 0) & ~np.isnan(confidence),
        probabilities=probabilities,
        positive_index=positive,
        threshold=threshold,
    )


def _samples(model: Model, data: Any, target: review.Target) -> RawDomain | None:
    """Return the target's samples without any labels, if they can still be found."""
    reporter, recorded = Reporter(quiet=True), model.summary["data"]["target"]
    try:
        place = recorded["path"] if data is None else data
        new = NewData(model.spec, place, {"target": model.spec.target_value}, reporter)
        raw = layout.features_only(new.whole(ids=True), new.read_options)
        changed = "fingerprint" in recorded and review.fingerprint(raw) != target.fingerprint
        if changed or [*map(predictions.escape_formula, raw.ids)] != target.ids:
            raise CrmaError(f"{raw} is not the run's target: its samples or their order differ.")
    except CrmaError:
        if data is not None:
            raise
        reporter.note(
            f"The run's target ({recorded['path']}) is not here, or has changed, so only ids are "
            "listed. To show the samples too, give it with --data."
        )
        return None
    return raw
