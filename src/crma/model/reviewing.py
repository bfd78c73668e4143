"""Drawing a review from a run's target, and scoring the run's labels against a filled-in one."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from crma.config.settings import ReadOptions
from crma.data.raw import RawDomain, column_key
from crma.diagnostics.evaluation import Scores, score
from crma.errors import CrmaError, plural
from crma.io import predictions, review
from crma.io.predictions import Answer
from crma.io.run_folder import PREDICTIONS, SUMMARY
from crma.io.tables import layout
from crma.model.new_data import NewData
from crma.progress import Reporter

if TYPE_CHECKING:
    from crma.model.model import Model


def draw(model: Model, size: int, seed: int, data: Any) -> review.Review:
    (target, answers), trained_on = _stored_answers(model), model.spec.trained_on
    eligible = [row for row, a in enumerate(answers) if a.label and str(row) not in trained_on]
    estimate = model.summary["estimated_accuracy"]
    accuracy = estimate["value"] if estimate else 0.5
    return review.draw(target, eligible, size, seed, accuracy, _samples(model, data, target))


def scores(model: Model, table: RawDomain, options: ReadOptions, reporter: Reporter) -> Scores:
    target, stored = _stored_answers(model)
    labels = review.read_labels(table, target, options)
    if (n_blank := len(table) - len(labels)) > 0:
        reporter.note(
            f"{table} has no label in {plural(n_blank, 'row')}. If they were passed over for "
            "being hard, the score is too high."
        )
    classes = {predictions.escape_formula(name): name for name in model.classes}
    truth = RawDomain(str(table), [target.ids[row] for row in labels], {}, list(labels.values()))
    trained_on = [index for index, row in enumerate(labels) if str(row) in model.spec.trained_on]
    answers = [stored[row]._replace(label=classes.get(stored[row].label, "")) for row in labels]
    return replace(score(answers, model.classes, truth, reporter, trained_on), of_target=True)


def _stored_answers(model: Model) -> tuple[review.Target, list[Answer]]:
    if PREDICTIONS not in model.records or SUMMARY not in model.records:
        raise CrmaError(f"This run has lost its {PREDICTIONS} or {SUMMARY}. Restore it.")
    (ids, answers), summary = predictions.parse_csv(model.records[PREDICTIONS]), model.summary
    fingerprint = summary["data"]["target"].get("fingerprint", "t" + model.plan["data"][:8])
    has_id_column = "id" in map(column_key, [*summary["columns"], *summary["unused_columns"]])
    return review.Target(ids, fingerprint, model.classes, has_id_column), answers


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
