"""A trained classifier, and its saved form."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from crma import files
from crma.data.domain import Chunk
from crma.data.finding import Finding
from crma.data.raw import RawDomain
from crma.diagnostics.calibration import Calibrator
from crma.diagnostics.checks import of_new_data
from crma.diagnostics.evaluation import Scores, score
from crma.diagnostics.novelty import NoveltyDetector
from crma.errors import CrmaError, plural
from crma.io import folders, review, run_folder
from crma.io.migrate import FORMAT
from crma.io.predictions import Predictions
from crma.io.review import Review
from crma.io.summary import Summary
from crma.io.tables import layout
from crma.io.unreadable import must_have_readable, with_rows
from crma.methods.base import Classifier
from crma.modalities import ReadContext
from crma.model import reviewing, weights
from crma.model.new_data import NewData
from crma.model.spec import ModelSpec
from crma.progress import Reporter
from crma.training import inference
from crma.version import __version__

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

    spec: ModelSpec
    classifier: Classifier
    plan: run_folder.Plan
    _: KW_ONLY
    calibrator: Calibrator | None = None  # Formats 1 and 2 have neither this nor the next.
    novelty: NoveltyDetector | None = None
    records: dict[str, bytes] = field(default_factory=dict)  # the run's other files

    def __repr__(self) -> str:
        built_on = f"{self.spec.method} on {self.spec.describe()}"
        return f"<crma.Model: {built_on}, {len(self.classes)} classes>"

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of `predict_proba`'s columns."""
        return self.spec.task.classes

    @property
    def summary(self) -> Summary:
        """The content of the run's `summary.json`. It is empty if that file was lost."""
        content = self.records.get(run_folder.SUMMARY)
        return run_folder.summary(content) if content else cast(Summary, {})

    def predict(self, data: Any, **options: Any) -> NDArray[Any]:
        """Return a label for each sample in order. A folder's are in alphabetical order of path.

        Labels are text, unless training had them as numbers or booleans in memory. An unreadable
        image's is empty.
        """
        return self.spec.task.in_given_type(self.predictions(data, **options).labels)

    def predict_proba(self, data: Any, **options: Any) -> NDArray[np.float32]:
        """Return each sample's class probabilities, [N, K], with NaN for an unreadable image."""
        return self.predictions(data, **options).probabilities

    def predictions(self, data: Any, *, quiet: bool = True, **options: Any) -> Predictions:
        """Return the labels and probabilities, with the samples' ids."""
        return Predictions.concat(list(self.stream(data, quiet=quiet, **options)))

    def stream(self, data: Any, *, quiet: bool = True, **options: Any) -> Iterator[Predictions]:
        """Yield the same for one block of samples at a time, so that no file is held whole."""
        reporter = Reporter(quiet)
        blocks = NewData(self.spec, data, options, reporter).blocks()
        return self._classified(((raw, None) for raw in blocks), reporter)

    def evaluate(self, data: Any, *, quiet: bool = True, **options: Any) -> Scores:
        """Score on labelled data: class folders (those in `test`, if it is split), or a table.

        A filled-in review scores the run's own labels. Samples that were trained on, through
        `target_labels`, are left out.
        """
        reporter = Reporter(quiet)
        if isinstance(data, str | os.PathLike) and not files.is_table(files.as_path(data)):
            listing = folders.list_images(files.as_path(data))
            raw = folders.labelled(listing, prefer=folders.HELD_OUT).to_raw(labelled=True)
        else:
            new = NewData(self.spec, data, options, reporter)
            table, features = (
                new.whole(ids=False),
                [column.key for column in self.spec.preprocessor.columns],
            )
            if review.is_label_file(table, features, new.read_options):
                return reviewing.scores(self, table, new.read_options, reporter)
            raw = layout.with_labels(new.target_rows(table), new.read_options)
        predictions, left_out = self.classify(raw, reporter), self._trained_on(raw, reporter)
        return score(predictions.answers(), self.classes, raw, reporter, left_out)

    def review(self, n: int = 100, *, seed: int = 0, data: Any = None) -> Review:
        """Draw a random sample of the target for a person to label, which `evaluate` then scores.

        Each sample's cells or image path are copied from `data`, or from where the target was.
        """
        return reviewing.draw(self, n, seed, data)

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write a run folder, as `crma adapt --out` does."""
        folder = run_folder.RunFolder(files.as_path(path), overwrite)
        with folder.claim(self.plan) as state:
            if state != "finished":
                folder.finish(self.files())

    def export(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write the model, with its preprocessing and class names, as one ONNX file."""
        file = files.as_path(path)
        run_folder.must_be_free_for_export(file, overwrite)
        from crma.model.export import onnx_bytes

        files.write(file, onnx_bytes(self.spec, self.classifier, self.calibrator))

    def files(self) -> dict[str, bytes]:
        """Return the content of the model's run folder."""
        tensors = weights.to_bytes(self.classifier, self.calibrator, self.novelty)
        description = {
            "format": FORMAT,
            "crma": __version__,
            "blueprint": self.spec.to_json(),
            "weights_sha256": hashlib.sha256(tensors).hexdigest(),
            "plan": self.plan,
        }
        description["sha256"] = run_folder.checksum(description)
        described = files.json_bytes(description)
        return {run_folder.WEIGHTS: tensors, run_folder.MODEL: described, **self.records}

    def classify(
        self, raw: RawDomain, reporter: Reporter, chunks: Iterable[Chunk] | None = None
    ) -> Predictions:
        """Predict samples, reading a little at a time unless their `chunks` are at hand."""
        (predictions,) = self._classified([(raw, chunks)], reporter)
        return predictions

    def read_context(self, reporter: Reporter) -> ReadContext:
        return ReadContext(reporter, inference.device_of(self.classifier))

    def _classified(
        self, blocks: Iterable[tuple[RawDomain, Iterable[Chunk] | None]], reporter: Reporter
    ) -> Iterator[Predictions]:
        """Each block's `unlike_target` is about all the samples so far."""
        preprocessor, novelty = self.spec.preprocessor, self.novelty
        drift: Any = 0
        n_done = n_readable = 0
        findings: list[Finding] = []
        for raw, given in blocks:
            reporter.note(*raw.notes)
            if not (n_done or given):
                findings = of_new_data.check(preprocessor, raw)
                reporter.note(*(finding.text for finding in findings))
            probabilities = np.full((len(raw), len(self.classes)), np.nan, np.float32)
            unfamiliar, unreadable = np.zeros(len(raw), bool), dict[int, str]()
            chunks = given or preprocessor.transform(raw, self.read_context(reporter))
            for rows, values in with_rows(raw, chunks, unreadable, reporter):
                batch_size = preprocessor.inference_batch_size
                outputs = torch.from_numpy(
                    inference.probabilities(self.classifier, values, batch_size)
                )
                probabilities[rows] = (
                    self.calibrator(outputs) if self.calibrator else outputs
                ).numpy()
                if novelty:
                    x, is_readable = (
                        preprocessor.sketch(values),
                        ~np.isin(np.r_[rows], [*unreadable]),
                    )
                    unfamiliar[rows] = novelty.is_unfamiliar(x, outputs)
                    drift += novelty.drift_statistics(x, outputs)[is_readable].sum(0)
            if not np.isfinite(probabilities).all():
                raise CrmaError(f"The model gives no probabilities for {raw}. Train it again.")
            probabilities[list(unreadable)], unfamiliar[list(unreadable)] = np.nan, False
            n_done, n_readable = n_done + len(raw), n_readable + len(raw) - len(unreadable)
            has_drifted = bool(novelty and novelty.has_drifted(drift))
            yield Predictions(
                raw.ids,
                self.classes,
                probabilities,
                unreadable={raw.ids[row]: reason for row, reason in unreadable.items()},
                unfamiliar=unfamiliar if novelty else None,
                unlike_target=has_drifted,
                checks=findings,
                decision_weights=self.calibrator.decision_weights.numpy() if self.calibrator else 1,
            )
            if raw.partial:
                reporter.info_throttled(f"Labelled {plural(n_done, raw.noun)} so far")
        if not n_readable:
            must_have_readable(replace(raw, partial=False), unreadable)
        if has_drifted:
            reporter.note(
                f"{raw} is unlike the target that the model was adapted to, so the run's "
                "estimate and these confidences may be too high for it. Adapt to it as the target."
            )

    def _trained_on(self, raw: RawDomain, reporter: Reporter) -> list[int]:
        """Return the rows that were trained on. Of equal rows, only as many as training had."""
        remaining, rows = Counter(self.spec.trained_on.values()), list[int]()
        if not remaining:
            return rows
        for row, identity in enumerate(
            self.spec.preprocessor.identities(raw, self.read_context(reporter))
        ):
            remaining[identity] -= 1
            rows += [row] * (remaining[identity] >= 0)
        return rows
