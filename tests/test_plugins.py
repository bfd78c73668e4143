"""A candidate and a metric can each be added from one file outside the package."""

from pathlib import Path

import numpy as np
import pytest
import torch
from manual import named
from pictures import QUICK, rows, weights
from shifts import accuracy, adapt, cloud
from sklearn.metrics import f1_score

import crma
from crma.config import plugins
from crma.config.registry import CANDIDATES, METRICS
from crma.nn import shallow
from crma.selection import Candidate
from crma.tasks.metrics import Metric


@pytest.fixture(autouse=True)
def forget_plugins(here, monkeypatch):
    for registry in (CANDIDATES, METRICS):
        monkeypatch.setattr(registry, "entries", dict(registry.entries))
    monkeypatch.setattr(shallow, "KINDS", dict(shallow.KINDS))


def from_the_manual(name):
    Path(name).write_text(named("docs/extending.md", name))
    return Path(name)


def test_a_candidate_is_cross_validated_saved_and_exported(run_cli, monkeypatch, few_candidates):
    monkeypatch.setattr("crma.selection.weighting.LEAST_WEIGHT", 0.01)
    for name, (x, y) in zip("abc", map(cloud, range(3)), strict=True):
        np.savez(f"{name}.npz", x=x, y=y)
    plugin = f"--plugin {from_the_manual('centroids.py')}"
    run_cli(f"{plugin} adapt a.npz b.npz --target c.npz --steps 30 --out run")
    model = crma.load("run")
    result = model.summary["auto"]["candidates"]["centroids"]
    assert result["weight"] > 0 and min(result["rehearsed"]) > 0.9
    assert model.evaluate("c.npz").accuracy > 0.9
    model.export("model.onnx")

    del shallow.KINDS["centroids"], CANDIDATES.entries["centroids"]
    assert "--plugin FILE.py" in run_cli("predict run c.npz --out labels.csv", status=1).stderr
    run_cli(f"{plugin} predict run c.npz --out labels.csv")
    assert rows("labels.csv") == rows("run/predictions.csv")


def test_a_run_without_a_candidate_does_not_pass_for_one_with_it():
    adapt([cloud(0), cloud(1)], cloud(2), out="run", only="linear")
    plugins.load(from_the_manual("centroids.py"))
    with pytest.raises(crma.CrmaError, match="another version"):
        adapt([cloud(0), cloud(1)], cloud(2), out="run", only="linear")


def adapt_with(fit):
    type("Mine", (Candidate,), {"description": "mine", "fit": staticmethod(fit)}, name="mine")
    return adapt([cloud(0), cloud(1)], cloud(2), only="mine", report=False)


def test_a_candidate_may_train_by_gradient_and_repeats_for_its_seed():
    def fit(data):
        weight = torch.randn(data.x.shape[1] + 1, 3, requires_grad=True)
        weight.square().sum().backward()
        return shallow.Linear(weight=weight - 0.1 * weight.grad, bias=torch.zeros(3))

    assert weights(adapt_with(fit)) == weights(adapt_with(fit))


def test_mistakes_in_a_candidate_are_named():
    class Inherits(shallow.Linear):
        pass

    class Logits(shallow.Linear, kind="logits"):
        def forward(self, x):
            return super().forward(x).log()

    for fit, message in (
        (lambda data: torch.nn.Sequential(data.linear), "must return a FittedModule"),
        (lambda data: Inherits(**data.linear.state_dict()), "with its own kind"),
        (lambda data: Logits(**data.linear.state_dict()), "add up to 1"),
        (lambda data: shallow.Linear(wieght=data.x), "no tensor wieght"),
    ):
        with pytest.raises(crma.CrmaError, match=message):
            adapt_with(fit)


def test_mistakes_in_a_metric_are_named():
    with pytest.raises(crma.CrmaError, match="no `title`"):
        type("Percent", (Metric,), {}, name="percent")
    type("Percent", (Metric,), {"title": "percent", "compute": lambda *_: 80}, name="percent")
    with pytest.raises(crma.CrmaError, match="from 0 to 1"):
        adapt([cloud(0), cloud(1)], cloud(2), only="linear", metric="percent")


def test_two_files_of_one_name_are_two_plugins():
    Path("other").mkdir()
    plugins.load(from_the_manual("macro_f1.py"))
    with pytest.raises(crma.CrmaError, match="called macro-f1 already"):
        plugins.load(Path("macro_f1.py").copy_into("other"))


def test_a_network_is_the_same_run_with_a_candidate_that_it_never_uses(labs):
    first = crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", **QUICK)
    plugins.load(from_the_manual("centroids.py"))
    assert crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", **QUICK).plan == first.plan


def test_a_metric_selects_and_is_estimated():
    plugins.load(from_the_manual("macro_f1.py"))
    *sources, (x, y) = (cloud(seed, (400, 40, 40), noise=2.5) for seed in range(4))
    model = adapt(sources, (x, y), metric="macro-f1", out="run")
    measured, estimate = f1_score(y, model.predict(x), average="macro"), model.summary
    assert estimate["verdict"]["text"].startswith("Estimated macro F1")
    assert estimate["estimated_accuracy"]["value"] == pytest.approx(measured, abs=0.07)
    assert accuracy(model, (x, y)) - measured > 0.1  # So it is not accuracy that was estimated.
    assert "macro F1" in Path("run/report.html").read_text()

    del METRICS.entries["macro-f1"]
    assert "macro-f1" in crma.report("run", costly=False).read_text()


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(crma.CrmaError, match="candidate called trees already"):

        class Mine(Candidate, name="trees"):
            description = "other trees"
