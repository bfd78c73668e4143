"""Opening a run folder."""

import hashlib
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn

from crma.config.options import Options, names
from crma.config.registry import method_options
from crma.errors import CrmaError
from crma.io import run_folder
from crma.model import weights
from crma.model.model import Model
from crma.model.spec import ModelSpec
from crma.training import devices


def load(
    path: Path,
    device: str = "auto",
    extractor: nn.Module | None = None,
    encoder: Path | None = None,
) -> Model:
    description = run_folder.read_model_json(path)
    with run_folder.reporting_damage(path):
        content = (path / run_folder.WEIGHTS).read_bytes()
        if hashlib.sha256(content).hexdigest() != description["weights_sha256"]:
            raise ValueError(
                f"{run_folder.WEIGHTS} is not the file that {run_folder.MODEL} describes"
            )
        plan, spec = description["plan"], ModelSpec.from_json(description["blueprint"])
        spec = spec.with_encoder_at(encoder) if encoder else spec
        with torch.random.fork_rng(devices=[]):
            classifier = spec.build(_options_of_method(spec.method, plan), extractor)
        try:
            decoder, novelty = weights.load_into(classifier, spec.task, content)
        except RuntimeError as error:
            if extractor is None:
                raise
            raise CrmaError(
                f"The extractor is not built like the one that {path} was trained with. {error}"
            ) from error
        records = run_folder.records(path)
    classifier = classifier.to(devices.select(device)).eval()
    return Model(
        spec, classifier, plan, decoder=decoder, novelty=novelty, records=records, folder=path
    )


def from_files(contents: dict[str, bytes], device: str, extractor: nn.Module | None) -> Model:
    """The inverse of `Model.files`."""
    with TemporaryDirectory() as folder:
        for name, content in contents.items():
            Path(folder, name).write_bytes(content)
        return replace(load(Path(folder), device, extractor), folder=None)


def _options_of_method(method: str, plan: run_folder.Plan) -> Options:
    """Return them as the run had them, since they may shape the model or its predictions."""
    group = method_options().get(method, Options)
    return group(**{name: plan[name] for name in names(group) if name in plan})
