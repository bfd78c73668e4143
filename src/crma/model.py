"""A trained classifier, and its saved form."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from crma import files, predictions, review, runs, survey
from crma.blueprint import Blueprint
from crma.data import domains, folders
from crma.data.decode import Chunk
from crma.data.samples import Samples, column_key
from crma.errors import CrmaError, count
from crma.evaluation import Scores, score
from crma.inputs import Context
from crma.methods.base import Classifier
from crma.options import METHOD_OPTIONS, Options, names
from crma.predictions import Predictions
from crma.progress import Reporter
from crma.review import Review, Target
from crma.settings import Layout
from crma.tables import layout
from crma.training import checkpoint, devices, inference
from crma.trust.watch import Watch
from crma.version import __version__

FORMAT = 3  # of the run folder. Every later release must open every earlier format.
WATCH = "watch."  # starts the names of its tensors in the file of weights

StrPath = str | os.PathLike[str]


@dataclass(eq=False, repr=False)
class Model:
    """A classifier for the target. `crma.adapt` and `crma.load` make one.

    `data` below is of the kind that the model was trained on: a folder of images at any depth, an
    image, a table's file, a DataFrame, an array, a list of texts or images, or a Dataset.
    `options` change how a table is read: `label`, `id`, `missing`, `encoding`,
    `decimal` and `dates`; and
    `target` picks the rows with one value in the `domain` column.
    """

    blueprint: Blueprint
    method: Classifier
    plan: runs.Plan
    watch: Watch | None = None  # formats 1 and 2 have none
    records: dict[str, bytes] = field(default_factory=dict)  # the run's summary and predictions

    def __repr__(self) -> str:
        made = self.blueprint
        return f"<crma.Model: {made.method} on {made.describe()}, {len(made.classes)} classes>"

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of `predict_proba`'s columns."""
        return self.blueprint.classes

    @property
    def summary(self) -> dict[str, Any]:
        """The content of the run's `summary.json`."""
        return json.loads(self.records.get(runs.SUMMARY, b"{}"))

    def predict(self, data: Any, **options: Any) -> NDArray[Any]:
        """A label for each sample in order, which for a folder is alphabetical order of path.

        Labels are text, unless training had them as numbers or booleans in memory. An unreadable
        image's is empty.
        """
        labels, kind = self.predictions(data, **options).labels, self.blueprint.label_type
        if kind == "str" or not np.char.str_len(labels).all():
            return labels
        return labels == "True" if kind == "bool" else labels.astype(kind)

    def predict_proba(self, data: Any, **options: Any) -> NDArray[np.float32]:
        """Each sample's probability of each class, [N, K]; NaN for an unreadable image."""
        return self.predictions(data, **options).probabilities

    def predictions(self, data: Any, *, quiet: bool = True, **options: Any) -> Predictions:
        """Labels and probabilities together with the samples' ids."""
        reporter = Reporter(quiet)
        samples, _ = self._read(data, options, reporter, ids=True)
        return self.classify(samples, reporter)

    def evaluate(self, data: Any, *, quiet: bool = True, **options: Any) -> Scores:
        """Score on labelled data: class folders (those in `test`, if it is split), or a table.

        A filled-in review scores the run's own labels. Samples that were trained on, through
        `target_labels`, are left out.
        """
        reporter = Reporter(quiet)
        if isinstance(data, str | os.PathLike) and not files.is_table(files.as_path(data)):
            listing = folders.images(files.as_path(data))
            samples = folders.labelled(listing, prefer=folders.HELD_OUT).samples(labelled=True)
        else:
            table, read_as = self._read(data, options, reporter, ids=False)
            if review.is_answers(table, [use.key for use in self.blueprint.inputs.uses], read_as):
                return self._score_review(table, read_as, reporter)
            if options.get("target") is None:
                table = self._target_rows(table, read_as, reporter)
            samples = layout.labelled(table, read_as)
        labels = self.classify(samples, reporter).labels.tolist()
        return score(labels, self.classes, samples, reporter, self._trained_on(samples, reporter))

    def review(self, n: int = 100, *, seed: int = 0, data: Any = None) -> Review:
        """A random sample of the target for a person to label, which `evaluate` then scores.

        Each sample's cells or image path are copied from `data`, or from where the target was.
        """
        target, labels = self._own_labels()
        trained_on = self.blueprint.trained_on
        eligible = [row for row, label in enumerate(labels) if label and str(row) not in trained_on]
        accuracy = (self.summary["estimated_accuracy"] or {"value": 0.5})["value"]
        return review.draw(target, eligible, n, seed, accuracy, self._target(data, target))

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write a run folder, as `crma adapt --out` does."""
        folder = runs.RunFolder(files.as_path(path), overwrite)
        with folder.claim(self.plan) as state:
            if state != "finished":
                folder.finish(self.files())

    def files(self) -> dict[str, bytes]:
        watch = self.watch.state_dict(prefix=WATCH) if self.watch else {}
        weights = safetensors.torch.save(checkpoint.portable(self.method.state_dict() | watch))
        description = {
            "format": FORMAT,
            "crma": __version__,
            "blueprint": self.blueprint.saved(),
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "plan": self.plan,
        }
        return {runs.WEIGHTS: weights, runs.MODEL: files.json_bytes(description), **self.records}

    def classify(
        self, samples: Samples, reporter: Reporter, chunks: Iterable[Chunk] | None = None
    ) -> Predictions:
        """Predict samples, reading a little at a time unless their `chunks` are at hand."""
        reporter.note(*samples.notes)
        probabilities = np.empty((len(samples), len(self.classes)), np.float32)
        unreadable: dict[int, str] = {}
        inputs, watch = self.blueprint.inputs, self.watch
        unfamiliar, places = np.zeros(len(samples), bool), []
        chunks = chunks or inputs.chunks(samples, self.context(reporter))
        for rows, values in domains.placed(samples, chunks, unreadable, reporter):
            p = inference.probabilities(self.method, values, inputs.in_a_pass)
            probabilities[rows] = watch.calibrated(p) if watch else p
            if watch:
                unfamiliar[rows], place = watch.look(values, p)
                places.append(place)
        probabilities[list(unreadable)], unfamiliar[list(unreadable)] = np.nan, False
        named = {samples.ids[row]: reason for row, reason in unreadable.items()}
        if not watch:
            return Predictions(samples.ids, self.classes, probabilities, named)
        if unlike := watch.unlike(np.delete(np.concatenate(places), list(unreadable), axis=0)):
            reporter.note(
                f"{samples} is unlike the target that the model was adapted to, so the run's "
                "estimate and these confidences may be too high for it. Adapt to it as the target."
            )
        return Predictions(samples.ids, self.classes, probabilities, named, unfamiliar, unlike)

    def context(self, reporter: Reporter) -> Context:
        return Context(reporter, inference.device_of(self.method))

    def _own_labels(self) -> tuple[Target, list[str]]:
        if runs.PREDICTIONS not in self.records or runs.SUMMARY not in self.records:
            raise CrmaError(
                f"This run has lost its {runs.PREDICTIONS} or {runs.SUMMARY}. Restore it."
            )
        ids, labels = predictions.stored(self.records[runs.PREDICTIONS])
        summary = self.summary  # formats 1 and 2 have no fingerprint, and format 1 no columns
        fingerprint = summary["data"]["target"].get("fingerprint", "t" + self.plan["data"][:8])
        columns = [*summary.get("columns", ()), *summary.get("unused_columns", ())]
        return Target(ids, fingerprint, self.classes, "id" in map(column_key, columns)), labels

    def _target(self, data: Any, target: Target) -> Samples | None:
        """The target's samples without any labels, if they can still be found."""
        reporter, value = Reporter(quiet=True), self.blueprint.target_value
        known = self.summary["data"]["target"]
        try:
            where, rows = known["path"] if data is None else data, {"target": value}
            found = layout.unlabelled(*self._read(where, rows, reporter, ids=True))
            changed = "fingerprint" in known and review.fingerprint(found) != target.fingerprint
            if changed or [*map(predictions.as_text, found.ids)] != target.ids:
                raise CrmaError(
                    f"{found} is not the run's target: its samples or their order differ."
                )
        except CrmaError:
            if data is not None:
                raise
            reporter.note(
                f"The run's target ({known['path']}) is not here, or has changed, so only ids are "
                "listed. To show the samples too, give it with --data."
            )
            return None
        return found

    def _score_review(self, table: Samples, read_as: Layout, reporter: Reporter) -> Scores:
        target, labels = self._own_labels()
        found = review.answers(table, target, read_as)
        if (blank := len(table) - len(found)) > 0:
            reporter.note(
                f"{table} has no label in {count(blank, 'row')}. If they were passed over for "
                "being hard, the score is too high."
            )
        spelt = {predictions.as_text(name): name for name in self.classes}
        truth = Samples(str(table), [target.ids[row] for row in found], {}, list(found.values()))
        trained_on = [at for at, row in enumerate(found) if str(row) in self.blueprint.trained_on]
        answers = [spelt.get(labels[row], "") for row in found]
        return score(answers, self.classes, truth, reporter, trained_on)

    def _trained_on(self, samples: Samples, reporter: Reporter) -> list[int]:
        """Rows that were trained on. Of equal rows, only as many as there were in training."""
        left, rows = Counter(self.blueprint.trained_on.values()), []
        found = self.blueprint.inputs.identities(samples, self.context(reporter)) if left else []
        for row, identity in enumerate(found):
            left[identity] -= 1
            rows += [row] * (left[identity] >= 0)
        return rows

    def _read(
        self, data: Any, options: dict[str, Any], reporter: Reporter, ids: bool
    ) -> tuple[Samples, Layout]:
        """The samples in `data`, and the layout that they were read with."""
        given = {key: value for key, value in options.items() if key != "target"}
        kept = self.blueprint.layout
        read_as = kept.updated(given)
        features = [use.key for use in self.blueprint.inputs.uses] + [read_as.id or ""]
        samples = survey.read(data, replace(read_as, id=None), features)
        if samples.names and read_as.id and ids:
            if "id" in given or column_key(read_as.id) in samples.columns:
                samples = layout.identified(samples, read_as)
            else:
                reporter.note(f"{samples} has no column {read_as.id}, so its rows are numbered.")
        if options.get("target") is not None:
            if not read_as.domain:
                raise CrmaError("--target picks a value of a column. Name it with --domain.")
            parts = layout.domains(samples, read_as.domain)
            samples = parts[layout.choose(parts, str(options["target"]), samples.origin)]
        return samples, read_as

    def _target_rows(self, table: Samples, read_as: Layout, reporter: Reporter) -> Samples:
        """In the table that it was trained on, a model is scored on its target's rows only."""
        value = self.blueprint.target_value
        if not (value and read_as.domain and column_key(read_as.domain) in table.columns):
            return table
        parts = layout.domains(table, read_as.domain)
        own = layout.match(parts, value)
        if own is None or len(parts) == 1:
            return table
        reporter.note(f"Only the target's rows ({parts[own].part}) are scored; see --target.")
        return parts[own]


