"""A model that gathers the target into too few classes says so, and its estimate falls."""

import numpy as np
import pytest
import torch
from pictures import QUICK, weights
from shifts import accuracy, adapt, cloud

import crma
from crma import losses
from crma.benchmark.grid import Cell
from crma.benchmark.results import Results
from crma.config.registry import Entry
from crma.methods import METHODS, Method, Update
from crma.tasks import collapse
from crma.tasks.metrics import Accuracy, BalancedAccuracy
from crma.training import loop, monitor
from crma.training.trainer import Trainer

SOURCES, TARGET = [cloud(0), cloud(1)], cloud(2)


@pytest.mark.parametrize(
    ("after", "before", "emptied"),
    [
        ([70, 28, 2], [35, 35, 30], [2]),
        ([84, 8, 8], [34, 33, 33], [1, 2]),  # none is empty, but little variety is left
        ([97, 3, 0], [88, 9, 3], None),  # the target lacked those classes all along
        ([34, 33, 33], [90, 5, 5], None),
        ([3, 2, 0], [2, 1, 2], None),  # too few to tell
        ([22, 20, 20, 16, 16, 2, 4], [14, 14, 14, 14, 14, 14, 16], None),  # rare, but not empty
    ],
)
def test_collapse_is_told_from_a_target_that_lacks_classes(after, before, emptied):
    found = collapse.between(np.array(after), np.array(before), np.ones(len(after)))
    assert (found and found.classes) == emptied


def test_many_classes_with_few_samples_each_are_no_collapse():
    rng = np.random.default_rng(0)
    before, after = (np.bincount(rng.integers(300, size=400), minlength=300) for _ in "ab")
    assert not collapse.between(after, before, np.ones(300))
    assert not collapse.suspected(after, np.ones(300))
    assert collapse.between(np.bincount(rng.integers(30, size=400), minlength=300), before, before)


def test_the_ceiling_is_the_best_score_that_the_expected_shares_allow():
    found = collapse.between(np.array([90, 10, 0]), np.array([50, 20, 30]), np.ones(3))
    assert found.ceiling(Accuracy()) == pytest.approx(0.5 + 0.1)
    assert found.ceiling(BalancedAccuracy()) == pytest.approx((1 + 0.5 + 0) / 3)


class Greedy(Method):
    """Learns the sources, and from step 60 on, that all of the target is of the first class."""

    span = (60, 10**6)

    def __init__(self, network, options):
        super().__init__(network, options)
        self.register_buffer("taken", torch.tensor(0))

    def updates(self, batch, progress):
        network = self.network
        self.taken += 1
        log_p = network.heads.own(network.features(batch.sources))
        loss = losses.source_loss(log_p, batch.labels)
        if self.span[0] < self.taken <= self.span[1]:
            loss = loss - 2 * network.heads(network.features(batch.target))[..., 0].mean()
        yield Update("joint", loss, (network,))


@pytest.fixture
def greedy(monkeypatch):
    """Runs `Greedy` on a target that a spare column tells from the sources."""
    monkeypatch.setitem(METHODS.entries, "greedy", Entry(Greedy))
    monkeypatch.setattr(monitor, "PATIENCE", 75)

    def marked(domain, mark):
        x, y = domain
        return np.c_[x, np.random.default_rng(len(x)).normal(mark, 1, len(x))], y

    sources, target = [marked(each, 0) for each in SOURCES], marked(TARGET, 5)
    options = {"method": "greedy", "steps": 300, "learning_rate": 0.003, "report": False}
    return lambda **more: (adapt(sources, target, **options | more), target)


def test_a_collapse_stops_training_and_lowers_the_estimate(greedy):
    model, target = greedy(steps=100_000)
    verdict, estimate = model.summary["verdict"], model.summary["estimated_accuracy"]
    stop = verdict["collapse"]["stopped_at"]
    assert verdict["collapse"]["classes"] == ["1", "2"] and 135 < stop < 250
    assert verdict["text"].startswith("The model collapsed: adaptation emptied 1, 2")
    assert f"stopped at step {stop}" in verdict["text"]
    assert estimate["low"] < accuracy(model, target) < estimate["high"] < 0.75
    assert estimate["value"] < 0.45 and model.predictions(target[0]).confidence.mean() < 0.7


