"""The saved form is pinned, so that renaming something in the code cannot change a run's files.

A failure here means a new format. docs/development.md says what that takes.
"""

import json
from dataclasses import fields

import pytest
import safetensors.torch
from shifts import adapt, cloud

from crma.config.settings import ReadOptions
from crma.data.finding import Finding
from crma.encoders.frozen import FrozenEncoder
from crma.io import summary
from crma.io.tables.kinds import ColumnSpec
from crma.modalities import MODALITIES
from crma.modalities.scaling import Scaling
from crma.modalities.signal.form import Form
from crma.model.spec import MemberSpec
from crma.nn import shallow
from crma.nn.architecture import Architecture
from crma.tasks.regression import Regression

SAVED_BY_FIELD = {
    Architecture: "name revision listed rescaled",
    ColumnSpec: "name kind why",
    Finding: "check text status columns source estimate_without",
    # These name the cache's folder too.
    FrozenEncoder: "kind name revision precision size prompt has_early_features",
    Form: "n_channels used names channels_last rate length longest span",
    MemberSpec: "kind options source_counts",
    ReadOptions: "label domain id group missing ignore columns window header encoding "
    "decimal dates",
    Regression: "origin knee mean spread is_never_negative farthest edges decimals",
    Scaling: "centre knee mean spread",
}
PREPROCESSORS = {
    "pixels": "size n_bands",
    "waveforms": "form alignments amplitudes offset filters",
    "signal-features": "form alignments amplitudes offset filters families weights thresholds "
    "encoder revision scaling",
    "tokens": "encoder revision length prompt",
    "tensors": "shape dtype",
    "features": "encoders levels widths scaling missing_codes left_out",
}
MEMBERS = {
    "linear": "weight bias",
    "projected": "centre scale projection normalising weight bias",
    "kernel": "centre scale directions phases weight bias",
    "forest": "roots columns thresholds branches depth votes margins classes",
    "boosted": "roots columns thresholds branches depth steps bias",
    "names": "centre knee mean spread names",
    "ridge": "input_bend centre scale directions phases weight bias bend",
    "regression-trees": "roots columns thresholds branches depth steps weight bias",
    "constant": "bias",
}


def names(cls):
    return " ".join(field.name for field in fields(cls))


@pytest.fixture(scope="module")
def files():
    return adapt([cloud(0), cloud(1)], cloud(2), only="linear").files()


@pytest.mark.parametrize("cls", SAVED_BY_FIELD)
def test_fields_that_are_saved_keep_their_names(cls):
    assert names(cls) == SAVED_BY_FIELD[cls]


def test_preprocessors_and_members_keep_their_kinds_and_fields():
    saved = {cls.kind: names(cls).removeprefix("columns image_levels ") for cls in MODALITIES}
    assert saved == PREPROCESSORS
    assert {kind: " ".join(shallow.KINDS[kind].tensors) for kind in MEMBERS} == MEMBERS


def test_the_description_keeps_its_keys(files):
    description = json.loads(files["model.json"])
    assert " ".join(description) == "format crma blueprint weights_sha256 plan sha256"
    assert " ".join(description["blueprint"]) == (
        "method architecture inputs classes source_counts label_type layout target_value members "
        "trained_on positive regression purposes trained_counts is_corrected"
    )
    assert [*description["blueprint"]["inputs"]][:3] == ["kind", "uses", "image_levels"]


def test_the_tensors_keep_their_names(files):
    gaussians = [
        f"{side}.{name}"
        for side in ("sources", "target")
        for name in ("means", "axes", "scales", "reach")
    ]
    assert safetensors.torch.load(files["model.safetensors"]).keys() == {
        *("weights", "powers", "class_factors", "members.linear.weight", "members.linear.bias"),
        *("watch.decision_weights", "watch.least_confidence", "watch.class_prior_ratio"),
        *(f"watch.{name}" for name in ("power", "shift", "usual", "spread", "seen", *gaussians)),
        *("watch.groups.weight", "watch.groups.chances"),
        *(
            f"watch.groups.kernel.{n}"
            for n in ("centre", "even", "stretched", "directions", "phases")
        ),
    }


def test_the_summary_has_the_keys_of_its_type(files):
    saved = json.loads(files["summary.json"])
    for part, cls in (
        (saved, summary.Summary),
        (saved["verdict"], summary.Verdict),
        (saved["verdict"]["rehearsals"][0], summary.FoldSummary),
        (saved["auto"], summary.SelectionSummary),
        (saved["auto"]["candidates"]["linear"], summary.CandidateSummary),
    ):
        assert part.keys() == cls.__required_keys__
    assert set(names(Finding).split()) == summary.FindingSummary.__required_keys__
