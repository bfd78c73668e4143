"""Picking target samples to label, learning from their labels, and finding new classes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pictures import QUICK, rows
from shifts import accuracy, cloud

import crma
from crma.diagnostics import picking
from crma.diagnostics.estimate import Estimate
from crma.diagnostics.measurement import HeldOutLabels, joined
from crma.encoders import graphs
from crma.selection.target_labels import gaussian_process
from crma.selection.target_labels.sampling import sign_of_choice
from crma.tasks.metrics import Accuracy

SOURCES = [cloud(0), cloud(1)]


def trained(x, y=None, at=(), purpose=None, sources=SOURCES, **options):
    """The rows `at` have their labels in `y`."""
    if len(at):
        table = pd.DataFrame({"id": np.add(at, 1), "label": y[at]})
        table.assign(**{"crma_purpose": purpose} if purpose else {}).to_csv("few.csv", index=False)
        options["target_labels"] = "few.csv"
    usual = {"quiet": True, "report": False} | ({} if "method" in options else {"only": "linear"})
    return crma.adapt(sources, x, **usual | options)


def some(size, among=180):
    return np.random.default_rng(0).permutation(among)[:size]


def test_random_labels_mend_a_model_and_an_estimate_that_were_confidently_wrong(here):
    x, y = cloud(2)
    y = np.array([1, 0, 2])[y]
    before = trained(x)
    assert before.summary["estimate"]["low"] > 0.7 > 0.4 > accuracy(before, (x, y))
    model = trained(x, y, some(40), "measure", report=True)
    estimate, measured = model.summary["estimate"], model.evaluate((x, y)).accuracy
    assert measured > 0.85 and estimate["low"] <= measured <= estimate["high"]
    assert model.summary["target_labels"]["gain"] > 0.4


def test_a_list_of_confirmed_cases_does_not_teach_that_all_are_cases(here):
    sources = [cloud(seed, noise=2) for seed in range(2)]
    x, y = cloud(2, (200, 200, 200), noise=2)
    before, model = (trained(x, y, np.flatnonzero(y == 0)[:n], None, sources) for n in (0, 80))
    assert "all of one class" in model.summary["checks"][-1]["text"]
    assert accuracy(model, (x, y)) > accuracy(before, (x, y)) - 0.02
    outputs, truth = torch.from_numpy(before.predict_proba(x)), torch.from_numpy(y)
    assert "by class" in sign_of_choice(outputs[truth < 2], truth[truth < 2], outputs)
    assert not sign_of_choice(outputs[some(80, 600)], truth[some(80, 600)], outputs)


def test_random_labels_show_the_harm_of_a_mistaken_bulk_correction(here):
    x, y = cloud(2, (200, 200, 200))
    wrong = np.setdiff1d(np.flatnonzero(y == 0), random := some(90, 600))[:120]
    y[wrong] = 1
    purposes = ["measure"] * len(random) + ["correct"] * len(wrong)
    assert trained(x, y, [*random, *wrong], purposes).summary["target_labels"]["gain"] < -0.05


def test_the_labels_measure_the_threshold_that_is_in_use(here):
    sources = [cloud(seed, (150, 150), noise=3) for seed in range(2)]
    x, y = cloud(2, (500, 100), noise=3)
    model = trained(x, y, some(200, 600), "measure", sources, threshold=0.02)
    measured, estimate = model.evaluate((x, y)).accuracy, model.summary["estimate"]
    assert estimate["low"] < measured < estimate["high"] < 0.8


def test_labels_that_are_noise_are_not_scored_by_a_model_that_has_seen_them(here):
    x, _ = cloud(2)
    noise = np.random.default_rng(0).integers(3, size=len(x))
    estimate = trained(x, noise, some(100), "measure").summary["estimate"]
    assert estimate["low"] < 1 / 3 < estimate["high"] < 0.55


def test_leaving_a_label_out_equals_fitting_without_it():
    features = [torch.ones(12, 1), torch.rand(12, 3).softmax(1), *torch.randn(3, 12, 4)]
    truth, target = torch.eye(3)[torch.arange(12) % 3], [block[6:] for block in features]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gaussian_process, "PRIORS", gaussian_process.PRIORS[-1:])
        patch.setattr(gaussian_process, "USUAL_IMPURITY", 0.01)
        whole, left_out = gaussian_process.fit(features, truth, target)
        weight, _ = gaussian_process.fit([f[1:] for f in features], truth[1:], target)
    design, close = torch.cat(features, 1), {"atol": 1e-5, "rtol": 0}
    torch.testing.assert_close(design[0] @ weight, left_out.scores[0], **close)
    change = design[6:].mean(0) @ (weight - whole)
    torch.testing.assert_close(change, left_out.share_changes[0], **close)


@pytest.mark.parametrize("truth", [0.55, 0.8, 0.95])
def test_the_joined_interval_holds_even_where_the_prior_does_not(truth):
    rng, prior, outputs = np.random.default_rng(0), Estimate(0.8, 0.68, 0.89, []), [[0.8, 0.2]]
    sure, held = np.repeat(outputs, 5000, axis=0), []
    for _ in range(60):
        labels = HeldOutLabels(
            (rng.random(100) > truth).astype(int), sure[:100], np.ones(100, bool)
        )
        estimate = joined(
            prior, labels, sure, rest=sure[:, 0] > 0, risk_ratio=np.ones(2), metric=Accuracy()
        )
        held.append(estimate.low <= truth <= estimate.high)
        assert estimate.high - estimate.low < 0.2
    assert np.mean(held) > 0.75


@pytest.mark.parametrize("purpose", ["correct", None])
def test_corrections_do_not_bend_the_class_shares(purpose, here):
    sources = [cloud(seed, (400, 100), noise=4) for seed in range(2)]
    x, y = cloud(2, (500, 150), noise=4)
    before = trained(x, sources=sources)
    missed = np.flatnonzero((before.predict(x) == 0) & (y == 1))[:30]
    model = trained(x, y, missed, purpose, sources)
    shares = [each.summary["class_shares"]["1"]["value"] for each in (before, model)]
    assert len(missed) == 30 and 0 < shares[1] - shares[0] < 0.08
    assert (
        model.predict(x).mean() < 0.3 and accuracy(model, (x, y)) > accuracy(before, (x, y)) - 0.03
    )
    assert any("taken as corrections" in c["text"] for c in model.summary["checks"]) == (
        not purpose
    )


def test_picks_are_doubted_and_cover_every_cluster():
    clusters = torch.arange(400) % 4
    x = 10 * torch.eye(4)[clusters] + torch.randn(400, 4)
    p = torch.where((torch.arange(400) < 200)[:, None], torch.tensor([0.98, 0.02]), 0.5)
    picked = picking.pick(x, p, picking.doubt_of(p), [], 4)
    assert sorted(clusters[picked].tolist()) == [0, 1, 2, 3] and min(picked) >= 200
    known = [row for row in range(200, 400) if row % 4]
    assert clusters[picking.pick(x, p, picking.doubt_of(p), known, 1)] == 0
    assert len({*picking.pick(x, p, picking.doubt_of(p), known, 999)} - {*known}) == 250


def test_picked_samples_train_a_model_but_never_score_it(here, run_cli):
    for seed in range(3):
        x, y = cloud(seed, noise=2)
        pd.DataFrame(x).add_prefix("x").assign(label=y).to_csv(f"{seed}.csv", index=False)
    adapt = "adapt 0.csv 1.csv --target 2.csv --set only=linear"
    run_cli(f"{adapt} --out run")
    assert "teach most" in run_cli("review run -n 20 --purpose improve").output
    drawn = pd.read_csv("review.csv")
    drawn.assign(label=y[drawn["id"] - 1]).to_csv("review.csv", index=False)
    confidence = pd.read_csv("run/predictions.csv")["confidence"]
    assert confidence[drawn["id"] - 1].mean() < confidence.mean() - 0.1
    assert "cannot measure" in run_cli("evaluate run review.csv", status=1).output
    run_cli(f"{adapt} --target-labels review.csv --out taught")
    assert crma.load("taught").summary["target_labels"]["counts"]["improve"] == 20
    Path("review.csv").unlink()
    run_cli("report taught")
    Path("2.csv").unlink()
    assert "--data" in run_cli("review run --purpose improve", status=1).output


def test_a_new_class_is_found_and_then_learnt_from_a_few_of_its_labels(here):
    def domain(seed, sizes):
        rng, y = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
        return rng.normal(5 * np.eye(12)[y]), y

    sources, (x, y) = [domain(seed, [40] * 4) for seed in range(2)], domain(2, [40] * 5)
    assert not trained(x[y < 4], sources=sources).summary["new_groups"]
    model = trained(x, sources=sources, out="run")
    summary, flags = model.summary, crma.load("run").predictions(x).unfamiliar
    assert flags[y == 4].mean() > 0.8 and flags[y < 4].mean() < 0.05
    assert "may be of a new class" in summary["verdict"]["text"]
    assert summary["verdict"]["status"] == "doubtful" and summary["estimate"]["low"] < 0.8

    model = trained(x, y, np.flatnonzero(y == 4)[:12], "correct", sources, out="taught")
    assert accuracy(crma.load("taught"), (x, y)) > 0.93 and not model.summary["new_groups"]
    model.export("model.onnx")
    session = graphs.session(Path("model.onnx").read_bytes(), 0)
    (exported,) = session.run(["probabilities"], {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(exported, model.predict_proba(x), atol=1e-3)


@pytest.mark.parametrize("purpose", ["measure", "correct"])
def test_a_network_is_scored_on_half_of_the_random_labels_and_spared_corrections(purpose, here):
    x, y = cloud(2)
    wrong = (y + 1) % 3
    model = trained(x, wrong, some(60), purpose, method="crma", steps=40, out="run", report=True)
    taught = crma.load("run").spec.trained_counts[2:]
    assert np.sum(taught) == (30 if purpose == "measure" else 0)
    if purpose == "measure":
        assert model.summary["estimate"]["low"] < accuracy(model, (x, wrong)) + 0.05


def test_images_are_picked_and_sorted_into_folders(labs, run_cli):
    model = crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", report=False, **QUICK)
    assert len({*model.review(5, purpose="improve").ids}) == 5
    Path("lab_c/bar/bar00.png").rename("lab_c/bar/dot00.png")
    run_cli("predict run lab_c --sort-into sorted --out labels.csv")
    expected = sorted((r["label"], Path("lab_c", r["id"]).read_bytes()) for r in rows("labels.csv"))
    assert sorted((f.parent.name, f.read_bytes()) for f in Path().glob("sorted/*/*")) == expected
    assert "not an empty" in run_cli("predict run lab_c --sort-into sorted", status=1).output
    assert "inside" in run_cli("predict run lab_c --sort-into lab_c/new", status=1).output
