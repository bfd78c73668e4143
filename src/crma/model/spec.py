"""All that it takes to build a model that its weights fit, and to give it new data."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from crma import modalities
from crma.config.options import Options
from crma.config.registry import METHODS, REGRESSION_METHODS, method_options
from crma.config.settings import ReadOptions
from crma.data.adaptation import Task
from crma.data.batches import as_inputs
from crma.encoders import hub
from crma.errors import CrmaError
from crma.methods.base import Classifier, Method
from crma.methods.ensemble import CorrectedEnsemble, RegressionEnsemble, WeightedEnsemble
from crma.modalities import Preprocessor
from crma.nn import extractors, shallow
from crma.nn.architecture import ADAPTER, CUSTOM, Architecture
from crma.tasks.classification import Classification
from crma.tasks.regression import Regression


@dataclass(frozen=True)
class MemberSpec:
    """A member of an ensemble: one of `shallow.KINDS`, or a method with what shaped its network."""

    kind: str
    options: dict[str, Any] = field(default_factory=dict)
    source_counts: list[list[int]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    method: str
    task: Task
    preprocessor: Preprocessor
    architecture: Architecture
    source_counts: list[list[int]]  # [M, K]: each source's samples of each class
    read_options: ReadOptions = field(default_factory=ReadOptions)
    target_value: str | None = None  # in the domain column
    members: dict[str, MemberSpec] = field(default_factory=dict)  # of a model that `auto` made
    trained_on: dict[str, str] = field(default_factory=dict)  # labelled target rows, to identities
    purposes: dict[str, str] = field(default_factory=dict)  # the same, to why each was labelled
    trained_counts: list[list[int]] | None = None  # a lone network's, if it left out some labels
    is_corrected: bool = False  # whether the ensemble is a `CorrectedEnsemble`

    @property
    def regression(self) -> Regression | None:
        return self.task if isinstance(self.task, Regression) else None

    def describe(self) -> str:
        return describe(self.architecture, self.preprocessor)

    def build(self, options: Options, extractor: nn.Module | None) -> Classifier:
        """Return a classifier to load weights into."""
        self.architecture.must_match(extractor)
        if not self.members:
            counts = self.trained_counts or self.source_counts
            return self.build_method(self.method, options, counts, extractor=extractor)
        members = {name: self._build_member(m, extractor) for name, m in self.members.items()}
        if self.regression:
            return RegressionEnsemble(members)
        if self.is_corrected:
            return CorrectedEnsemble(members)
        return WeightedEnsemble(members, self.task.n_outputs)

    def build_method(
        self,
        name: str,
        options: Options,
        source_counts: list[list[int]],
        *,
        extractor: nn.Module | None,
        pretrained: bool = False,
    ) -> Method:
        """`extractor` is the user's own module, if the model has one."""
        _must_be_known(name)
        outputs = torch.from_numpy(self.task.learnt_outputs(source_counts))
        method = (REGRESSION_METHODS if self.regression else METHODS)[name]
        return method.build(self.build_extractor(extractor, pretrained), outputs, options)

    def build_extractor(
        self, custom: nn.Module | None, pretrained: bool = False
    ) -> extractors.Extractor:
        self.architecture.must_match(custom)
        if custom is None:
            return self.preprocessor.build_extractor(self.architecture, pretrained)
        example = as_inputs(self.preprocessor.example())
        return extractors.custom(custom, example, self.preprocessor.gives_pixels, pretrained)

    def _build_member(self, member: MemberSpec, extractor: nn.Module | None) -> nn.Module:
        if member.kind in shallow.KINDS and not member.source_counts:
            return shallow.KINDS[member.kind]()
        _must_be_known(member.kind)
        options = method_options()[member.kind](**member.options)
        return self.build_method(member.kind, options, member.source_counts, extractor=extractor)

    def to_json(self) -> dict[str, Any]:
        """Return the saved form. `tests/test_schema.py` pins its keys."""
        return {
            "method": self.method,
            "architecture": asdict(self.architecture),
            "inputs": self.preprocessor.to_json(),
            "classes": self.task.classes,
            "source_counts": self.source_counts,
            "label_type": getattr(self.task, "label_type", "float"),
            "layout": asdict(self.read_options),
            "target_value": self.target_value,
            "members": {name: asdict(member) for name, member in self.members.items()},
            "trained_on": self.trained_on,
            "positive": getattr(self.task, "positive", None),
            "regression": self.regression and asdict(self.regression),
            "purposes": self.purposes,
            "trained_counts": self.trained_counts,
            "is_corrected": self.is_corrected,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        classes = Classification(saved["classes"], saved["label_type"], saved["positive"])
        return cls(
            method=saved["method"],
            task=Regression(**saved["regression"]) if saved["regression"] else classes,
            preprocessor=modalities.from_json(saved["inputs"]),
            architecture=Architecture(**saved["architecture"]),
            source_counts=saved["source_counts"],
            read_options=ReadOptions(**saved["layout"]),
            target_value=saved["target_value"],
            members={name: MemberSpec(**member) for name, member in saved["members"].items()},
            trained_on=saved["trained_on"],
            purposes=saved["purposes"],
            trained_counts=saved["trained_counts"],
            is_corrected=saved["is_corrected"],
        )

    def with_encoder_at(self, folder: Path) -> Self:
        """Return this spec, with an encoder that was in a local folder now found in `folder`."""
        moved, _ = hub.fetch(hub.HubModel(str(folder.absolute())))
        architecture, preprocessor = self.architecture, self.preprocessor
        if architecture.revision == moved.revision:
            architecture = replace(architecture, name=moved.name)
        elif moved.revision not in preprocessor.encoder_revisions:
            raise CrmaError(
                f"{folder} is not a copy of a local encoder that this model was trained with: the "
                f"model is on {self.describe()}. Give that folder, or leave out --encoder."
            )
        return replace(
            self, architecture=architecture, preprocessor=preprocessor.with_encoder(moved)
        )


def describe(architecture: Architecture, preprocessor: Preprocessor) -> str:
    """Return what a model is built on, in a few words."""
    names = {ADAPTER: "the columns", CUSTOM: "your extractor"}
    return preprocessor.describe(names.get(architecture.name, architecture.name))


def _must_be_known(name: str) -> None:
    if name not in METHODS:
        raise CrmaError(
            f"This model uses {name}, which is not built in. Give the file that defines it, as in "
            "`crma --plugin FILE.py predict`, or import that file first."
        )
