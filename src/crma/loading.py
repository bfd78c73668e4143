"""Opening a run folder, of this release or of any earlier one."""

import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import torch

from crma import runs
from crma.blueprint import Blueprint
from crma.errors import CrmaError
from crma.methods.base import Classifier
from crma.model import WATCH, Model
from crma.options import METHOD_OPTIONS, Options, names
from crma.training import devices
from crma.trust.watch import Watch


def load(
    path: Path,
    device: str = "auto",
    extractor: torch.nn.Module | None = None,
    encoder: Path | None = None,
) -> Model:
    description = runs.description(path)
    with runs.undamaged(path):
        weights = (path / runs.WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise ValueError(f"{runs.WEIGHTS} is not the file that {runs.MODEL} describes")
        plan = description["plan"]
        blueprint = Blueprint.restore(description["blueprint"], description["format"])
        blueprint = blueprint.with_encoder_at(encoder) if encoder else blueprint
        with torch.random.fork_rng(devices=[]):
            method = blueprint.build(_method_options(blueprint.method, plan), extractor)
        tensors = safetensors.torch.load(weights)
        if description["format"] < 5:  # a count that only training used
            tensors = {k: v for k, v in tensors.items() if not k.endswith("first_shares")}
        own = {k.removeprefix(WATCH): tensors.pop(k) for k in [*tensors] if k.startswith(WATCH)}
        _fill(method, tensors, path, extractor)
        if watch := Watch() if own else None:
            watch.load_state_dict(own)
        records = runs.records(path)
    return Model(blueprint, method.to(devices.pick(device)).eval(), plan, watch, records)


def from_files(contents: dict[str, bytes], device: str, extractor: Any) -> Model:
    """The inverse of `Model.files`."""
    with TemporaryDirectory() as folder:
        for name, content in contents.items():
            Path(folder, name).write_bytes(content)
        return load(Path(folder), device, extractor)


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
