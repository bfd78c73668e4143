"""What every method must do. A new method joins these tests by joining `METHODS`."""

import copy
import random
import shutil
from dataclasses import fields
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import CLASSES, QUICK, blank_batches, rows, weights
from sheets import FAST, clinic
from shifts import cloud

import crma
from crma import nn
from crma.config.registry import method_options
from crma.data.batches import Batch
from crma.encoders import graphs
from crma.io import run_folder
from crma.methods import METHODS
from crma.model.export import onnx_bytes
from crma.training import loop
from crma.training.trainer import Trainer

pytestmark = [
    pytest.mark.parametrize("method", sorted(method_options())),
    pytest.mark.usefixtures("few_candidates"),
]
UNADAPTED = ("source-only", "pooled", "source-views")
STEPS = 20  # enough for every stage of every method
SOURCES = ["lab_a", "lab_b"]


def built(method, known=((True, True, True), (True, False, True))):
    if method == "auto":
        pytest.skip("It has no updates of its own: it trains other methods.")
    extractor = nn.BUILT_IN["compact"](16)
    return METHODS[method].build(extractor, torch.tensor(known), method_options()[method]())


def test_an_update_changes_the_modules_that_it_names_and_no_others(method, batch):
    model, checked = built(method, [[True] * 3] * 2), set()

    def watched(at, updates, *arguments):
        for update in updates(*arguments):
            assert torch.is_grad_enabled()
            before = {weight: weight.clone() for weight in model.parameters()}
            yield update
            changed = {w for w in model.parameters() if not torch.equal(w, before[w])}
            named = {w for module in update.modules for w in module.parameters()}
            # A Wasserstein critic's last bias cancels out of its loss.
            assert changed <= named and len(named - changed) <= (method == "mdda")
            checked.add(at)

    trainer = Trainer(model, steps=STEPS, learning_rate=1e-3)
    trainer.stages = [
        stage._replace(updates=partial(watched, at, stage.updates))
        for at, stage in enumerate(trainer.stages)
    ]
    for _ in range(
        STEPS
    ):  # later steps have momentum, which would move a module that is not frozen
        trainer.step(batch())
    assert len(checked) == len(trainer.stages)


def test_nothing_in_a_step_waits_for_the_device(method):
    # Tensors on the meta device have no values, so any read by the host raises.
    meta = torch.device("meta")
    trainer = Trainer(built(method).to(meta), steps=STEPS, learning_rate=1e-3)
    batches = blank_batches(meta)
    for start in trainer.starts:
        trainer.done = start
        losses = trainer.step(next(batches))
    with pytest.raises(RuntimeError, match="meta"):
        next(iter(losses.values())).item()


def test_the_steps_of_a_phase_can_stand_for_one_another(method, batch):
    """What a CUDA graph takes for granted."""
    model, fixed = built(method), batch()
    firsts = {}
    for progress in (0, 0.05, 0.5, 0.95):
        if (phase := model.phase(progress)) is not None:
            torch.manual_seed(0)
            losses = [u.loss.item() for u in copy.deepcopy(model).updates(fixed, progress)]
            assert losses == firsts.setdefault(phase, losses)
    assert firsts or method not in ("crma", "crma-views", "source-views", "source-only")


def test_a_run_depends_on_its_seed_and_never_on_the_targets_labels(method, labs):
    honest, other = (
        crma.adapt(SOURCES, "lab_c", method=method, seed=seed, report=False, **QUICK)
        for seed in (1, 2)
    )
    shuffle = random.Random(0)
    for path in sorted(Path("lab_c").glob("*/*.png")):
        path.rename(Path("lab_c", shuffle.choice(CLASSES), path.name))
    scrambled = crma.adapt(SOURCES, "lab_c", method=method, seed=1, report=False, **QUICK)
    assert weights(scrambled) == weights(honest) != weights(other)
    assert [field.name for field in fields(Batch)] == ["sources", "labels", "target"]