def test_the_report_opens_with_the_collapse(greedy, tmp_path):
    greedy(out=tmp_path, report=True)
    assert "<h3>The model collapsed</h3>" in (tmp_path / "report.html").read_text("utf-8")


def test_full_length_trains_on_and_still_tells(greedy):
    model, _ = greedy(full_length=True)
    assert model.classifier.taken == 300
    assert model.summary["verdict"]["collapse"]["stopped_at"] is None


def test_a_collapse_that_passes_is_forgiven(greedy, monkeypatch):
    monkeypatch.setattr(Greedy, "span", (60, 80))
    seen, between = [], collapse.between
    monkeypatch.setattr(
        collapse, "between", lambda *a, **k: seen.append(between(*a, **k)) or seen[-1]
    )
    model, _ = greedy(schedule="constant", learning_rate=0.01)
    assert any(seen) and model.classifier.taken == 300
    assert model.summary["verdict"]["collapse"] is None


def test_a_resumed_run_gives_up_at_the_same_step(greedy, monkeypatch, tmp_path):
    unbroken, step, stops = greedy()[0], Trainer.step, [130]

    def stopping(trainer, batch):
        if trainer.done in stops:
            stops.clear()
            raise KeyboardInterrupt
        return step(trainer, batch)

    monkeypatch.setattr(loop, "checkpoint_gap", lambda seconds: 0)
    monkeypatch.setattr(Trainer, "step", stopping)
    with pytest.raises(KeyboardInterrupt):
        greedy(out=tmp_path)
    resumed, _ = greedy(out=tmp_path)
    assert resumed.summary["verdict"] == unbroken.summary["verdict"]
    assert weights(resumed) == weights(unbroken) and resumed.classifier.taken < 300


def test_a_network_that_never_learns_is_called_collapsed(monkeypatch):
    monkeypatch.setattr(monitor, "PATIENCE_BEFORE_LEARNING", 100)
    blank = [(np.zeros_like(x) + np.arange(len(x))[:, None] % 2, y) for x, y in SOURCES]
    model = adapt(blank, blank[0], method="pooled", steps=100_000, report=False)
    assert model.summary["verdict"]["collapse"]["evidence"] == "source labels"
    assert model.summary["verdict"]["collapse"]["stopped_at"] < 1000
    assert model.summary["estimated_accuracy"]["value"] < 0.6


def test_an_unadapted_model_that_empties_classes_is_doubted():
    x, y = TARGET
    far = x + 8 * (x[y == 0].mean(0) - x.mean(0)), y
    model = adapt(SOURCES, far, method="source-only", steps=100)
    verdict, estimate = model.summary["verdict"], model.summary["estimated_accuracy"]
    assert verdict["text"].startswith("The model may have collapsed")
    assert not verdict["collapse"]["certain"]
    assert estimate["low"] < accuracy(model, far) < 0.4 and estimate["value"] < 0.7


@pytest.mark.parametrize("method", ["crma", "mcd", "mdda", "auto"])
@pytest.mark.parametrize("sizes", [(60, 60, 60), (160, 16, 8)])
def test_a_sound_run_raises_no_alarm(method, sizes, few_candidates):
    model = adapt(SOURCES, cloud(2, sizes), method=method, steps=150, report=False)
    assert model.summary["verdict"]["collapse"] is None


def test_probes_do_not_change_the_model(labs, monkeypatch):
    options = QUICK | {"method": "crma", "report": False}
    seldom = crma.adapt(["lab_a", "lab_b"], "lab_c", **options)
    monkeypatch.setattr(monitor, "LEAST_GAP", 1)
    monkeypatch.setattr(monitor, "SOURCE_SAMPLES_BETWEEN", 0)
    assert weights(crma.adapt(["lab_a", "lab_b"], "lab_c", **options)) == weights(seldom)


def test_a_benchmark_names_the_runs_that_collapsed():
    cells = [Cell("a_*", "dan", seed, 0.5, 1, "dan", collapsed=seed == 1) for seed in range(2)]
    results = Results.of(cells, {})
    assert results.caption().endswith("Runs that collapsed: dan on a_* (1 of 2).")
    assert rb"dan on a\_\* (1 of 2)" in results.files()["md"]
