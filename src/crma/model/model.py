"""A trained model, and its saved form."""

import hashlib
import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from html import escape
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from crma import files
from crma.data.domain import Chunk
from crma.data.finding import Finding
from crma.data.raw import RawDomain
from crma.diagnostics.checks import of_new_data
from crma.diagnostics.novelty import NoveltyDetector
from crma.errors import CrmaError, plural
from crma.io import run_folder
from crma.io.migrate import FORMAT
from crma.io.predictions import AnyPredictions, NumericPredictions, Predictions
from crma.io.review import Review
from crma.io.sorting import Sorter
from crma.io.summary import Summary
from crma.io.tables import media
from crma.io.unreadable import must_have_readable, with_rows
from crma.methods.base import Classifier
from crma.modalities import ReadContext
from crma.model import reviewing, scoring, weights
from crma.model.decoders import Decoder
from crma.model.new_data import NewData
from crma.model.scoring import AnyScores
from crma.model.spec import ModelSpec
from crma.progress import Reporter
from crma.tasks.classification import Classification
from crma.training import inference
from crma.version import __version__

StrPath = str | os.PathLike[str]


@dataclass(eq=False, repr=False)
class Model:
    """A classifier or a regressor for the target. `crma.adapt` and `crma.load` make one.

    `data` below is of the kind that the model was trained on: a folder of images at any depth, an
    image, a table's file, a DataFrame, an array, a list of texts or images, or a Dataset.
    `options` change how a table is read: `label`, `id`, `missing`, `header`, `encoding`, `decimal`
    and `dates`; and `target` picks the rows with one value in the `domain` column.
    """

    spec: ModelSpec
    classifier: Classifier
    plan: run_folder.Plan
    _: KW_ONLY
    decoder: Decoder
    novelty: NoveltyDetector | None = None  # Formats 1 and 2 have none.
    records: dict[str, bytes] = field(default_factory=dict)  # the run's other files
    folder: Path | None = None  # of the run, if it has one

    def __repr__(self) -> str:
        built_on = f"{self.spec.method} on {self.spec.describe()}"
        predicts = "a number" if self.is_regression else f"{len(self.classes)} classes"
        return f"<crma.Model: {built_on}, {predicts}>"

    def _repr_html_(self) -> str:
        """A notebook shows the verdict."""
        verdict = self.summary.get("verdict")
        status = verdict and escape(verdict["status"] or "verdict")
        said = f"<p><b>{status}:</b> {escape(verdict['text'])}</p>" if verdict else ""
        return f"<p><code>{escape(repr(self))}</code></p>{said}"

    @property
    def is_regression(self) -> bool:
        """Whether the model predicts a number."""
        return self.spec.regression is not None

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of `predict_proba`'s columns. A regression has none."""
        return [] if self.is_regression else self.spec.task.classes

    @property
    def summary(self) -> Summary:
        """The content of the run's `summary.json`. It is empty if that file was lost."""
        content = self.records.get(run_folder.SUMMARY)
        return run_folder.summary(content) if content else cast(Summary, {})

    def predict(self, data: Any, **options: Any) -> NDArray[Any]:
        """Return a label for each sample in order. A folder's are in alphabetical order of path.

        Labels are text, unless training had them as numbers or booleans in memory. One is empty if
        its image is unreadable or the model abstains. A regression gives floats.
        """
        predictions, task = self.predictions(data, **options), self.spec.task
        if isinstance(predictions, NumericPredictions):
            return predictions.values
        assert isinstance(task, Classification)
        return task.in_given_type(predictions.labels)

    def predict_proba(self, data: Any, **options: Any) -> NDArray[np.float32]:
        """Return each sample's class probabilities, [N, K], with NaN for an unreadable image."""
        if self.is_regression:
            raise CrmaError("This model predicts a number. Use predict or predict_interval.")
        return cast(Predictions, self.predictions(data, **options)).probabilities

    def predict_interval(self, data: Any, **options: Any) -> NDArray[np.float64]:
        """Return the ends of each sample's 90% prediction interval, [N, 2]."""
        if not self.is_regression:
            raise CrmaError("This model predicts classes. Use predict or predict_proba.")
        return cast(NumericPredictions, self.predictions(data, **options)).intervals

    def predictions(self, data: Any, *, quiet: bool = True, **options: Any) -> AnyPredictions:
        """Return the labels and probabilities, or the values and intervals, with the ids."""
        blocks: list[Any] = list(self.stream(data, quiet=quiet, **options))
        return (NumericPredictions if self.is_regression else Predictions).concat(blocks)

    def stream(
        self, data: Any, *, quiet: bool = True, sort_into: StrPath | None = None, **options: Any
    ) -> Iterator[AnyPredictions]:
        """Yield the same for one block of samples at a time, so that no file is held whole.

        With `sort_into`, each image's file is copied into that folder, under its class.
        """
        reporter = Reporter(quiet)
        blocks = NewData(self.spec, data, options, reporter).blocks()
        if sort_into is None:
            return self._classified(((raw, None) for raw in blocks), reporter)
        images = [column for column in self.spec.preprocessor.columns if column.kind == "image"]
        if self.is_regression or not images:
            raise CrmaError("--sort-into is for images and classes. Use --out instead.")
        sorter, read = Sorter(files.as_path(sort_into), self.classes), deque[RawDomain]()

        def remembered(raw: RawDomain) -> tuple[RawDomain, None]:
            read.append(raw)
            return raw, None

        def sorted_away(predictions: Any) -> AnyPredictions:
            raw = read.popleft()
            key = self.spec.preprocessor.key(raw, images[0])
            sorter.copy(media.items(raw, key), predictions.labels.tolist())
            return cast(Predictions, predictions)

        return map(sorted_away, self._classified(map(remembered, blocks), reporter))

    def evaluate(
        self,
        data: Any,
        *,
        by: str | None = None,
        group: str | None = None,
        quiet: bool = True,
        **options: Any,
    ) -> AnyScores:
        """Score on labelled data: class folders (those in `test`, if it is split), or a table.

        A filled-in review scores the run's own labels. Samples that were trained on, through
        `target_labels`, are left out. The column `by` splits the scores into subgroups. `group`
        names the subjects for the intervals, unless the run's own such column is there.
        """
        return scoring.evaluate(self, data, Reporter(quiet), by=by, group=group, **options)

    def review(
        self, n: int = 100, *, seed: int = 0, data: Any = None, purpose: str = "measure"
    ) -> Review:
        """Choose target samples for a person to label, which `target_labels` can then train on.

        To `measure`, they are a random sample, which `evaluate` can score. To `improve`, they are
        those that would teach most. The samples are read from `data`, or from where the target was.
        """
        return reviewing.draw(self, n, seed, data, purpose)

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

        files.write(file, onnx_bytes(self.spec, self.classifier, self.decoder))

    def files(self) -> dict[str, bytes]:
        """Return the content of the model's run folder."""
        tensors = weights.to_bytes(self.classifier, self.decoder, self.novelty)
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
    ) -> AnyPredictions:
        """Predict samples, reading a little at a time unless their `chunks` are at hand."""
        (predictions,) = self._classified([(raw, chunks)], reporter)
        return predictions

    def located(self, recorded: str) -> str:
        """Return a path of the run's data. It may start from a folder above the run's own."""
        above = self.folder.absolute().parents if self.folder else ()
        target = self.summary["data"]["target"]["path"]
        start = next((each for each in (Path(), *above) if files.is_data(each / target)), Path())
        return str(start / recorded) if start.is_absolute() else recorded

    def read_context(self, reporter: Reporter) -> ReadContext:
        return ReadContext(reporter, inference.device_of(self.classifier))

    def _classified(
        self, blocks: Iterable[tuple[RawDomain, Iterable[Chunk] | None]], reporter: Reporter
    ) -> Iterator[AnyPredictions]:
        """Each block's `unlike_target` is about all the samples so far."""
        preprocessor, novelty, decoder = self.spec.preprocessor, self.novelty, self.decoder
        drift: Any = 0
        n_done = n_readable = 0
        findings: list[Finding] = []
        for raw, given in blocks:
            reporter.note(*raw.notes)
            if not (n_done or given):
                findings = of_new_data.check(preprocessor, raw)
                reporter.note(*(finding.text for finding in findings))
            decoded = np.full((len(raw), decoder.width), np.nan, decoder.dtype)
            unfamiliar, unreadable = np.zeros(len(raw), bool), dict[int, str]()
            chunks = given or preprocessor.transform(raw, self.read_context(reporter))
            for rows, values in with_rows(raw, chunks, unreadable, reporter):
                batch_size = preprocessor.inference_batch_size
                outputs = torch.from_numpy(
                    inference.probabilities(self.classifier, values, batch_size)
                )
                decoded[rows] = decoder(outputs).numpy()
                if novelty:
                    outputs = decoder.for_novelty(outputs)
                    x, is_readable = (
                        preprocessor.sketch(values),
                        ~np.isin(np.r_[rows], [*unreadable]),
                    )
                    unfamiliar[rows] = novelty.is_unfamiliar(x, outputs)
                    drift += novelty.drift_statistics(x, outputs)[is_readable].sum(0)
            if not np.isfinite(decoded).all():
                raise CrmaError(f"The model gives no predictions for {raw}. Train it again.")
            decoded[list(unreadable)], unfamiliar[list(unreadable)] = np.nan, False
            n_done, n_readable = n_done + len(raw), n_readable + len(raw) - len(unreadable)
            has_drifted = bool(novelty and novelty.has_drifted(drift))
            yield decoder.predictions(
                raw.ids,
                decoded,
                unreadable={raw.ids[row]: reason for row, reason in unreadable.items()},
                unfamiliar=unfamiliar if novelty else None,
                unlike_target=has_drifted,
                checks=findings,
                index=raw.own_index,
            )
            if raw.partial:
                reporter.info_throttled(f"Labelled {plural(n_done, raw.noun)} so far")
        if not n_readable:
            must_have_readable(replace(raw, partial=False), unreadable)
        if has_drifted:
            reporter.note(
                f"{raw} is unlike the target that the model was adapted to, so the run's "
                "estimate and these predictions may be too sure for it. Adapt to it as the target."
            )

    def trained_rows(self, raw: RawDomain, reporter: Reporter) -> list[int]:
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
