"""A model's tensors as one file, under names that stay the same whatever the code calls them."""

import safetensors.torch
from torch import Tensor, nn

from crma.data.adaptation import Task
from crma.diagnostics.calibration import Calibrator
from crma.diagnostics.decision_rule import DecisionRule
from crma.diagnostics.intervals import PredictionIntervals
from crma.diagnostics.novelty import NoveltyDetector
from crma.io import run_folder
from crma.io.migrate import migrate
from crma.model.decoders import ClassDecoder, Decoder, NumberDecoder
from crma.tasks.regression import Regression
from crma.training import checkpoint

# From a tensor's name in the code to its saved name, where they differ.
SAVED_NAMES = {
    "inverse_temperatures": "powers",
    "class_prior_ratio": "class_factors",
    "calibrator.inverse_temperature": "watch.power",
    "novelty.median": "watch.usual",
    "novelty.n_fitted": "watch.seen",
    "novelty.sources.radius": "watch.sources.reach",
    "novelty.target.radius": "watch.target.reach",
}
SAVED_PREFIX = "watch."  # of the decoder's and the novelty detector's tensors


def to_bytes(classifier: nn.Module, decoder: Decoder, novelty: NoveltyDetector | None) -> bytes:
    parts = {"": classifier, "novelty.": novelty}
    parts |= {f"{name}.": part for name, part in decoder.named_children()}
    tensors = {
        _saved_name(prefix, name): tensor
        for prefix, part in parts.items()
        for name, tensor in (part.state_dict() if part is not None else {}).items()
    }
    return safetensors.torch.save(checkpoint.portable(tensors))


def load_into(
    classifier: nn.Module, task: Task, content: bytes
) -> tuple[Decoder, NoveltyDetector | None]:
    """Fill the classifier, and return the other parts. Formats 1 and 2 have no tensors of them."""
    tensors: dict[str, Tensor] = migrate(run_folder.WEIGHTS, safetensors.torch.load(content))

    def take[Part: nn.Module](prefix: str, part: Part) -> Part:
        part.load_state_dict({n: tensors.pop(_saved_name(prefix, n)) for n in part.state_dict()})
        return part

    decoder: Decoder
    is_saved = any(name.startswith(SAVED_PREFIX) for name in tensors)
    if isinstance(task, Regression):
        decoder = NumberDecoder(task, take("calibrator.", PredictionIntervals()))
    elif is_saved:
        decoder = ClassDecoder(
            task, take("calibrator.", Calibrator()), take("rule.", DecisionRule())
        )
    else:
        decoder = ClassDecoder(task, None, None)
    novelty = take("novelty.", NoveltyDetector()) if is_saved else None
    names = {_saved_name("", name): name for name in classifier.state_dict()}
    classifier.load_state_dict({names.get(saved, saved): x for saved, x in tensors.items()})
    return decoder, novelty


def _saved_name(prefix: str, name: str) -> str:
    return SAVED_NAMES.get(prefix + name, SAVED_PREFIX + name if prefix else name)
