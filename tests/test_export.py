"""An exported model, run by the manual's own lines in a process that has no PyTorch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from manual import named
from pictures import QUICK, rows
from PIL import Image
from sheets import FAST, clinic
from shifts import cloud
from tiny_encoders import reviews, save_open_clip, save_sentences, save_timm

import crma
from crma.encoders import graphs

WITHOUT_TORCH = "import sys; sys.modules['torch'] = sys.modules['crma'] = None\n"
SERVE = """
table = pd.read_json("new.jsonl", lines=True, dtype=False, precise_float=True)
(labels, p), alone = predict(table), predict(table[-1:])[1]
print(json.dumps([labels.tolist(), p.tolist(), alone.tolist()]))
"""
BRIEF = FAST | {"report": False, "method": "crma", "steps": 40}


@pytest.fixture
def agrees(here, run_cli):
    def check(model, table, tolerance=2e-4):
        model.save("run")
        table.to_json("new.jsonl", orient="records", lines=True, date_format="iso")
        Path("new.jsonl").write_text(Path("new.jsonl").read_text().replace("T00:00:00.000", ""))
        run_cli("predict run new.jsonl --out labels.csv --probabilities")
        run_cli("export run model.onnx")
        code = WITHOUT_TORCH + named("docs/shipping.md", "serve.py") + SERVE
        quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, env=quiet)
        assert done.returncode == 0 and b"onnxruntime" not in done.stderr, done.stderr.decode()
        labels, p, alone = json.loads(done.stdout)
        expected = rows("labels.csv")
        assert labels == [row["label"] for row in expected] and len(set(labels)) > 1
        wanted = [[float(row[f"p_{name}"]) for name in model.classes] for row in expected]
        np.testing.assert_allclose(p, wanted, atol=tolerance)
        np.testing.assert_allclose(alone, p[-1:], atol=tolerance)
        content = Path("model.onnx").read_bytes()
        assert not any(os.fsencode(path) in content for path in (here, Path(torch.__file__).parent))
        graphs.onnx().checker.check_model(content)

    return check


def photos(labs):
    """The target's images, and some that are oblong, see-through, turned or large."""
    first = Image.open("lab_c/bar/bar00.png")
    turned = Image.Exif()
    turned[0x0112] = 6
    first.resize((700, 500)).save("wide.jpg", exif=turned)
    first.putalpha(200)
    first.save("clear.png")
    found = map(str, sorted(Path().glob("lab_[ac]/*/*0.png")))
    return pd.DataFrame({"image": [*found, "wide.jpg", "clear.png"]})


def test_deep_grey_images(agrees, labs):
    for path in labs.glob("lab_?/*/*.png"):
        Image.fromarray(np.asarray(Image.open(path).convert("L"), np.uint16) * 16).save(path)
    model = crma.adapt(["lab_a", "lab_b"], "lab_c", **QUICK | BRIEF)
    agrees(model, pd.DataFrame({"image": [*map(str, sorted(Path().glob("lab_c/*/*0.png")))]}))


def test_a_table_under_a_blend(agrees):
    tables = [clinic(seed).assign(Zip=["02139", "10115"] * 40) for seed in range(3)]
    new = tables[2].copy()
    new.loc[:3, "Ward"] = [" EAST", "never seen", None, "gone"]
    new.loc[4:6, "Score"], new.loc[7, "Seen"] = [-99, 1e300, np.nan], pd.NaT
    new.loc[8:30, "Seen"] = pd.Timestamp("1900-01-01")
    missing = {"score": -99, "ward": "gone", "seen": "1900-01-01"}
    model = crma.adapt(tables[:2], tables[2], label="Result", missing=missing, **FAST)
    assert len(model.spec.members) > 1
    agrees(model, new)


@pytest.mark.parametrize("candidate", ["trees", "boosted", "whitened"])
def test_vectors(agrees, candidate):
    model = crma.adapt([cloud(0), cloud(1)], cloud(2)[0], only=candidate, **FAST)
    agrees(model, pd.DataFrame({"x": cloud(3)[0].round(4).tolist()}))


def test_a_rare_class_keeps_its_decision_weight(agrees):
    *sources, (x, _) = (cloud(seed, (190, 10), noise=3) for seed in range(3))
    model = crma.adapt(sources, x, only="linear", **FAST)
    assert (model.predict(x) != model.predict_proba(x).argmax(1)).sum() > 5
    agrees(model, pd.DataFrame({"x": x.round(4).tolist()}))


def test_small_images(agrees, labs):
    agrees(crma.adapt(["lab_a", "lab_b"], "lab_c", **QUICK | {"steps": 30}), photos(labs))


@pytest.mark.parametrize(
    ("save", "options"),
    [(save_timm, {"precision": "int8"}), (save_open_clip, {"precision": "fp32"})],
)
def test_photos_through_a_frozen_encoder(agrees, labs, save, options):
    save(labs / "encoder")
    model = crma.adapt(["lab_a", "lab_b"], "lab_c", encoder="./encoder", **BRIEF | options)
    agrees(model, photos(labs), 2e-3)


@pytest.mark.parametrize("options", [{"precision": "int8"}, {"finetune": True, "steps": 80}])
def test_texts_of_any_length(agrees, here, options):
    save_sentences(here / "encoder")
    tables = [reviews(seed) for seed in range(3)]
    if "precision" in options:
        tables = [t.assign(title=t["review"].str[-30:], stars=t.index % 5) for t in tables]
    tables[2].loc[:2, "review"] = ["", "N/A", "good w1 w2 " * 40]
    model = crma.adapt(tables[:2], tables[2], encoder="./encoder", **BRIEF | options)
    agrees(model, tables[2], 2e-3)


class Branching(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


def test_an_extractor_of_ones_own_is_exported_or_refused(here):
    data, x = ([cloud(0), cloud(1)], cloud(2)[0]), cloud(3)[0].astype("f")
    model = crma.adapt(*data, extractor=torch.nn.Linear(8, 4), **BRIEF)
    model.export("own.onnx")
    session = graphs.session(here / "own.onnx", threads=1)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes
    p, confidence = session.run(["probabilities", "confidence"], {"arrays": x})
    np.testing.assert_allclose(p, model.predict_proba(x), atol=1e-5)
    np.testing.assert_array_equal(confidence, p.max(1))
    for name, message in (("own.onnx", "already exists"), ("own.pt", "ONNX file")):
        with pytest.raises(crma.CrmaError, match=message):
            model.export(name)
    with pytest.raises(crma.CrmaError, match="cannot be exported"):
        crma.adapt(*data, extractor=Branching(8, 4), **BRIEF).export("other.onnx")
    assert os.listdir() == ["own.onnx"]
