"""Tests that need a GPU. They are skipped elsewhere."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from pictures import QUICK, blank_batches, weights

import crma
from crma import nn
from crma.config.registry import method_options
from crma.data.batches import Batch
from crma.methods import METHODS
from crma.training import devices
from crma.training.trainer import Trainer

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
    pytest.mark.parametrize("method", method_options()),
]


def test_a_run_repeats_and_its_model_agrees_with_the_cpu(method, labs):
    options = QUICK | {"method": method, "device": "auto", "steps": 60}
    model, again = (crma.adapt(["lab_a", "lab_b"], "lab_c", out=out, **options) for out in "xy")
    assert model.summary["settings"]["device"] == "cuda"
    assert weights(model) == weights(again)
    assert model.evaluate("lab_c").accuracy > 0.9
    on_cpu = crma.load("x", device="cpu").predict_proba("lab_c")
    np.testing.assert_allclose(model.predict_proba("lab_c"), on_cpu, atol=1e-2)


def trained(first, batches, device, bf16=False, graphs=False):
    """Every loss of every step, and the change in the weights."""
    model, losses = copy.deepcopy(first).to(device), []
    trainer = Trainer(model, len(batches), 1e-4, bf16=bf16, graphs=graphs)
    with devices.deterministic(torch.device(device), 0):
        for each in batches:
            own = trainer.step(Batch(*(part.to(device) for part in vars(each).values())))
            losses += map(float, own.values())
    after, before = (
        torch.cat([w.detach().cpu().flatten() for w in m.parameters()]) for m in (model, first)
    )
    return torch.tensor(losses), after - before


def with_two_phases(method, **changes):
    if method == "auto":
        pytest.skip("It has no steps of its own.")
    options = method_options()[method]()
    changes = {k: v for k, v in (changes | {"warmup": 0.5}).items() if hasattr(options, k)}
    known = torch.ones(2, 3, dtype=torch.bool)
    return METHODS[method].build(nn.BUILT_IN["compact"](16), known, replace(options, **changes))


@pytest.mark.parametrize("bf16", [False, True])
def test_graphs_change_nothing(method, bf16, batch):
    first, batches = with_two_phases(method), [batch() for _ in range(24)]
    plain, replayed = (trained(first, batches, "cuda", bf16, graphs) for graphs in (False, True))
    torch.testing.assert_close(replayed[0], plain[0], atol=2e-2 if bf16 else 2e-3, rtol=0)
    assert (replayed[1] - plain[1]).norm() < 0.1 * plain[1].norm()


def test_fp32_agrees_with_the_cpu(method, batch, monkeypatch):
    # One seed gives other numbers on each device. LtC-MSDA and MDDA draw some in every step.
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, *_: x)
    monkeypatch.setattr(torch, "rand_like", lambda x: torch.full_like(x, 0.5))
    first, batches = with_two_phases(method, views="none"), [batch() for _ in range(6)]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        cpu, cuda = (trained(first, batches, device) for device in ("cpu", "cuda"))
    torch.testing.assert_close(cuda[0], cpu[0], atol=1e-2, rtol=1e-2)
    assert (cuda[1] - cpu[1]).norm() < 0.2 * cpu[1].norm()


def test_a_step_never_synchronises(method):
    if method == "auto":
        pytest.skip("It has no steps of its own.")
    known, options = torch.ones(2, 3, dtype=torch.bool), method_options()[method]()
    model = METHODS[method].build(nn.BUILT_IN["compact"](16), known, options)
    trainer = Trainer(model.cuda(), 20, 1e-3, bf16=True)
    cuda = torch.device("cuda")
    batches = blank_batches(cuda)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with devices.deterministic(cuda, 0):
            losses = [trainer.step(next(batches)) for _ in range(20)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for loss in losses[-1].values())
