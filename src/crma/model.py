"""A trained classifier, and its saved form."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from crma import files, runs, survey
from crma.blueprint import Blueprint
from crma.data import domains, folders
from crma.data.batches import as_inputs
from crma.data.decode import Chunk
from crma.data.samples import Samples, column_key
from crma.errors import CrmaError
from crma.evaluation import Scores, score
from crma.inputs import Context
from crma.methods import Method
from crma.options import METHOD_OPTIONS, Options, names
from crma.predictions import Predictions
from crma.progress import Reporter
from crma.settings import Layout
from crma.tables import layout
from crma.training import checkpoint, devices
from crma.version import __version__

FORMAT = 2  # of the run folder. Every later release must open every earlier format.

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
    method: Method
    plan: runs.Plan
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
        """Score on labelled data: class folders (those in `test`, if it is split), or a table."""
        reporter = Reporter(quiet)
        if isinstance(data, str | os.PathLike) and not files.is_table(files.as_path(data)):
            listing = folders.images(files.as_path(data))
            samples = folders.labelled(listing, prefer=folders.HELD_OUT).samples(labelled=True)
        else:
            table, read_as = self._read(data, options, reporter, ids=False)
            if options.get("target") is None:
                table = self._target_rows(table, read_as, reporter)
            samples = layout.labelled(table, read_as)
        return score(self.classify(samples, reporter), samples, reporter)

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write a run folder, as `crma adapt --out` does."""
        folder = runs.RunFolder(files.as_path(path), overwrite)
        with folder.claim(self.plan) as state:
            if state != "finished":
                folder.finish(self.files())

    def files(self) -> dict[str, bytes]:
        weights = safetensors.torch.save(checkpoint.portable(self.method.state_dict()))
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
        context = self.context(reporter)
        chunks = chunks or self.blueprint.inputs.chunks(samples, context)
        for rows, values in domains.placed(samples, chunks, unreadable, reporter):
            probabilities[rows] = self._forward(values, context.device)
        if not np.isfinite(probabilities).all():
            raise CrmaError("The model's outputs overflow. Train it with a lower --learning-rate.")
        probabilities[list(unreadable)] = np.nan
        named = {samples.ids[row]: reason for row, reason in unreadable.items()}
        return Predictions(samples.ids, self.classes, probabilities, named)

    def context(self, reporter: Reporter) -> Context:
        return Context(reporter, next(self.method.parameters()).device)

    @torch.no_grad()
    @devices.enough_memory()
    def _forward(self, values: NDArray[Any], device: torch.device) -> NDArray[np.float32]:
        parts = torch.from_numpy(values).split(self.blueprint.inputs.in_a_pass)
        return torch.cat([self.method(as_inputs(p.to(device))).cpu() for p in parts]).numpy()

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
            method = blueprint.build(_method_options(blueprint.method, plan), extractor=extractor)
        _fill(method, safetensors.torch.load(weights), path, extractor)
        kept = [name for name in (runs.PREDICTIONS, runs.SUMMARY) if (path / name).is_file()]
        records = {name: (path / name).read_bytes() for name in kept}
        json.loads(records.get(runs.SUMMARY, b"{}"))
    except (FileNotFoundError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise CrmaError(
            f"The run in {path} is damaged ({type(error).__name__}: {error}). "
            "Restore it from a copy, or run `crma adapt` again with --overwrite."
        ) from error
    return Model(blueprint, method.to(devices.pick(device)).eval(), plan, records)


def _method_options(method: str, plan: runs.Plan) -> Options:
    """As the run had them: they may shape the model, or its predictions."""
    group = METHOD_OPTIONS.get(method, Options)
    return group(**{name: plan[name] for name in names(group) if name in plan})


def _fill(method: Method, weights: dict[str, torch.Tensor], path: Path, extractor: Any) -> None:
    try:
        method.load_state_dict(weights)
    except RuntimeError as error:
        if extractor is None:
            raise
        raise CrmaError(
            f"The extractor is not built like the one that {path} was trained with. {error}"
        ) from error
