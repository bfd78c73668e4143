"""A trained classifier, and its saved form."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from crma import files, predictions, review, runs
from crma.blueprint import Blueprint
from crma.checks import of_new_data
from crma.data import domains, folders
from crma.data.decode import Chunk
from crma.data.samples import Samples, column_key
from crma.errors import CrmaError, count
from crma.evaluation import Scores, score
from crma.finding import Finding
from crma.inputs import Context
from crma.methods.base import Classifier
from crma.new_data import NewData
from crma.predictions import Answer, Predictions
from crma.progress import Reporter
from crma.review import Review, Target
from crma.settings import Layout
from crma.tables import layout
from crma.training import checkpoint, inference
from crma.trust.watch import Watch
from crma.version import __version__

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
    records: dict[str, bytes] = field(default_factory=dict)  # the run's other files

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
        return Predictions.joined(list(self.stream(data, quiet=quiet, **options)))

    def stream(self, data: Any, *, quiet: bool = True, **options: Any) -> Iterator[Predictions]:
        """The same for one block of samples after another, so that a file is never held whole."""
        reporter = Reporter(quiet)
        blocks = NewData(self.blueprint, data, options, reporter).blocks()
        return self._classified(((samples, None) for samples in blocks), reporter)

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
            new = NewData(self.blueprint, data, options, reporter)
            table, features = new.whole(ids=False), [use.key for use in self.blueprint.inputs.uses]
            if review.is_answers(table, features, new.layout):
                return self._score_review(table, new.layout, reporter)
            samples = layout.labelled(new.target_rows(table), new.layout)
        found, left_out = self.classify(samples, reporter), self._trained_on(samples, reporter)
        return score(found.answers(), self.classes, samples, reporter, left_out)

    def review(self, n: int = 100, *, seed: int = 0, data: Any = None) -> Review:
        """A random sample of the target for a person to label, which `evaluate` then scores.

        Each sample's cells or image path are copied from `data`, or from where the target was.
        """
        (target, answers), trained_on = self._own_answers(), self.blueprint.trained_on
        eligible = [row for row, a in enumerate(answers) if a.label and str(row) not in trained_on]
        accuracy = (self.summary["estimated_accuracy"] or {"value": 0.5})["value"]
        return review.draw(target, eligible, n, seed, accuracy, self._target(data, target))

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write a run folder, as `crma adapt --out` does."""
        folder = runs.RunFolder(files.as_path(path), overwrite)
        with folder.claim(self.plan) as state:
            if state != "finished":
                folder.finish(self.files())

    def export(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write the model, with its preprocessing and class names, as one ONNX file."""
        file = files.as_path(path)
        runs.must_be_free_for_export(file, overwrite)
        from crma import exporting

        files.write(file, exporting.onnx_bytes(self.blueprint, self.method, self.watch))

    def files(self) -> dict[str, bytes]:
        watch = self.watch.state_dict(prefix=WATCH) if self.watch else {}
        weights = safetensors.torch.save(checkpoint.portable(self.method.state_dict() | watch))
        description = {
            "format": runs.FORMAT,
            "crma": __version__,
            "blueprint": self.blueprint.saved(),
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "plan": self.plan,
        }
        description["sha256"] = runs.checksum(description)
        return {runs.WEIGHTS: weights, runs.MODEL: files.json_bytes(description), **self.records}

    def classify(
        self, samples: Samples, reporter: Reporter, chunks: Iterable[Chunk] | None = None
    ) -> Predictions:
        """Predict samples, reading a little at a time unless their `chunks` are at hand."""
        (found,) = self._classified([(samples, chunks)], reporter)
        return found

    def _classified(
        self, blocks: Iterable[tuple[Samples, Iterable[Chunk] | None]], reporter: Reporter
    ) -> Iterator[Predictions]:
        """Each block's `unlike_target` is about all the samples so far."""
        inputs, watch = self.blueprint.inputs, self.watch
        tally: Any = 0
        done = readable = 0
        checked: list[Finding] = []
        for samples, given in blocks:
            reporter.note(*samples.notes)
            if not (done or given):
                checked = of_new_data.check(inputs, samples)
                reporter.note(*(finding.text for finding in checked))
            probabilities = np.full((len(samples), len(self.classes)), np.nan, np.float32)
            unfamiliar, unreadable = np.zeros(len(samples), bool), dict[int, str]()
            chunks = given or inputs.chunks(samples, self.context(reporter))
            for rows, values in domains.placed(samples, chunks, unreadable, reporter):
                p = inference.probabilities(self.method, values, inputs.in_a_pass)
                probabilities[rows] = watch.calibrated(torch.from_numpy(p)).numpy() if watch else p
                if watch:
                    unfamiliar[rows], signs = watch.look(values, p)
                    tally += signs[~np.isin(np.r_[rows], [*unreadable])].sum(0)
            if not np.isfinite(probabilities).all():
                raise CrmaError(f"The model gives no probabilities for {samples}. Train it again.")
            probabilities[list(unreadable)], unfamiliar[list(unreadable)] = np.nan, False
            named = {samples.ids[row]: reason for row, reason in unreadable.items()}
            done, readable = done + len(samples), readable + len(samples) - len(unreadable)
            unlike = bool(watch and watch.unlike(tally))
            flags = unfamiliar if watch else None
            yield Predictions(
                samples.ids, self.classes, probabilities, named, flags, unlike, checked
            )
            if samples.partial:
                reporter.now_and_then(f"Labelled {count(done, samples.noun)} so far")
        if not readable:
            domains.must_have_readable(replace(samples, partial=False), unreadable)
        if unlike:
            reporter.note(
                f"{samples} is unlike the target that the model was adapted to, so the run's "
                "estimate and these confidences may be too high for it. Adapt to it as the target."
            )

    def context(self, reporter: Reporter) -> Context:
        return Context(reporter, inference.device_of(self.method))

    def _own_answers(self) -> tuple[Target, list[Answer]]:
        if runs.PREDICTIONS not in self.records or runs.SUMMARY not in self.records:
            raise CrmaError(
                f"This run has lost its {runs.PREDICTIONS} or {runs.SUMMARY}. Restore it."
            )
        ids, answers = predictions.stored(self.records[runs.PREDICTIONS])
        summary = self.summary  # formats 1 and 2 have no fingerprint, and format 1 no columns
        fingerprint = summary["data"]["target"].get("fingerprint", "t" + self.plan["data"][:8])
        columns = [*summary.get("columns", ()), *summary.get("unused_columns", ())]
        return Target(ids, fingerprint, self.classes, "id" in map(column_key, columns)), answers

    def _target(self, data: Any, target: Target) -> Samples | None:
        """The target's samples without any labels, if they can still be found."""
        reporter, value = Reporter(quiet=True), self.blueprint.target_value
        known = self.summary["data"]["target"]
        try:
            where, rows = known["path"] if data is None else data, {"target": value}
            new = NewData(self.blueprint, where, rows, reporter)
            found = layout.unlabelled(new.whole(ids=True), new.layout)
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
        target, own = self._own_answers()
        found = review.answers(table, target, read_as)
        if (blank := len(table) - len(found)) > 0:
            reporter.note(
                f"{table} has no label in {count(blank, 'row')}. If they were passed over for "
                "being hard, the score is too high."
            )
        spelt = {predictions.as_text(name): name for name in self.classes}
        truth = Samples(str(table), [target.ids[row] for row in found], {}, list(found.values()))
        trained_on = [at for at, row in enumerate(found) if str(row) in self.blueprint.trained_on]
        answers = [own[row]._replace(label=spelt.get(own[row].label, "")) for row in found]
        return replace(score(answers, self.classes, truth, reporter, trained_on), of_target=True)

    def _trained_on(self, samples: Samples, reporter: Reporter) -> list[int]:
        """Rows that were trained on. Of equal rows, only as many as there were in training."""
        left, rows = Counter(self.blueprint.trained_on.values()), []
        found = self.blueprint.inputs.identities(samples, self.context(reporter)) if left else []
        for row, identity in enumerate(found):
            left[identity] -= 1
            rows += [row] * (left[identity] >= 0)
        return rows
