"""Scoring a model on labelled data, or its stored predictions on a filled-in review."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from crma import files
from crma.data.purposes import MEASURE, UNKNOWN
from crma.data.raw import RawDomain, column_key
from crma.diagnostics import evaluation, regression_scores
from crma.diagnostics.evaluation import Scores
from crma.diagnostics.regression_scores import RegressionScores
from crma.diagnostics.truth import Truth
from crma.errors import CrmaError, plural
from crma.io import folders, outcomes, review
from crma.io.predictions import Answers, AnyPredictions, NumericPredictions, Predictions
from crma.io.tables import layout
from crma.model import reviewing
from crma.model.new_data import NewData
from crma.progress import Reporter

if TYPE_CHECKING:
    from crma.model.model import Model

type AnyScores = Scores | RegressionScores


def evaluate(
    model: Model,
    data: Any,
    reporter: Reporter,
    *,
    by: str | None,
    group: str | None,
    **options: Any,
) -> AnyScores:
    label = model.spec.read_options.label
    if isinstance(data, str | os.PathLike) and not files.is_table(files.as_path(data)):
        if by or group:
            raise CrmaError(f"--by and --group name columns. List the images of {data} in a table.")
        listing = folders.list_files(files.as_path(data))
        table = raw = folders.labelled(listing, prefer=folders.HELD_OUT).to_raw(labelled=True)
    else:
        new = NewData(model.spec, data, options, reporter)
        table, label = new.whole(ids=False), new.read_options.label
        features = [column.key for column in model.spec.preprocessor.columns]
        if review.is_label_file(table, features, new.read_options):
            return _of_review(model, table, new, by=by, group=group)
        table = new.target_rows(table)
        raw = layout.with_labels(table, new.read_options)
    raw = outcomes.with_outcomes(raw, label) if model.is_regression else raw
    places = _numbers(table).searchsorted(_numbers(raw))
    truth = _truth(raw, table.take(places) if by or group else table, by, group)
    truth = replace(truth, trained_on=model.trained_rows(raw, reporter))
    return scored(model, model.classify(raw, reporter), truth, reporter)


def scored(
    model: Model, predictions: AnyPredictions | Answers, truth: Truth, reporter: Reporter
) -> AnyScores:
    if isinstance(predictions, NumericPredictions):
        return regression_scores.score(predictions, truth)
    if isinstance(predictions, Predictions):
        wants_auc = model.plan.get("metric") == "auc"
        return evaluation.score(predictions.answers(), truth, reporter, wants_auc)
    if model.plan.get("metric") == "auc" and predictions.positive_index is None:
        reporter.note("The AUC of many classes needs the samples, and not only a file of labels.")
    return evaluation.score(predictions, truth, reporter)


def _of_review(
    model: Model, table: RawDomain, new: NewData, *, by: str | None, group: str | None
) -> AnyScores:
    target, stored = reviewing.stored_predictions(model)
    rows, raw, places = review.read_labels(table, target, new.read_options)
    if (n_blank := len(table) - len(rows)) > 0:
        new.reporter.note(
            f"{table} has no label in {plural(n_blank, 'row')}. If they were passed over for "
            "being hard, the score is too good."
        )
    are_fair = np.isin([o.purpose for o in review.origins(table.take(places))], [MEASURE, UNKNOWN])
    if not are_fair.any():
        raise CrmaError(
            f"The samples in {table} were picked for being hard, so they cannot measure the model. "
            "Train on them with --target-labels, and draw random ones with `crma review`."
        )
    if not are_fair.all():
        new.reporter.note(f"Only the {are_fair.sum():,} random samples in {table} are scored.")
        fair = np.flatnonzero(are_fair)
        rows, raw, places = [rows[index] for index in fair], raw.take(fair), places[fair]
    trained_on = [index for index, row in enumerate(rows) if str(row) in model.spec.trained_on]
    truth = replace(_truth(raw, table.take(places), by, group), trained_on=trained_on)
    answers = reviewing.as_answers(model, stored[rows])
    return replace(scored(model, answers, truth, new.reporter), of_target=True)


def _truth(raw: RawDomain, table: RawDomain, by: str | None, group: str | None) -> Truth:
    """`table` has the same rows as `raw`, with all their columns."""
    if group:
        raw = replace(raw, groups=layout.texts(table, group, "--group"))
    if not by:
        return Truth(raw)
    return Truth(raw, by=table.name(column_key(by)), subgroups=layout.texts(table, by, "--by"))


def _numbers(raw: RawDomain) -> Any:
    return np.arange(1, len(raw) + 1) if raw.row_numbers is None else raw.row_numbers
