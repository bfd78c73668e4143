"""Tests that need a GPU. They are skipped elsewhere."""

import copy

import numpy as np
import pytest
import torch
from pictures import QUICK, blank_batches, weights

import crma
from crma import nn
from crma.data.batches import Batch
from crma.methods import METHODS
from crma.options import METHOD_OPTIONS
from crma.training import devices
from crma.training.trainer import Trainer

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
    pytest.mark.parametrize("method", METHOD_OPTIONS),
]


def test_a_run_repeats_and_its_model_agrees_with_the_cpu(method, labs):
    options = QUICK | {"method": method, "device": "auto", "steps": 60}
    model, again = (crma.adapt(["lab_a", "lab_b"], "lab_c", out=out, **options) for out in "xy")
    assert model.summary["settings"]["device"] == "cuda"
    assert weights(model) == weights(again)
    assert model.evaluate("lab_c").accuracy > 0.9
    on_cpu = crma.load("x", device="cpu").predict_proba("lab_c")
    np.testing.assert_allclose(model.predict_proba("lab_c"), on_cpu, atol=1e-2)


def test_graphs_and_fp32_agree_with_the_cpu(method, batch):
    if method == "auto":
        pytest.skip("It has no steps of its own.")
    known, options = torch.ones(2, 3, dtype=torch.bool), METHOD_OPTIONS[method]()
    first = METHODS[method].build(nn.BUILT_IN["compact"](16), known, options)
    batches, found = [batch() for _ in range(12)], []
    for device, graphs in (("cpu", False), ("cuda", False), ("cuda", True)):
        model = copy.deepcopy(first).to(device)
        trainer = Trainer(model, len(batches), 1e-4, graphs=graphs)
        with devices.repeatable(torch.device(device), 0):
            for each in batches:
                trainer.step(Batch(*(part.to(device) for part in vars(each).values())))
        found.append(model.eval()(batches[0].target.to(device)).detach().cpu())
    torch.testing.assert_close(found[2], found[1], atol=1e-2, rtol=0)
    torch.testing.assert_close(found[1], found[0], atol=5e-2, rtol=0)  # random views differ


def test_a_step_never_synchronises(method):
    if method == "auto":
        pytest.skip("It has no steps of its own.")
    known, options = torch.ones(2, 3, dtype=torch.bool), METHOD_OPTIONS[method]()
    model = METHODS[method].build(nn.BUILT_IN["compact"](16), known, options)
    trainer = Trainer(model.cuda(), 20, 1e-3, bf16=True)
    cuda = torch.device("cuda")
    batches = blank_batches(cuda)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with devices.repeatable(cuda, 0):
            losses = [trainer.step(next(batches)) for _ in range(20)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for loss in losses[-1].values())