def test_a_run_that_is_resumed_twice_equals_an_unbroken_one(method, labs, monkeypatch):
    # Dropout makes the result depend on the random state too.
    plain = nn.BUILT_IN["compact"]

    def with_dropout(size):
        extractor = plain(size)
        extractor.module.append(torch.nn.Dropout(0.3))
        return extractor

    monkeypatch.setitem(nn.BUILT_IN, "compact", with_dropout)
    unbroken = crma.adapt(SOURCES, "lab_c", method=method, **QUICK)
    step, taken = Trainer.step, []

    def stopping(trainer, batch):
        taken.append(trainer.done)
        losses = step(trainer, batch)
        if len(taken) in (2, 6):  # in the steps 1 and 4
            raise KeyboardInterrupt
        return losses

    monkeypatch.setattr(loop, "checkpoint_gap", lambda seconds: 0)
    monkeypatch.setattr(Trainer, "step", stopping)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            crma.adapt(SOURCES, "lab_c", out="run", method=method, **QUICK)
    resumed = crma.adapt(SOURCES, "lab_c", out="run", method=method, **QUICK)

    assert taken == [0, 1, 1, 2, 3, 4, 4, 5]
    assert weights(resumed) == weights(unbroken)
    for name in (
        run_folder.PREDICTIONS,
        run_folder.FINDINGS,
    ):  # the second has the training's curves
        assert resumed.records[name] == unbroken.records[name]
    assert resumed.summary["authority"] == unbroken.summary["authority"]


def test_it_learns_and_predicts_alike_in_any_batch_and_after_loading(method, labs):
    model = crma.adapt(SOURCES, "lab_c", method=method, **QUICK | {"steps": 60, "report": False})
    assert model.evaluate("lab_c").accuracy > 0.9
    together = model.predictions("lab_c")
    for row in (0, 17, 35):
        alone = model.predict_proba(Path("lab_c", together.ids[row]))
        np.testing.assert_allclose(alone[0], together.probabilities[row], atol=1e-5)

    model.save("run")
    for source in SOURCES:
        shutil.rmtree(source)
    loaded = crma.load(Path("run").rename("moved"), device="cpu")
    np.testing.assert_array_equal(loaded.predict_proba("lab_c"), model.predict_proba("lab_c"))
    assert [row["label"] for row in rows("moved/predictions.csv")] == list(loaded.predict("lab_c"))
    assert loaded.summary == model.summary
    shares = model.summary["sources"]
    assert (
        shares is None
        if method != "auto" and METHODS[method].pools_heads()
        else sum(shares.values()) == pytest.approx(1)
    )


def how_it_predicts(method):
    cls = METHODS.get(method)
    return cls and (cls.forward, cls.head_log_probs, cls.pools_heads())


def test_an_exported_model_agrees(method):
    twin = next(
        m for m in sorted(method_options()) if how_it_predicts(m) == how_it_predicts(method)
    )
    if twin != method:
        pytest.skip(f"It predicts by the same code as {twin}.")
    options = FAST | {"method": method, "report": False}
    model, (x, _) = crma.adapt([cloud(0), cloud(1)], cloud(2)[0], **options), cloud(3)
    session = graphs.session(onnx_bytes(model.spec, model.classifier, model.decoder), threads=1)
    (p,) = session.run(["probabilities"], {"vectors": x})
    np.testing.assert_allclose(p, model.predict_proba(x), atol=1e-4)


def test_the_target_shapes_the_model_only_if_the_method_says_so(method, labs):
    first, second = (
        crma.adapt("lab_a", t, method=method, report=False, **QUICK) for t in ("lab_b", "lab_c")
    )
    assert (weights(first) == weights(second)) == (method in UNADAPTED)
    assert method == "auto" or METHODS[method].sees_target == (method not in UNADAPTED)


def test_on_a_table_it_learns_and_never_sees_the_targets_labels(method):
    sources, target = [clinic(0), clinic(1)], clinic(2)
    options = FAST | {"method": method, "label": "Result", "report": False}
    model = crma.adapt(sources, target, **options | {"steps": 150})
    assert model.evaluate(target).accuracy > 0.85
    scrambled = target.sample(frac=1, random_state=0).assign(Result=target["Result"].to_numpy())
    first, second = (
        crma.adapt(sources, each, **options | {"steps": STEPS}) for each in (target, scrambled)
    )
    assert weights(first) == weights(second)
    alone = model.predict_proba(target[5:6])
    np.testing.assert_allclose(alone[0], model.predict_proba(target)[5], atol=1e-5)
