"""Drawing a review from a run's target, and scoring the run's labels against a filled-in one."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from crma.data.domain import Indices
from crma.data.purposes import IMPROVE, MEASURE
from crma.data.raw import RawDomain, column_key
from crma.errors import CrmaError
from crma.io import predictions, review
from crma.io.label_store import Answer, LabelStore
from crma.io.predictions import Answers, NumericPredictions
from crma.io.run_folder import PREDICTIONS, SUMMARY
from crma.io.tables import layout
from crma.model.decoders import ClassDecoder
from crma.model.new_data import NewData
from crma.model.pool import Pool
from crma.progress import Reporter
from crma.tasks.metrics import threshold_of

if TYPE_CHECKING:
    from crma.model.model import Model


def draw(model: Model, size: int, seed: int, data: Any, purpose: str) -> review.Review:
    if not all(isinstance(number, Integral) for number in (size, seed)) or seed < 0:
        raise CrmaError("A review's size and seed must be whole numbers, and not negative.")
    if purpose not in (MEASURE, IMPROVE):
        raise CrmaError(f"A review's purpose is {MEASURE} or {IMPROVE}, not {purpose!r}.")
    target, stored = stored_predictions(model)
    labelled = {*map(int, model.spec.trained_on)}
    if model.folder:
        answers = LabelStore(model.folder, target, model.spec.read_options).answers()
        labelled |= {row for row, answer in answers.items() if answer.label}
    eligible = [row for row in readable_rows(stored).tolist() if row not in labelled]
    if size < 1 or not eligible:
        raise CrmaError("There is nothing to review. Ask for 1 or more of the unlabelled samples.")
    shown, rows = samples(model, data, target, is_needed=purpose == IMPROVE), eligible
    margins: list[Any] = [None, None]
    if shown and purpose == IMPROVE:
        pool = Pool.of(model, shown, [*labelled], review.at_random(eligible, seed))
        rows = pool.picks(labelled, size)
    else:
        rows = review.at_random(eligible, seed)[:size].tolist()
        estimate = model.summary["estimated_accuracy"] or model.summary["estimate"]
        margins = review.margins(target, len(rows), estimate["value"] if estimate else 0.5)
        margins = [margin * (len(rows) < len(eligible)) for margin in margins]
    ids = [target.ids[row] for row in rows]
    return review.Review(ids, review.as_csv(target, rows, purpose, shown), *margins)


def readable_rows(stored: pl.DataFrame) -> Indices:
    numbers = stored["value" if "value" in stored else "confidence"]
    return np.flatnonzero(numbers.is_not_nan().to_numpy())


def trained_answers(model: Model, stored: pl.DataFrame) -> dict[int, Answer]:
    """Return the target's labels that the model was given, which its predictions.csv keeps."""
    names = {predictions.escape_formula(name): name for name in model.classes}
    sources = [*model.summary["data"]["sources"]]
    counts = np.array(model.spec.source_counts)[np.array(sources) != review.TARGET_LABELS].sum(0)
    new = {name for name, n in zip(model.classes, counts, strict=False) if not n}
    answers = {}
    for row, purpose in ((int(row), purpose) for row, purpose in model.spec.purposes.items()):
        cell = stored["value" if model.is_regression else "label"][row]
        if label := repr(cell) if model.is_regression else names.get(cell):
            answers[row] = Answer(label, review.Origin(purpose, label in new))
    return answers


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


def samples(model: Model, data: Any, target: review.Target, is_needed: bool) -> RawDomain | None:
    """Return the target's samples without any labels, or None if they are not found."""
    reporter, recorded = Reporter(quiet=True), model.summary["data"]["target"]
    try:
        place = model.located(recorded["path"]) if data is None else data
        new = NewData(model.spec, place, {"target": model.spec.target_value}, reporter)
        raw = layout.features_only(new.whole(ids=True), new.read_options)
        changed = "fingerprint" in recorded and review.fingerprint(raw) != target.fingerprint
        if changed or [*map(predictions.escape_formula, raw.ids)] != target.ids:
            raise CrmaError(f"{raw} is not the run's target: its samples or their order differ.")
    except CrmaError as error:
        if data is not None:
            raise
        if is_needed:
            raise CrmaError(
                f"The run's target ({recorded['path']}) is not here, or has changed. Give it with "
                "--data."
            ) from error
        reporter.note(
            f"The run's target ({recorded['path']}) is not here, or has changed, so only ids are "
            "listed. To show the samples too, give it with --data."
        )
        return None
    return raw
