"""All that it takes to build a model that its weights fit, and to give it new data."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch

from crma import inputs, nn
from crma.data.batches import as_inputs
from crma.data.folders import IMAGE
from crma.encoders import backbones, hub
from crma.encoders.hub import Published
from crma.errors import CrmaError
from crma.inputs import Features, Inputs, Pixels, Tokens
from crma.methods import METHODS, Method
from crma.nn import extractors
from crma.nn.extractors import Extractor
from crma.options import METHOD_OPTIONS
from crma.settings import Layout
from crma.tables.kinds import Use

ADAPTER, OWN = "adapter", "own"


@dataclass(frozen=True)
class Architecture:
    """The extractor that is trained: built in, the adapter, the user's own, or an encoder."""

    name: str
    revision: str | None = None
    listed: bool = True  # if not, building it takes the encoder's files

    def describe(self, takes: Inputs) -> str:
        if isinstance(takes, Features) and takes.encoders:
            frozen = (f"{e.name} (frozen, {e.precision})" for e in takes.encoders.values())
            return " and ".join(frozen)
        name = {ADAPTER: "the columns", OWN: "your extractor"}.get(self.name, self.name)
        return f"{name} at {takes.size} pixels" if isinstance(takes, Pixels) else name

    def build(self, takes: Inputs, pretrained: bool, own: torch.nn.Module | None) -> Extractor:
        if (self.name == OWN) != (own is not None):
            raise CrmaError(
                "This run was trained with an extractor of your own. In Python, give it again: "
                "crma.load(run, extractor=module)."
                if own is None
                else "This run has a built-in extractor. Leave out `extractor`."
            )
        if own is not None:
            example = as_inputs(takes.example())
            return extractors.own(own, example, isinstance(takes, Pixels), pretrained)
        if self.name == ADAPTER:
            return extractors.adapter(takes.example().shape[1])
        model = Published(self.name, self.revision)
        if not isinstance(takes, Pixels):
            return backbones.load(model, "text").extractor(pretrained)
        if not self.listed:
            return backbones.load(model, "image", takes.size).extractor(pretrained)
        if self.name in nn.BUILT_IN:
            return nn.BUILT_IN[self.name](takes.size)
        return backbones.listed(self.name, takes.size, pretrained).extractor(pretrained)


@dataclass(frozen=True)
class Blueprint:
    method: str
    architecture: Architecture
    inputs: Inputs
    classes: list[str]
    source_counts: list[list[int]]  # [M, K]: each source's samples of each class
    label_type: str = "str"
    layout: Layout = field(default_factory=Layout)
    target_value: str | None = None  # in the layout's domain column

    def describe(self) -> str:
        return self.architecture.describe(self.inputs)

    def build(
        self,
        options: Any = None,
        pretrained: bool = False,
        extractor: torch.nn.Module | None = None,
    ) -> Method:
        known = torch.tensor(self.source_counts) > 0
        if self.method not in METHODS:
            raise CrmaError(
                f"This model's method, {self.method}, is not built in. Give the file that defines "
                "it, as in `crma --plugin FILE.py predict`, or import that file first."
            )
        module = self.architecture.build(self.inputs, pretrained, extractor)
        return METHODS[self.method].build(module, known, options or METHOD_OPTIONS[self.method]())

    def saved(self) -> dict[str, Any]:
        return vars(self) | {
            "architecture": asdict(self.architecture),
            "inputs": self.inputs.saved(),
            "layout": asdict(self.layout),
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], version: int) -> Self:
        """The inverse of `saved`, for any version of the run folder's format."""
        if version == 1:  # it knew only networks that are trained on folders of images
            pixels = Pixels((Use(IMAGE, "image"),), saved["image_size"])
            architecture = Architecture(saved["encoder"])
            return cls(
                saved["method"], architecture, pixels, saved["classes"], saved["source_counts"]
            )
        parts: dict[str, Any] = {
            "architecture": Architecture(**saved["architecture"]),
            "inputs": inputs.restore(saved["inputs"]),
            "layout": Layout(**saved["layout"]),
        }
        return cls(**saved | parts)

    def with_encoder_at(self, folder: Path) -> Self:
        """This blueprint, with an encoder that was in a local folder now found in `folder`."""
        found, _ = hub.fetch(Published(str(folder.absolute())))
        takes, architecture = self.inputs, self.architecture
        if architecture.revision == found.revision:
            takes = replace(takes, encoder=found.name) if isinstance(takes, Tokens) else takes
            return replace(self, architecture=replace(architecture, name=found.name), inputs=takes)
        for kind, encoder in takes.encoders.items() if isinstance(takes, Features) else ():
            if encoder.revision == found.revision and isinstance(takes, Features):
                moved = takes.encoders | {kind: replace(encoder, name=found.name)}
                return replace(self, inputs=replace(takes, encoders=moved))
        raise CrmaError(
            f"{folder} is not a copy of a local encoder that this model was trained with: the "
            f"model is on {self.describe()}. Give that folder, or leave out --encoder."
        )
