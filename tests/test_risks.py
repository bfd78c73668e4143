"""Risks, the decision rule, abstention, and the scores that measure them."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from icu import stays
from pictures import rows
from shifts import adapt, cloud
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import crma
from crma.diagnostics import risk_scores
from crma.diagnostics.bootstrap import Bootstrap
from crma.encoders import graphs
from crma.tasks.positive import usual_positive
from crma.tasks.risk_metrics import Auc

SOURCES, TARGET = [stays(seed, 600) for seed in range(3)], stays(3, 3000)
DIED = (TARGET["died"] == "yes").to_numpy()


@cache
def trained(**options):
    usual = {"label": "died", "ignore": ["days"], "group": "patient", "quiet": True}
    usual |= {"report": False} | ({} if "method" in options else {"only": "linear"})
    return crma.adapt(SOURCES, TARGET, **usual | options)


@pytest.mark.parametrize("metric", ["accuracy", "balanced", "auc", "f1"])
def test_risks_are_calibrated_and_the_estimate_holds_under_every_metric(metric):
    model = trained(metric=metric)
    summary, scores = model.summary, model.evaluate(TARGET)
    assert model.predictions(TARGET).risk.mean() == pytest.approx(DIED.mean(), abs=0.03)
    assert scores.metrics["calibration_slope"]["value"] == pytest.approx(1, abs=0.25)
    for estimate, truth in (
        (summary["estimate"], scores.metrics[metric.replace("balanced", "balanced_accuracy")]),
        (summary["estimated_auc"], scores.metrics["auc"]),
        (summary["class_shares"]["yes"], {"value": DIED.mean()}),
    ):
        assert estimate["low"] < truth["value"] < estimate["high"]
        assert estimate["value"] == pytest.approx(truth["value"], abs=0.06)
    assert summary["verdict"]["metric"] == metric and summary["verdict"]["status"] == "ok"
    assert "no better" not in summary["verdict"]["text"]
    if metric in ("auc", "f1"):
        assert summary["estimated_accuracy"]["value"] == pytest.approx(scores.accuracy, abs=0.06)


def test_f1_picks_a_threshold_that_beats_the_likeliest_class():
    by_f1, likeliest = (trained(metric=m).evaluate(TARGET).metrics for m in ("f1", "accuracy"))
    assert by_f1["f1"]["value"] > likeliest["f1"]["value"] + 0.03


def test_a_networks_risks_are_not_inflated_by_the_metric():
    model = trained(method="source-only", metric="auc", steps=100)
    assert model.predictions(TARGET).risk.mean() == pytest.approx(DIED.mean(), abs=0.05)


@pytest.mark.parametrize("rule", [{"threshold": 0.2}, {"sensitivity": 0.9}])
def test_a_rule_changes_the_labels_and_not_the_risks(rule):
    model = trained(metric="accuracy", **rule)
    predictions, saved = model.predictions(TARGET), model.summary["decision_rule"]
    assert (predictions.risk == trained(metric="accuracy").predictions(TARGET).risk).all()
    is_clear = abs(predictions.risk - saved["threshold"]) > 1e-4
    flagged = predictions.labels == "yes"
    assert (flagged == (predictions.risk > saved["threshold"]))[is_clear].all()
    assert saved[saved["kind"]] == pytest.approx(*rule.values(), abs=1e-3)
    assert flagged[DIED].mean() == pytest.approx(saved["sensitivity"], abs=0.08)
    assert model.summary["estimate"]["value"] == pytest.approx((flagged == DIED).mean(), abs=0.06)


def test_the_rule_reaches_the_files_the_report_and_onnx(here, run_cli):
    model = trained(threshold=0.4, abstain=0.8, positive="YES")
    model.save("run")
    TARGET.to_csv("target.csv", index=False)
    run_cli("predict run target.csv --out labels.csv")
    written = rows("labels.csv")
    np.testing.assert_array_equal(written, rows("run/predictions.csv"))
    assert [*written[0]] == ["id", "label", "confidence", "unfamiliar", "risk"]
    assert {row["label"] for row in written} == {"", "yes", "no"}

    run_cli("export run model.onnx")
    feed = {"numbers": TARGET[["age", "lactate"]].to_numpy()}
    feed["categories"] = TARGET[["sex"]].map(str.lower).to_numpy(object)
    labels, risks = graphs.session(Path("model.onnx").read_bytes(), 0).run(["label", "risk"], feed)
    np.testing.assert_array_equal(labels, [row["label"] for row in written])
    np.testing.assert_allclose(risks, [float(row["risk"]) for row in written], atol=1e-4)

    printed = " ".join(run_cli("evaluate run target.csv --by SEX").stdout.split())
    assert all(word in printed for word in ("Calibration slope", "abstained", "1,500 subjects"))
    page = Path("run/report.html").read_text()
    assert all(word in page for word in ("ROC curve", "(in use)", "By sex", "Only the surest"))


def test_abstention_keeps_its_promise_and_says_its_share():
    *sources, target = (cloud(seed, (300,) * 3, 0.2, 2.5) for seed in range(4))
    model = adapt(sources, target, only="linear", abstain=0.85)
    labels, scores = model.predict(target[0]), model.evaluate(target)
    share = model.summary["decision_rule"]["abstention"]["share"]
    assert 0.1 < share < 0.9 and (labels != "").mean() == pytest.approx(share, abs=1e-3)
    assert scores.accuracy >= 0.85 and scores.abstained == (labels == "").sum()
    assert not scores.unreadable and (labels == target[1]).sum() > 0.8 * scores.samples


def test_a_model_that_can_promise_nothing_labels_nothing():
    *sources, target = (cloud(seed, noise=30) for seed in range(3))
    model = adapt(sources, target, only="linear", abstain=0.99)
    assert (
        not any(model.predict(target[0])) and b"No row has a label" in model.records["report.html"]
    )
    scores, likeliest = model.evaluate(target), model.predict_proba(target[0]).argmax(1)
    assert scores.abstains_on_all and scores.accuracy == (likeliest == target[1]).mean()


def test_a_report_names_no_subgroup_of_one_patient(here):
    model = trained(metric="accuracy")
    model.save("run")
    scores = model.evaluate(TARGET[:60], by="patient")
    assert "3-17" in scores.subgroups
    crma.report("run", costly=False, scores=scores)
    assert not any("3-17" in file.read_text() for file in Path("run").glob("report.*"))


def test_a_review_scores_the_risks_too(here):
    model = trained(metric="balanced")
    Path("review.csv").write_bytes(model.review(400, data=TARGET).csv)
    drawn = pd.read_csv("review.csv")
    part = TARGET.iloc[drawn["id"] - 1]
    drawn.assign(label=part["died"].to_numpy()).to_csv("review.csv", index=False)
    reviewed, direct = (model.evaluate(data, by="sex") for data in ("review.csv", part))
    for name in ("auc", "sensitivity", "brier"):
        ours, theirs = (s.subgroups["F"]["metrics"][name]["value"] for s in (reviewed, direct))
        assert ours == pytest.approx(theirs, abs=1e-3)


def test_subgroups_keep_their_rows_when_some_have_no_label():
    model, table = trained(metric="accuracy"), TARGET.copy()
    table.loc[::3, "died"] = None
    women = model.evaluate(table[table["sex"] == "F"])
    assert model.evaluate(table, by="sex").subgroups["F"]["metrics"] == women.metrics
    with pytest.raises(crma.CrmaError, match="into a few ranges"):
        model.evaluate(table, by="patient")


@pytest.mark.filterwarnings("ignore")
def test_the_scores_are_scikit_learns():
    rng = np.random.default_rng(0)
    risks = rng.beta(1, 3, 400).round(2).clip(0.01)
    truth, bootstrap = rng.random(400) < risks**0.7, Bootstrap(400)
    ours = risk_scores.of_risks(risks, truth, bootstrap)
    ours |= risk_scores.of_labels(risks > 0.3, risks <= 0.3, truth, bootstrap)
    log_odds = np.log(risks / (1 - risks))[:, None]
    assert {name: score["value"] for name, score in ours.items()} == pytest.approx(
        {
            "auc": metrics.roc_auc_score(truth, risks),
            "average_precision": metrics.average_precision_score(truth, risks),
            "brier": metrics.brier_score_loss(truth, risks),
            "calibration_slope": LogisticRegression(alpha=0, tol=1e-8)
            .fit(log_odds, truth)
            .coef_.item(),
            "sensitivity": metrics.recall_score(truth, risks > 0.3),
            "specificity": metrics.recall_score(~truth, risks <= 0.3),
            "precision": metrics.precision_score(truth, risks > 0.3),
            "f1": metrics.f1_score(truth, risks > 0.3),
        },
        abs=1e-4,
    )
    p, y = rng.dirichlet(np.ones(4), 200), rng.integers(4, size=200)
    assert Auc().score(y, p) == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr"))


def test_intervals_hold_with_repeated_subjects_only_if_they_are_named():
    rng, held = np.random.default_rng(0), {"named": [], "unnamed": []}
    subjects = np.repeat(np.arange(40), 8)
    for _ in range(60):
        truth = rng.random(40) < 0.4
        risks = 1 / (1 + np.exp(-rng.normal(truth * 1.0, 1)))  # The AUC is Φ(1 / √2).
        for name, groups in (("named", subjects.astype(str)), ("unnamed", None)):
            bootstrap = Bootstrap(len(subjects), groups)
            auc = risk_scores.of_risks(risks[subjects], truth[subjects], bootstrap)["auc"]
            held[name].append(auc["low"] < 0.7602 < auc["high"])
    assert np.mean(held["named"]) >= 0.9 and np.mean(held["unnamed"]) < 0.7


def test_a_few_perfect_samples_prove_little():
    truth = np.arange(40) < 4
    scores = risk_scores.of_risks(0.1 + 0.8 * truth, truth, Bootstrap(40))
    assert scores["auc"]["value"] == 1 and scores["auc"]["low"] < 0.8
    assert scores["calibration_slope"] is None
    json.dumps(
        risk_scores.of_risks(np.full(40, 0.1), truth & False, Bootstrap(40)), allow_nan=False
    )


@pytest.mark.parametrize(
    ("classes", "counts", "positive"),
    [
        (["0", "1"], [1, 9], "1"),
        (["No", "Yes"], [1, 9], "Yes"),
        (["benign", "malignant"], [1, 9], "malignant"),
        (["fraud", "genuine"], [1, 9], "fraud"),
        (["1", "2"], [9, 1], "2"),
        (["a", "b", "c"], [1, 1, 1], None),
    ],
)
def test_the_usual_positive_class(classes, counts, positive):
    assert usual_positive(classes, [counts]) == positive


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "dead"}, "must be no or yes"),
        ({"threshold": 0.2, "sensitivity": 0.9}, "only one of the two"),
        ({"abstain": 0.9, "sensitivity": 0.9}, "would drop"),
        ({"sensitivity": 90}, "below 1"),
        ({"label": "days", "threshold": 0.2}, "is for classes"),
        ({"label": "days", "metric": "auc"}, "--task classification"),
        ({"metric": "mae"}, "is not a number"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(crma.CrmaError, match=message):
        trained(**options)


def test_a_threshold_needs_two_classes():
    with pytest.raises(crma.CrmaError, match="for two classes, and there are 3"):
        adapt([cloud(0), cloud(1)], cloud(2), threshold=0.2)
