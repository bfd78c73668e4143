"""All that it takes to build a model that its weights fit, and to give it new data."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch

from crma import inputs, nn
from crma.data.batches import as_inputs
from crma.data.folders import IMAGE
from crma.data.task import Task
from crma.encoders import backbones, hub
from crma.encoders.hub import Published
from crma.errors import CrmaError
from crma.inputs import Features, Inputs, Pixels, Tokens
from crma.methods import METHODS, Method
from crma.methods.base import Classifier
from crma.methods.blend import Blend
from crma.nn import extractors, shallow
from crma.nn.extractors import Extractor
from crma.options import METHOD_OPTIONS, Options
from crma.settings import Layout
from crma.tables.kinds import Use

ADAPTER, OWN = "adapter", "own"


@dataclass(frozen=True)
class Architecture:
    """The extractor that is trained: built in, the adapter, the user's own, or an encoder."""

    name: str
    revision: str | None = None
    listed: bool = True  # if not, building it takes the encoder's files
    rescaled: bool = False  # whether a text encoder's output is brought to the size that heads need

    def describe(self, takes: Inputs) -> str:
        if isinstance(takes, Features) and takes.encoders:
            frozen = (f"{e.name} (frozen, {e.precision})" for e in takes.encoders.values())
            return " and ".join(frozen)
        name = {ADAPTER: "the columns", OWN: "your extractor"}.get(self.name, self.name)
        return f"{name} at {takes.size} pixels" if isinstance(takes, Pixels) else name

    def must_match(self, own: torch.nn.Module | None) -> None:
        if (self.name == OWN) != (own is not None):
            raise CrmaError(
                "This run was trained with an extractor of your own. In Python, give it again: "
                "crma.load(run, extractor=module)."
                if own is None
                else "This run has a built-in extractor. Leave out `extractor`."
            )

    def build(self, takes: Inputs, pretrained: bool, own: torch.nn.Module | None) -> Extractor:
        self.must_match(own)
        if own is not None:
            example = as_inputs(takes.example())
            return extractors.own(own, example, isinstance(takes, Pixels), pretrained)
        if self.name == ADAPTER:
            return extractors.adapter(takes.example().shape[1])
        model = Published(self.name, self.revision)
        if not isinstance(takes, Pixels):
            extractor = backbones.load(model, "text").extractor(pretrained)
            return extractors.rescaled(extractor) if self.rescaled else extractor
        if not self.listed:
            return backbones.load(model, "image", takes.size).extractor(pretrained)
        if self.name in nn.BUILT_IN:
            return nn.BUILT_IN[self.name](takes.size)
        return backbones.listed(self.name, takes.size, pretrained).extractor(pretrained)


@dataclass(frozen=True)
class Member:
    """A part of a blend: one of `shallow.KINDS`, or a method with what shaped its network."""

    kind: str
    options: dict[str, Any] = field(default_factory=dict)
    source_counts: list[list[int]] = field(default_factory=list)

    @classmethod
    def of(cls, model: torch.nn.Module, options: Options, task: Task) -> Self:
        """`options` and `task` are what a method was trained with."""
        kind = next(name for name, k in {**shallow.KINDS, **METHODS}.items() if type(model) is k)
        return cls(kind, asdict(options), task.counts().tolist()) if kind in METHODS else cls(kind)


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
    members: dict[str, Member] = field(default_factory=dict)  # of a model that `auto` made
    trained_on: dict[str, str] = field(default_factory=dict)  # labelled target rows, to identities

    def describe(self) -> str:
        return self.architecture.describe(self.inputs)

    def build(self, options: Options, extractor: torch.nn.Module | None) -> Classifier:
        """A model to load weights into."""
        if not self.members:
            return self.network(self.method, options, self.source_counts, False, extractor)
        self.architecture.must_match(extractor)
        members: dict[str, torch.nn.Module] = {}
        for name, member in self.members.items():
            if member.source_counts:
                own = METHOD_OPTIONS[member.kind](**member.options)
                members[name] = self.network(
                    member.kind, own, member.source_counts, False, extractor
                )
            else:
                members[name] = shallow.KINDS[member.kind]()
        return Blend(members, len(self.classes))

    def network(
        self,
        method: str,
        options: Options,
        source_counts: list[list[int]],
        pretrained: bool,
        extractor: torch.nn.Module | None,
    ) -> Method:
        if method not in METHODS:
            raise CrmaError(
                f"This model's method, {method}, is not built in. Give the file that defines "
                "it, as in `crma --plugin FILE.py predict`, or import that file first."
            )
        known = torch.tensor(source_counts) > 0
        known |= ~known.any(0)  # a class that only a source which is left out has
        module = self.architecture.build(self.inputs, pretrained, extractor)
        return METHODS[method].build(module, known, options)

    def saved(self) -> dict[str, Any]:
        return vars(self) | {
            "architecture": asdict(self.architecture),
            "inputs": self.inputs.saved(),
            "layout": asdict(self.layout),
            "members": {name: asdict(member) for name, member in self.members.items()},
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
            "members": {name: Member(**each) for name, each in saved.get("members", {}).items()},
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