def load(
    path: Path,
    device: str = "auto",
    extractor: torch.nn.Module | None = None,
    encoder: Path | None = None,
) -> Model:
    folders.must_exist(path)
    if not (path / runs.MODEL).is_file():
        if runs.is_run(path):
            raise CrmaError(f"The run in {path} is unfinished. Repeat its command to finish it.")
        raise CrmaError(f"{path} has no {runs.MODEL}. Give the --out folder of `crma adapt`.")
    try:
        description = json.loads((path / runs.MODEL).read_bytes())
        if description["format"] > FORMAT:
            raise CrmaError(f"{path} was saved by a newer crma than {__version__}. Upgrade crma.")
        weights = (path / runs.WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise ValueError(f"{runs.WEIGHTS} is not the file that {runs.MODEL} describes")
        plan = description["plan"]
        blueprint = Blueprint.restore(description["blueprint"], description["format"])
        blueprint = blueprint.with_encoder_at(encoder) if encoder else blueprint
        with torch.random.fork_rng(devices=[]):
            method = blueprint.build(_method_options(blueprint.method, plan), extractor)
        tensors = safetensors.torch.load(weights)
        own = {k.removeprefix(WATCH): tensors.pop(k) for k in [*tensors] if k.startswith(WATCH)}
        _fill(method, tensors, path, extractor)
        if watch := Watch() if own else None:
            watch.load_state_dict(own)
        kept = [name for name in (runs.PREDICTIONS, runs.SUMMARY) if (path / name).is_file()]
        records = {name: (path / name).read_bytes() for name in kept}
        json.loads(records.get(runs.SUMMARY, b"{}"))
    except (FileNotFoundError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise CrmaError(
            f"The run in {path} is damaged ({type(error).__name__}: {error}). "
            "Restore it from a copy, or run `crma adapt` again with --overwrite."
        ) from error
    return Model(blueprint, method.to(devices.pick(device)).eval(), plan, watch, records)


def _method_options(method: str, plan: runs.Plan) -> Options:
    """As the run had them: they may shape the model, or its predictions."""
    group = METHOD_OPTIONS.get(method, Options)
    return group(**{name: plan[name] for name in names(group) if name in plan})


def _fill(method: Classifier, weights: dict[str, torch.Tensor], path: Path, extractor: Any) -> None:
    try:
        method.load_state_dict(weights)
    except RuntimeError as error:
        if extractor is None:
            raise
        raise CrmaError(
            f"The extractor is not built like the one that {path} was trained with. {error}"
        ) from error
