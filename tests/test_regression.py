"""Predicting a number, through the same commands as a class."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from icu import hospitals, stays
from pictures import rows
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks
from tiny_encoders import reviews, save_sentences

import crma
from crma.config.registry import REGRESSORS
from crma.config.settings import Settings
from crma.encoders import graphs
from crma.io.discovery import find_domains
from crma.selection.regression import least_squares
from crma.tasks.regression import Regression

SOURCES, TARGET = [stays(seed) for seed in range(3)], stays(3, 600)
USUAL = {"label": "days", "ignore": ["died"], "group": "patient", "quiet": True, "report": False}
QUICK = USUAL | {"only": "ridge"}


@pytest.fixture(scope="module")
def model():
    return crma.adapt(SOURCES, TARGET, **USUAL)


def exported(model, feed):
    model.export("model.onnx", overwrite=True)
    graphs.onnx().checker.check_model("model.onnx")
    session = graphs.session(Path("model.onnx").read_bytes(), 0)
    return np.column_stack(session.run(["value", "low", "high"], feed))


def test_it_learns_and_knows_its_error(model):
    scores, estimate = model.evaluate(TARGET), model.summary["estimate"]
    assert scores.mae < 0.55 * scores.constant_mae and 0.85 < scores.coverage < 0.96
    assert estimate["low"] < scores.mae < estimate["high"] < 2 * estimate["low"]
    assert scores.mae == pytest.approx(abs(model.predict(TARGET) - TARGET["days"]).mean())
    assert model.summary["verdict"]["baseline"] == pytest.approx(scores.constant_mae, rel=0.25)
    assert (model.summary["task"], model.summary["verdict"]["status"]) == ("regression", "ok")


def test_a_skewed_outcome_gets_intervals_that_grow_with_it(model):
    values, (low, high) = model.predict(TARGET), model.predict_interval(TARGET).T
    assert (low >= 0).all() and (high - values > values - low).all()
    for half in (values < np.median(values), values >= np.median(values)):
        assert 0.82 < ((low <= TARGET["days"]) & (TARGET["days"] <= high))[half].mean() < 0.98


def test_rmse_predicts_means_and_mae_medians():
    median, mean = (crma.adapt(SOURCES, TARGET, metric=m, **QUICK) for m in ("mae", "rmse"))
    assert (mean.predict(TARGET) > median.predict(TARGET)).all()
    assert mean.summary["estimate"]["value"] == pytest.approx(mean.evaluate(TARGET).rmse, rel=0.3)


def test_every_kind_of_member_is_saved_and_exported(here):
    noisy = TARGET.assign(days=TARGET["days"] * 2)
    noisy[:40].assign(id=range(1, 41))[["id", "days"]].to_csv("labels.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "crma.selection.regression.fit._weights",
            lambda candidates, *_, **__: dict.fromkeys(candidates, 1 / len(candidates)),
        )
        model = crma.adapt(
            [s[:60] for s in SOURCES[:2]], noisy, target_labels="labels.csv", out="run", **USUAL
        )
    assert model.spec.members.keys() == REGRESSORS.keys() - {"crma", "source-only"}
    expected = np.column_stack([model.predict(TARGET), model.predict_interval(TARGET)])
    assert (crma.load("run").predict(TARGET) == expected[:, 0]).all()
    feed = {"numbers": TARGET[["age", "lactate"]].to_numpy()}
    feed["categories"] = TARGET[["sex"]].map(str.lower).to_numpy(object)
    np.testing.assert_allclose(exported(model, feed), expected, rtol=1e-4)


def test_centring_is_chosen_for_an_instruments_offset_and_not_for_a_true_change():
    def site(seed, offset, is_true):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(150, 4))
        return x + offset, (x + offset * is_true).sum(1) + rng.normal(0, 0.1, 150)

    for is_true in (False, True):
        offsets = np.random.default_rng(0).normal(size=(4, 4))
        offsets[-1] += 1
        *sources, target = (site(seed, offset, is_true) for seed, offset in enumerate(offsets))
        assert crma.adapt(sources, target[0], quiet=True, report=False).evaluate(target).mae < 0.6


@pytest.mark.parametrize("trend", [0, 2])
def test_an_offset_is_predicted_if_it_followed_the_sources_mean_predictions(trend):
    def site(seed, level):
        rng = np.random.default_rng(seed)
        x = rng.normal(level, 1, (150, 1))
        return x, x[:, 0] + trend * level + rng.normal(0, 0.3, 150)

    *sources, target = map(site, range(5), [-0.4, -0.15, 0.15, 0.4, 0.6], strict=True)
    model = crma.adapt(sources, target[0], quiet=True, report=False)
    assert model.evaluate(target).mae < (0.6 if trend else 0.3)
    assert (model.summary["auto"]["site_offset"] > 0.3) == bool(trend)
    # Nothing tells this target from the top part of an average site, so the estimate allows both.
    as_a_part = model.evaluate((target[0], target[1] - trend * 0.6))
    assert as_a_part.mae < model.summary["estimate"]["high"]
    assert model.summary["verdict"]["status"] == ("doubtful" if trend else "ok")


def test_a_report_says_when_the_forecast_failed(model, here):
    model.save("run")
    for factor in (1, 3):
        scores = model.evaluate(TARGET.assign(days=factor * TARGET["days"]))
        page = crma.report("run", costly=False, scores=scores).read_text()
        assert ("did worse than forecast" in page) == (factor == 3)


def test_a_few_target_labels_correct_an_offset_even_with_a_typing_mistake(here):
    target = stays(3, 600, longer=0.8)
    known = target[:20].assign(id=range(1, 21))[["id", "days"]]
    known.loc[0, "days"] *= 100
    known.to_csv("labels.csv", index=False)
    before = crma.adapt(SOURCES, target, **QUICK).evaluate(target)
    model = crma.adapt(SOURCES, target, target_labels="labels.csv", out="run", **QUICK)
    after, estimate = model.evaluate(target), model.summary["estimate"]
    assert after.mae < 0.55 * before.mae and after.coverage > 0.85 and after.trained_on == 20
    assert estimate["low"] < after.mae < estimate["high"]
    second = known["days"][1]
    written = rows("run/predictions.csv")[1]
    assert all(float(written[name]) == second for name in ("value", "low", "high"))


@pytest.mark.parametrize("change", [lambda y: y - 10, lambda y: 100 * y])
def test_target_labels_beyond_the_sources_range_are_followed(change, here):
    def site(seed):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-2, 2, size=(80, 2))
        return x, 10 + 3 * x[:, 0] + rng.normal(size=80)

    x, y = site(3)[0], change(site(3)[1])
    pd.DataFrame({"id": range(1, 21), "label": y[:20]}).to_csv("labels.csv", index=False)
    options = {"only": "ridge", "target_labels": "labels.csv", "quiet": True, "report": False}
    model = crma.adapt([site(0), site(1), site(2)], x, **options)
    scores, summary = model.evaluate((x, y)), model.summary
    assert scores.mae < 0.4 * scores.constant_mae and scores.coverage > 0.8
    assert summary["estimate"]["low"] < scores.mae < summary["estimate"]["high"]
    assert summary["verdict"]["baseline"] == pytest.approx(scores.constant_mae, rel=0.25)


@pytest.mark.parametrize("n_labels", [1, 2])
def test_a_lone_mistyped_label_moves_nothing(n_labels, here):
    known = TARGET[:n_labels].assign(id=range(1, n_labels + 1))[["id", "days"]]
    known.loc[0, "days"] *= 100
    known.to_csv("labels.csv", index=False)
    model = crma.adapt(SOURCES, TARGET, target_labels="labels.csv", **QUICK)
    scores = model.evaluate(TARGET)
    assert scores.mae < 0.6 * scores.constant_mae and scores.coverage > 0.85
    assert "Passed over 1 of" in model.summary["verdict"]["text"]


def test_an_outcome_that_is_mostly_zero_gets_its_median_or_its_mean():
    def claims(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(600, 2))
        return x, np.where(rng.random(600) < 0.25, rng.lognormal(6 + x[:, 0] / 2, 0.7), 0)

    (x, y), options = claims(3), {"only": "ridge", "quiet": True, "report": False}
    median, mean = (
        crma.adapt([*map(claims, range(3))], x, metric=m, **options) for m in ("mae", "rmse")
    )
    assert median.evaluate((x, y)).mae < 1.03 * y.mean()
    assert mean.predict(x).mean() == pytest.approx(y.mean(), rel=0.2)


def test_faults_in_the_outcome_are_named():
    coded = SOURCES[0].assign(days=SOURCES[0]["days"].mask(np.arange(300) < 5, -999))
    assert len(find_domains(coded, TARGET, Settings(label="days")).sources["source_1"]) == 295
    in_hours = [*SOURCES[:2], SOURCES[2].assign(days=24 * SOURCES[2]["days"])]
    (check,) = crma.adapt(in_hours, TARGET, **QUICK).summary["checks"]
    assert (check["source"], check["status"]) == ("source_3", "doubtful")
    *billed, target = (table[:80].assign(bill=24 * table["days"]) for table in (*SOURCES, TARGET))
    (check,) = crma.adapt(billed, target, **QUICK).summary["checks"]
    assert check["columns"] == ["bill"] and check["estimate_without"] > 1


def test_the_commands(here, run_cli):
    hospitals(120).to_csv("icu.csv", index=False)
    read = "icu.csv --domain hospital --label days --ignore died --group patient"
    assert "regression" in run_cli(f"adapt {read} --target west --dry-run").stdout
    done = run_cli(f"adapt {read} --target west --set only=ridge --samples --out run")
    assert "--task classification" in done.stderr and "mean absolute error" in done.stdout
    run_cli("predict run icu.csv --target west --out values.csv")
    assert rows("values.csv") == rows("run/predictions.csv")
    assert [*rows("values.csv")[0]] == ["id", "value", "low", "high"]
    refused = run_cli("predict run icu.csv --out p.csv --probabilities", status=1)
    assert "predicts a number" in refused.stderr and not Path("p.csv").exists()

    assert "true numbers" in run_cli("review run -n 120").stdout
    drawn, whole = pd.read_csv("review.csv"), pd.read_csv("icu.csv")
    assert "days" not in drawn
    drawn["label"] = whole["days"][drawn["id"] - 1].to_numpy()
    drawn.to_csv("review.csv", index=False, sep=";", decimal=",")
    reviewed, direct = (
        json.loads(run_cli(f"evaluate run {file} --json --by sex").stdout)
        for file in ("review.csv", "icu.csv")
    )
    assert reviewed["mae"] == pytest.approx(direct["mae"], abs=1e-3)
    run_cli("report run")
    page = Path("run/report.html").read_text()
    assert all(w in page for w in ("measured mean absolute error", "Highest predictions", "By sex"))

    table = run_cli(f"benchmark {read} --targets west --seeds 1 --methods crma --steps 5").stdout
    assert "Mean absolute error, one seed" in table
    assert (
        "cannot predict a number"
        in run_cli(f"benchmark {read} --methods crma,dann", status=1).stderr
    )


@pytest.mark.parametrize("method", ["crma", "source-only", "pooled"])
def test_a_network_learns_a_number(method, here):
    model = crma.adapt(SOURCES[:2], TARGET, method=method, steps=100, out="run", **USUAL)
    scores = crma.load("run").evaluate(TARGET)
    assert scores.mae < 0.7 * scores.constant_mae and scores.coverage > 0.8
    assert bool(model.summary["authority"]) == (method == "crma")


def test_small_images(here):
    def bars(seed):
        heights = np.random.default_rng(seed).uniform(2, 14, 64)
        shaded = (heights[:, None] - np.arange(16)).clip(0, 1)[:, :, None].repeat(16, 2)
        return (200 * shaded + 10 * seed).astype(np.uint8), heights

    options = {"steps": 40, "batch_size": 16, "image_size": 16, "quiet": True}
    model = crma.adapt([bars(0), bars(1)], bars(2)[0], samples=True, **options)
    scores = model.evaluate(bars(2))
    assert scores.mae < 0.5 * scores.constant_mae and len(model.spec.members) == 1


def test_texts(here):
    def rated(seed):
        table = reviews(seed)
        noise = np.random.default_rng(seed).normal(0, 0.1, len(table))
        return table.assign(label=3 * (table["label"] == table["label"].min()) + noise)

    save_sentences(here / "encoder")
    model = crma.adapt([rated(0), rated(1)], rated(2), encoder="./encoder", quiet=True)
    scores = model.evaluate(rated(2))
    assert scores.mae < 0.5 * scores.constant_mae


@pytest.mark.parametrize(
    "spell",
    [
        lambda y: f"${y:,.2f}",
        lambda y: f"{y:,.2f} €".translate(str.maketrans(".,", ",.")),
        lambda y: f"{y:.2f} kg",
        lambda y: f"{y:.8E}",
        lambda y: f"{y:,.2f}".replace(",", "\N{NO-BREAK SPACE}").replace(".", ","),
    ],
)
def test_numbers_as_people_write_them(spell, here):
    y = np.random.default_rng(0).lognormal(7, 1, 60).round(2)
    table = stays(0, 60).assign(days=[*map(spell, y[:-2]), "NA", ""])
    table.to_csv("a.csv", index=False)
    domains = find_domains("a.csv", TARGET, Settings(label="days"))
    assert domains.sources["a"].outcomes == pytest.approx(y[:-2])


@pytest.mark.parametrize("form", ["\N{MINUS SIGN}{}", "({})", "{}-"])
def test_negative_numbers_as_people_write_them(form):
    y = np.arange(60) * 1.37 + 1
    table = stays(0, 60).assign(days=[form.format(f"{each:.2f}") for each in y])
    (source,) = find_domains(table, TARGET, Settings(label="days")).sources.values()
    assert source.outcomes == pytest.approx(-y)


def test_repeated_measurements_are_still_a_regression():
    table = stays(0, 600).assign(days=np.repeat(np.random.default_rng(0).normal(size=100), 6))
    assert find_domains(table, TARGET, Settings(label="days")).regression


def test_few_whole_numbers_are_classes_unless_asked():
    table = stays(0).assign(days=np.arange(300) % 5)
    assert not find_domains(table, TARGET, Settings(label="days")).regression
    for options in ({"task": "regression"}, {"metric": "rmse"}):
        assert find_domains(table, TARGET, Settings(label="days", **options)).regression


@pytest.mark.parametrize(
    ("days", "message"),
    [
        (["<1", *range(299)], "row 1: the label '<1'.*--missing"),
        ([np.inf, *range(299)], "'inf'"),
        (3, "nothing to learn"),
    ],
)
def test_labels_that_are_no_numbers_are_refused(days, message):
    with pytest.raises(crma.CrmaError, match=message):
        crma.adapt(stays(0).assign(days=days), TARGET, task="regression", **QUICK)


def test_a_leak_and_a_broken_target_are_caught():
    leaky = [table.assign(bill=100 * table["days"]) for table in SOURCES]
    summary = crma.adapt(leaky, TARGET.assign(bill=None), **QUICK).summary
    assert "bill" in summary["unused_columns"]
    far = crma.adapt(SOURCES, TARGET.assign(age=TARGET["age"] + 300), **QUICK)
    assert far.summary["verdict"]["status"] != "ok" or "age" in far.summary["unused_columns"]


def test_noise_is_called_no_better_than_a_constant():
    rng = np.random.default_rng(0)
    *sources, target = ((rng.normal(size=(200, 3)), rng.normal(size=200)) for _ in range(4))
    verdict = crma.adapt(sources, target[0], only="ridge", quiet=True).summary["verdict"]
    assert verdict["status"] == "doubtful" and "no better" in verdict["text"]


@pytest.mark.parametrize(
    "y",
    [
        1e9 + np.arange(50.0),
        1e-9 * np.arange(50),
        -np.geomspace(1, 1e6, 50),
        np.arange(50) // 49 * 7.0,
    ],
)
def test_any_scale_survives_encoding(y):
    task = Regression.fit(y)
    decoded = task.decode(torch.from_numpy(task.encode(y))).numpy()
    np.testing.assert_allclose(decoded, y, rtol=0, atol=1e-5 * np.ptp(y))
    assert np.bincount(task.ranges(y), minlength=len(task.classes)).all()


@pytest.mark.parametrize("shape", [(200, 5), (30, 80)])
def test_the_ridge_solution_is_scikit_learns(shape, monkeypatch):
    monkeypatch.setattr(least_squares, "PENALTIES", torch.tensor([0.1]).double())
    x, y, weights = torch.randn(shape), torch.randn(shape[0]), torch.rand(shape[0]) + 0.5
    squares = weights @ (x - weights @ x / weights.sum()).square().sum(1)
    theirs = Ridge(0.1 * float(squares) / min(shape)).fit(x.numpy(), y.numpy(), weights.numpy())
    ours = least_squares.fit(x, y, weights)
    np.testing.assert_allclose(
        [*ours["weight"], ours["bias"]], [*theirs.coef_, theirs.intercept_], atol=1e-4
    )


def test_classes_and_numbers_have_their_own_calls(model):
    with pytest.raises(crma.CrmaError, match="predict_interval"):
        model.predict_proba(TARGET)


@parametrize_with_checks([crma.CRMARegressor(steps=20, learning_rate=0.005, device="cpu")])
def test_scikit_learns_checks(estimator, check, monkeypatch):
    if "invariance" in check.func.__name__:  # as for the classifier
        monkeypatch.setattr(
            "sklearn.utils.estimator_checks.assert_allclose",
            lambda a, b, **options: np.testing.assert_allclose(a, b, **options | {"atol": 1e-5}),
        )
    check(estimator)
