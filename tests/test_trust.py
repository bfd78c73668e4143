"""The estimate, the calibration, and the warnings about strange data."""

import numpy as np
import pytest
from pictures import QUICK, write_domain
from shifts import accuracy, adapt, cloud
from sklearn.metrics import balanced_accuracy_score

import crma
from crma.diagnostics.estimate import FITTED, FOR_ENSEMBLES, FoldScore, Prospects, estimate
from crma.tasks.metrics import Accuracy, BalancedAccuracy, Metric

pytestmark = pytest.mark.usefixtures("few_candidates")


@pytest.fixture(scope="module")
def model():
    return adapt([cloud(seed, (150,) * 3, 0.2) for seed in range(3)], cloud(3, (200,) * 3, 0.2))


@pytest.mark.parametrize("noise", [1.5, 4])
def test_the_estimate_follows_the_truth_and_the_confidence_follows_it(noise):
    *sources, target = (cloud(seed, (200,) * 3, 0.2, noise) for seed in range(4))
    model = adapt(sources, target)
    found, truth = model.summary["estimated_accuracy"], accuracy(model, target)
    assert found["low"] < truth < found["high"] and abs(found["value"] - truth) < 0.05
    predictions = model.predictions(target[0])
    right, sure = model.predict(target[0]) == target[1], predictions.confidence
    for half in (sure < np.median(sure), sure >= np.median(sure)):
        assert right[half].mean() == pytest.approx(sure[half].mean(), abs=0.07)


@pytest.mark.parametrize("constants", [FITTED, FOR_ENSEMBLES])
def test_the_interval_widens_and_says_why(constants):
    checks = [FoldScore("a", True, 1, 0.8, 0.82, 1.0), FoldScore("b", True, 1, 0.84, 0.83, 1.2)]
    usual, far, small, alone = (
        estimate(Prospects(0.8), *given, constants=constants)
        for given in ((1.1, 1000, checks), (3, 1000, checks), (1.1, 20, checks), (1.1, 1000, []))
    )
    for wider in (far, small, alone):
        assert wider.low < usual.low and wider.high - wider.low > usual.high - usual.low
    assert not usual.doubts and "further" in far.doubts[0] and "never tested" in alone.doubts[0]


def test_the_estimate_falls_when_members_agree_less_than_in_the_folds():
    checks = [FoldScore("a", True, 1, 0.8, 0.8, 1.0, agreement=0.9)]
    united, divided = (
        estimate(Prospects(0.8, agreement), 1, 1000, checks, constants=FOR_ENSEMBLES).value
        for agreement in (0.9, 0.6)
    )
    assert united == pytest.approx(0.8, abs=0.05) and divided < united - 0.1


def test_a_target_unlike_any_fold_is_called_so(model):
    far = adapt([cloud(seed, offset=0.2) for seed in range(3)], cloud(3, offset=6))
    assert "further from the sources" in far.summary["verdict"]["text"]
    assert not model.summary["verdict"]["doubts"]


def test_expected_scores_are_the_scores_when_the_truth_is_known():
    truth, labels = np.array([0, 0, 0, 1]), np.array([0, 0, 1, 0])
    for metric, right in ((Accuracy(), 1 / 2), (BalancedAccuracy(), 1 / 3)):
        assert metric.compute(truth, labels) == pytest.approx(right)
        assert metric.expected_score(np.eye(2)[truth], labels) == pytest.approx(right)


@pytest.mark.parametrize("metric", [Accuracy(), BalancedAccuracy()])
def test_the_built_in_shortcuts_are_what_any_metric_inherits(metric):
    rng = np.random.default_rng(0)
    p, labels = rng.dirichlet([1, 2, 3], 50), rng.integers(3, size=50)
    inherited = Metric.expected_score(metric, p, labels)
    assert metric.expected_score(p, labels) == pytest.approx(inherited)
    truth = rng.integers(3, size=50)
    assert BalancedAccuracy().compute(truth, labels) == pytest.approx(
        balanced_accuracy_score(truth, labels)
    )


def test_the_verdict_names_a_class_that_goes_unpredicted():
    model = adapt([cloud(0, noise=0.3), cloud(1, noise=0.3)], cloud(2, (90, 10), noise=0.3))
    verdict = model.summary["verdict"]
    assert "No row was labelled 2" in verdict["text"] and "Always answering 0" in verdict["text"]
    assert verdict["baseline"] == pytest.approx(0.9, abs=0.01)


def test_new_data_is_called_unlike_the_target_only_if_it_is(model, capsys):
    x, y = cloud(3, (200,) * 3, 0.2)
    fresh = x + np.random.default_rng(1).normal(0, 0.1, x.shape)
    for like in (fresh, fresh[y == 1], fresh[:1], fresh[::40]):
        assert not model.predictions(like).unlike_target
    assert "unlike" not in capsys.readouterr().err
    for unlike in (x + 2, 4 * x, 4 * x[::100]):
        assert model.predictions(unlike).unlike_target
    assert "unlike the target" in capsys.readouterr().err


def test_predict_says_when_images_are_unlike_the_target(labs, run_cli):
    crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", **QUICK | {"steps": 40})
    write_domain(labs / "more", 100, np.random.default_rng(5))
    assert "unlike" not in run_cli("predict run more --out more.csv").output
    assert "lab_a is unlike the target" in run_cli("predict run lab_a --out a.csv").output


def test_samples_of_a_class_that_no_source_has_are_flagged():
    x, y = target = cloud(3, (100, 100, 100, 25), noise=0.5)
    found = adapt([cloud(seed, noise=0.5) for seed in range(3)], target).predictions(x)
    assert found.unfamiliar[y == 3].mean() > 0.5 and found.unfamiliar[y != 3].mean() < 0.05
    assert found.csv().count(b",yes\n") == found.n_unfamiliar


def test_a_target_just_like_its_sources_has_nothing_unfamiliar():
    y = np.arange(100) % 2
    assert not adapt([(y[:, None] * 1.0, y)] * 2, (y[:, None] * 1.0, y)).summary["unfamiliar"]


def test_a_small_wide_target_is_not_unlike_itself():
    x = np.random.default_rng(0).normal(size=(3, 100, 300))
    model = crma.adapt(
        [(d, d[:, 0] > 0) for d in x[:2]], x[2], method="pooled", steps=5, quiet=True
    )
    assert not model.predictions(x[2]).unlike_target
