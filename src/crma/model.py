"""A trained classifier, and its saved form."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from crma import files, nn, runs
from crma.data import domains, folders
from crma.data.batches import as_images
from crma.data.decode import Decoded
from crma.data.folders import Listing
from crma.errors import CrmaError
from crma.evaluation import Scores, score
from crma.methods import METHODS, Method
from crma.predictions import Predictions
from crma.progress import Reporter
from crma.settings import METHOD_OPTIONS
from crma.training import checkpoint, devices
from crma.version import __version__

FORMAT = 1  # of the run folder. Every later release must open every earlier format.
PIXELS_IN_A_PASS = 256 * 32 * 32

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to build a model that its weights fit."""

    method: str
    encoder: str
    image_size: int
    classes: list[str]
    source_counts: list[list[int]]  # [M, K]: each source's images of each class

    def build(self, options: Any = None, pretrained: bool = False) -> Method:
        known = torch.tensor(self.source_counts) > 0
        network = nn.build(self.encoder, self.image_size, known, pretrained)
        return METHODS[self.method](network, options or METHOD_OPTIONS[self.method]())


@dataclass(eq=False, repr=False)
class Model:
    """A classifier for the target. `crma.adapt` and `crma.load` make one.

    `data` below is a folder of images at any depth, or one image file.
    """

    blueprint: Blueprint
    method: Method
    plan: runs.Plan
    records: dict[str, bytes] = field(default_factory=dict)  # the run's summary and predictions

    def __repr__(self) -> str:
        made = self.blueprint
        return f"<crma.Model: {made.method} on {made.encoder}, {len(made.classes)} classes>"

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of `predict_proba`'s columns."""
        return self.blueprint.classes

    @property
    def summary(self) -> dict[str, Any]:
        """The content of the run's `summary.json`."""
        return json.loads(self.records.get(runs.SUMMARY, b"{}"))

    def predict(self, data: StrPath) -> NDArray[np.str_]:
        """A label for each image, in alphabetical order of path; empty for an unreadable one."""
        return self.predictions(data).labels

    def predict_proba(self, data: StrPath) -> NDArray[np.float32]:
        """Each image's probability of each class, [N, K]; NaN for an unreadable image."""
        return self.predictions(data).probabilities

    def predictions(self, data: StrPath, *, quiet: bool = True) -> Predictions:
        """Labels and probabilities together with the images' ids."""
        return self.classify(folders.images(files.as_path(data)), Reporter(quiet))

    def evaluate(self, data: StrPath, *, quiet: bool = True) -> Scores:
        """Score on a folder of class folders, or on its `test` folder if it is split."""
        listing = folders.labelled(folders.images(files.as_path(data)), prefer=folders.HELD_OUT)
        reporter = Reporter(quiet)
        return score(self.classify(listing, reporter), listing, reporter)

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
            "blueprint": vars(self.blueprint),
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "plan": self.plan,
        }
        return {runs.WEIGHTS: weights, runs.MODEL: files.json_bytes(description), **self.records}

    def classify(
        self,
        listing: Listing,
        reporter: Reporter,
        chunks: Iterable[tuple[int, Decoded]] | None = None,
    ) -> Predictions:
        """Predict a listing, decoding a little at a time unless its `chunks` are at hand."""
        reporter.note(*listing.notes)
        probabilities = np.empty((len(listing.ids), len(self.classes)), np.float32)
        unreadable: dict[int, str] = {}
        with reporter.task("Labelling", len(listing.ids)) as advance:
            for start, chunk in chunks or domains.chunks(listing, self.blueprint.image_size):
                probabilities[start : start + len(chunk.pixels)] = self._forward(chunk.pixels)
                unreadable |= {start + row: reason for row, reason in chunk.unreadable.items()}
                advance(len(chunk.pixels))
        domains.report_unreadable(listing, unreadable, reporter)
        if not np.isfinite(probabilities).all():
            raise CrmaError("The model's outputs overflow. Train it with a lower --learning-rate.")
        probabilities[list(unreadable)] = np.nan
        named = {listing.ids[row]: reason for row, reason in unreadable.items()}
        return Predictions(listing.ids, self.classes, probabilities, named)

    @torch.no_grad()
    @devices.enough_memory()
    def _forward(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        device = next(self.method.parameters()).device
        size = max(16, PIXELS_IN_A_PASS // self.blueprint.image_size**2)
        parts = torch.from_numpy(pixels).to(device).split(size)
        return torch.cat([self.method(as_images(part)) for part in parts]).cpu().numpy()


def load(path: Path, device: str = "auto") -> Model:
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
        blueprint, plan = Blueprint(**description["blueprint"]), description["plan"]
        with torch.random.fork_rng(devices=[]):
            method = blueprint.build()
        method.load_state_dict(safetensors.torch.load(weights))
        kept = [name for name in (runs.PREDICTIONS, runs.SUMMARY) if (path / name).is_file()]
        records = {name: (path / name).read_bytes() for name in kept}
        json.loads(records.get(runs.SUMMARY, b"{}"))
    except (FileNotFoundError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise CrmaError(
            f"The run in {path} is damaged ({type(error).__name__}: {error}). "
            "Restore it from a copy, or run `crma adapt` again with --overwrite."
        ) from error
    return Model(blueprint, method.to(devices.pick(device)).eval(), plan, records)
