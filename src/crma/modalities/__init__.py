"""The kinds of input. Each is a `Preprocessor`, which turns raw samples into a model's arrays.

A model keeps its preprocessor, so that it treats new data as it treated the sources.
"""

from typing import Any

from crma.errors import CrmaError
from crma.modalities.array import ArrayPreprocessor
from crma.modalities.base import Choice, Preprocessor, ReadContext, Request
from crma.modalities.image import ImagePreprocessor
from crma.modalities.signal import FeaturePreprocessor, WaveformPreprocessor
from crma.modalities.table import TablePreprocessor
from crma.modalities.text import TextPreprocessor

__all__ = ["Preprocessor", "ReadContext", "Request", "TablePreprocessor", "choose", "from_json"]

# Each is asked in turn whether it recognises the data. A table can hold any kind, so it is last.
MODALITIES: list[type[Preprocessor]] = [
    WaveformPreprocessor,
    FeaturePreprocessor,
    ImagePreprocessor,
    TextPreprocessor,
    ArrayPreprocessor,
    TablePreprocessor,
]


def choose(request: Request) -> Choice:
    if not request.has_extractor:
        _refuse_idle_options(request)
    return next(filter(None, (modality.recognise(request) for modality in MODALITIES)))


def from_json(saved: dict[str, Any]) -> Preprocessor:
    """The inverse of `Preprocessor.to_json`."""
    modality = {each.kind: each for each in MODALITIES}[saved["kind"]]
    return modality.from_json({key: value for key, value in saved.items() if key != "kind"})


def _refuse_idle_options(request: Request) -> None:
    if "image" not in request.kinds:
        request.refuse("there are no images", "image_size")
        if not (request.settings.pretrained or "signal" in request.kinds):
            raise CrmaError("--no-pretrained is for images, and there are none. Leave it out.")
    if "text" not in request.kinds:
        request.refuse("there is no text", "text_encoder")
    if "signal" not in request.kinds:
        request.refuse("there are no signals", "alignment", "window")
    if not request.kinds & {"image", "text", "signal"}:
        request.refuse("there are no images or texts", "encoder", "finetune", "precision")
