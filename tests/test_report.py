"""What the report finds and says. `test_page.py` has how it looks in a browser."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import QUICK, QUICK_FLAGS, contents
from scipy.stats import ks_2samp
from sheets import FAST, clinic, clinics
from shifts import cloud
from tiny_encoders import save_open_clip, save_timm

import crma
from crma.reporting import cam, columns, maps, words


def findings(run="run"):
    return json.loads(Path(run, "report.json").read_bytes())


def page(run="run"):
    return Path(run, "report.html").read_text()


def sections(run="run"):
    return set(re.findall(r'<section[^>]*? (?:id|class)="(\w+)"', page(run)))


def test_a_network_of_images_has_every_view(labs, run_cli):
    run_cli(f"adapt lab_a lab_b --target lab_c --out run --method crma --samples {QUICK_FLAGS}")
    first = {"verdict", "maps", "sources", "classes", "samples", "training"}
    assert sections() == first and "crma report</code> adds" in page()
    before, curves = contents("run"), findings()["curves"]
    assert curves["losses"].keys() == {"source", "disagree", "align", "self-train"}
    assert curves["authority"][-1][1] == [*crma.load("run").summary["authority"].values()]
    for measure in ("share", "authority", "likeness"):
        np.testing.assert_allclose(np.sum(findings()["sources"][measure]["by_class"], 1), 1, 1e-5)
    run_cli("evaluate run lab_c")
    run_cli("report run")
    assert sections() == first | {"cams", "scores"} and "crma report</code> adds" not in page()
    assert findings()["curves"] == curves and findings()["maps"]["before_is"] == "features"
    assert all(card["before"]["image"] for card in findings()["samples"]["cams"])
    assert {n for n, c in contents("run").items() if c != before[n]} == {
        "report.html",
        "report.json",
    }


@pytest.mark.parametrize("save", [save_timm, save_open_clip])
def test_maps_go_through_a_frozen_transformer(labs, save):
    save(labs / "encoder")
    crma.adapt(["lab_a", "lab_b"], "lab_c", encoder="./encoder", out="run", only="kernel", **FAST)
    crma.report("run", samples=True)
    cards = findings()["samples"]["cams"]
    assert len({card["after"]["image"] for card in cards} - {None}) == cam.IMAGES


class TinyTransformer(torch.nn.Module):
    """A transformer in outline: a class token, patches, and a last norm that only the first has."""

    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.LayerNorm(3), torch.nn.LayerNorm(3)

    def forward(self, x):
        patches = torch.nn.functional.avg_pool2d(x, 4).flatten(2).mT
        tokens = self.first(torch.cat([torch.zeros(1, 1, 3), patches], 1))
        return self.last(tokens + tokens.mean(1, keepdim=True) * 0.1)[:, 0] * 0.1


@pytest.mark.parametrize("kind", ["convolution", "transformer"])
def test_a_map_points_at_what_decides(kind):
    image = torch.zeros(1, 3, 16, 16)
    image[0, 0, :4, 8:12] = image[0, 1, 12:, :4] = 1  # a red square, and a green one
    pooled = torch.nn.Sequential(torch.nn.AvgPool2d(4), torch.nn.AvgPool2d(4), torch.nn.Flatten())
    module = pooled if kind == "convolution" else TinyTransformer()
    for label, place in ((0, 2), (1, 12)):
        heat = cam.heat(module, lambda x: module(x.requires_grad_()).softmax(1), image, label)
        assert heat.shape == (4, 4) and heat.argmax() == place


def test_the_shifted_column_and_the_telling_one_are_named(here):
    target = clinic(2, 200).assign(Income=lambda table: table["Income"] * 1000, Ward="west")
    options = FAST | {"label": "Result", "columns": {"Income": "number"}, "samples": True}
    crma.adapt([clinic(0, 200), clinic(1, 200)], target, out="run", **options)
    table = findings()["columns"]
    assert {column["name"] for column in table["shifted"][:2]} == {"Income", "Ward"}
    assert table["leaned_on"][0]["name"] == "Score"
    assert re.fullmatch(r"west: \d\d% → 100%", findings()["samples"]["shifts"]["Ward"])
    assert "P2001" not in page()  # a column that is left out is never shown


@pytest.mark.parametrize("only", ["linear", "trees"])
def test_among_many_columns_the_telling_one_is_tried(here, only):
    x = np.random.default_rng(0).normal(size=(3, 300, 60))
    crma.adapt([(d, d[:, 41] > 0) for d in x[:2]], x[2], out="run", only=only, **FAST)
    assert findings()["columns"]["leaned_on"][0]["name"] == "x[41]"


def test_a_shift_is_the_distance_of_kolmogorov_and_smirnov():
    rng = np.random.default_rng(0)
    a, b = rng.poisson(2, (90, 1)).astype("f"), rng.poisson(3, (40, 1)).astype("f")
    (shift,) = columns._shifts(a, b, [columns.Column("x", slice(0, 1))])
    assert shift == pytest.approx(ks_2samp(a[:, 0], b[:, 0]).statistic)


def test_similarity_goes_to_the_near_source_and_not_to_the_large_one(here):
    sources = {"far": cloud(0, offset=3), "large": cloud(1, (300,) * 3), "small": cloud(2)}
    crma.adapt(sources, cloud(3)[0], out="run", method="pooled", **FAST)
    far, large, small = findings()["sources"]["likeness"]["overall"]
    assert far < 0.05 and abs(large - small) < 0.3


def test_a_map_keeps_groups_apart_and_bears_equal_samples(real_maps):
    x, y = cloud(0, noise=0.2)
    places = np.array(maps.tsne_positions(x))
    nearest = np.linalg.norm(places[:, None] - places, axis=2).argsort(1)[:, 1]
    assert (y[nearest] == y).all() and np.isfinite(maps.tsne_positions(np.ones((20, 1)))).all()


@pytest.mark.parametrize(
    ("score", "changed", "weight", "title"),
    [
        (0.9, 0.2, 1, "probably helped"),
        (0.7, 0.2, 1, "may have done harm"),
        (0.9, 0.01, 1, "little difference"),
        (0.805, 0.3, 1, "unclear"),
        (0.805, None, 1, "unclear"),
        (0.9, 0.2, 0, "not adapted"),
    ],
)
def test_whether_adaptation_helped(score, changed, weight, title):
    candidates = {
        "weak": {"adapted": False, "rehearsed": [0.5], "weight": 0},
        "plain": {"adapted": False, "rehearsed": [0.8], "weight": 1 - weight},
        "taught": {"adapted": True, "rehearsed": [score], "weight": weight},
    }
    verdict = {
        "rehearsals": [{"score": score}],
        "collapse": None,
        "status": "ok",
        "metric": "accuracy",
    }
    summary = {"task": "classification", "auto": {"candidates": candidates, "site_offset": 0}}
    summary |= {
        "verdict": verdict,
        "estimate": None,
        "target_labels": None,
        "data": {"target": {"path": "target"}},
    }
    assert title in words.helped(summary, {"changed": changed})[0]


@pytest.mark.parametrize("exact", [0.93496, 0.93504, 0.92504, 0.92496, 0.5, 0.999])
def test_the_headline_rounds_the_estimate_as_its_sentence_does(exact):
    shown = f"{min(exact, 0.99):.0%}"
    sentence = f"Estimated accuracy {shown}, likely between 92% and 94%."
    summary = {"task": "classification", "estimate": {"value": round(exact, 4)}}
    assert words.estimate(summary | {"verdict": {"metric": "accuracy", "text": sentence}}) == shown


def test_a_table_report_names_its_column_and_shows_one_accuracy(here, run_cli):
    clinics().to_csv("all.csv", index=False)
    crma.adapt("all.csv", "c", out="run", domain="Site", label="Result", **FAST)
    said = run_cli("evaluate run all.csv").stdout
    assert (
        "<h1>Predicted Result for c</h1>" in page() and "Recall" in page() and "Sensitivity" in said
    )
    shown = re.findall(r'(?:class="figure">|The accuracy was <b>)([\d.]+%)', page())
    assert shown == [f"{findings()['scores'][0]['accuracy']:.1%}"] * 3


def test_the_class_scores_of_an_ensemble_are_not_mapped(here):
    crma.adapt([cloud(0), cloud(1)], cloud(2)[0], out="run", only="linear", **FAST)
    assert findings()["maps"]["after_is"] == "inputs" and page().count('class="map"') == 2
    older = findings() | {"maps": findings()["maps"] | {"after_is": "scores"}}
    Path("run/report.json").write_text(json.dumps(older))
    assert crma.report("run", costly=False).read_text().count('class="map"') == 2


def test_samples_are_shown_only_on_request(labs, run_cli):
    def shown():
        both = page() + json.dumps(findings())
        return [mark in both for mark in ("base64", "/9j/", "bar0", "secret")]

    Path("lab_c/bar/secret.png").write_bytes(b"damaged")
    line = f"adapt lab_a lab_b --target lab_c --out run {QUICK_FLAGS}"
    run_cli(line, "--no-report")
    Path("typed.csv").write_text("id,label\ndot/dot00.png,dot\ndot/dot01.png,a secret\n")
    for again in ("evaluate run typed.csv", "report run", f"{line} --overwrite"):
        run_cli(again)
        assert not any(shown()) and "No sample is shown" in page()
    for removing in ("report run --no-samples --quick", f"{line} --no-samples"):
        run_cli("report run --samples")
        assert shown()[0] and shown()[2]
        run_cli(removing)
        assert not any(shown())


def test_the_costly_views_need_the_very_data(here, run_cli):
    clinics().to_csv("all.csv", index=False)
    options = FAST | {"domain": "Site", "label": "Result"}
    crma.adapt("all.csv", "c", out="run", **options)
    before = findings()
    run_cli("report run")
    assert findings() == before  # an ensemble's run has made its comparison already
    shutil.move("all.csv", "moved.csv")
    assert "--source" in run_cli("report run", status=1).stderr
    run_cli("report run --source moved.csv")
    clinics()[1:].to_csv("other.csv", index=False)
    assert "other samples" in run_cli("report run --source other.csv", status=1).stderr
    assert findings() == before


def test_scores_have_a_confusion_matrix_and_a_calibration(here):
    (x, y), model = cloud(3, noise=3), crma.adapt([cloud(0), cloud(1)], cloud(2)[0], **FAST)
    scores, labels, p = model.evaluate((x, y)), model.predict(x), model.predict_proba(x).max(1)
    assert scores.confusion["0"]["1"] == ((y == 0) & (labels == 1)).sum()
    assert scores.classes["2"]["precision"] == pytest.approx((y[labels == 2] == 2).mean())
    top = {"samples": (p >= 0.9).sum(), "accuracy": (labels == y)[p >= 0.9].mean()}
    assert scores.calibration[-1] == pytest.approx(top | {"confidence": p[p >= 0.9].mean()})
    assert scores.calibration_error >= abs(p.mean() - scores.accuracy) - 1e-6


def test_a_damaged_report_costs_no_scores(labs, run_cli):
    crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", **QUICK)
    Path("run/report.json").write_text('{"maps": {"classes": 1}}')
    result = run_cli("evaluate run lab_c --json")
    assert json.loads(result.stdout)["samples"] == 36 and "damaged" in result.stderr


def test_a_score_on_a_source_is_no_check_of_the_target(labs, run_cli):
    crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", **QUICK)
    run_cli("evaluate run lab_a")
    assert "lab_a, which the model was trained on" in page() and "not been checked" in page()
    run_cli("evaluate run lab_c")
    assert "not been checked" not in page()
