"""What stands in for the plain way once data is large gives what the plain way gives."""

from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import QUICK, weights
from shifts import accuracy, adapt, cloud

import crma
from crma.io import run_folder
from crma.io.streamed import StreamedImages
from crma.modalities import image
from crma.selection import PooledData
from crma.selection.candidates import logistic
from crma.selection.candidates.centred import CentredKernel
from crma.training.adam import Adam

LABS = (["lab_a", "lab_b"], "lab_c")


@pytest.mark.parametrize("method", ["auto", "crma"])
def test_streamed_images_give_the_run_that_held_ones_give(labs, monkeypatch, method):
    for lab in ("lab_a", "lab_c"):
        Path(lab, "dot/dot03.png").write_bytes(b"damaged")
    held = crma.adapt(*LABS, method=method, **QUICK)
    monkeypatch.setattr(image, "MOST_HELD", 0)
    monkeypatch.setattr(image.ImagePreprocessor, "read", None)
    streamed = crma.adapt(*LABS, method=method, out="run", **QUICK)
    assert weights(streamed) == weights(held) and streamed.plan == held.plan
    for name in (run_folder.PREDICTIONS, run_folder.FINDINGS):
        assert streamed.records[name] == held.records[name]
    assert "Where the model looks" in crma.report("run", samples=True, quiet=True).read_text()


def test_an_image_that_goes_missing_stops_the_run(labs):
    paths = [*map(str, sorted(Path("lab_a/bar").iterdir()))]
    images = StreamedImages(paths, 16, {}, workers=2)
    Path(paths[5]).unlink()
    assert images[np.array([4, 6])].shape == (2, 16, 16, 3)
    with pytest.raises(crma.CrmaError, match=r"bar05\.png could be read when the run began"):
        images[3:7]


def test_a_regression_by_batches_is_the_exact_one():
    x, y = map(torch.tensor, cloud(0, (900, 300, 0, 50), noise=2))
    given = (x.float(), y, torch.rand(len(y)) + 0.5)
    exact, batched = (
        fit(*given, n_classes=4, seed=0)(x.float()) for fit in (logistic.fit, logistic.by_batches)
    )
    assert (exact - batched).abs().mean() < 0.005 and batched[:, 2].max() == 0


def test_further_rows_count_as_if_they_were_joined_on():
    x, y = map(torch.tensor, cloud(0, (300, 300, 300), noise=2))
    x, rest = x.float(), (y, torch.rand(len(y)) + 0.5)
    joined, apart = (
        logistic.by_batches(x, *rest, n_classes=3, seed=0),
        logistic.fit(x[:500], *rest, n_classes=3, seed=0, more_x=x[500:]),
    )
    torch.testing.assert_close(apart(x), joined(x), atol=1e-3, rtol=0)


def test_on_costly_data_a_hopeless_candidate_sits_out_and_another_joins(monkeypatch):
    def misled(self, data):
        return logistic.fit(data.x, (data.y + 1) % 3, data.sample_weight, n_classes=3, seed=0)

    monkeypatch.setattr(PooledData, "is_large", True)
    monkeypatch.setattr(CentredKernel, "fit", misled)
    model = adapt([cloud(at) for at in range(4)], target := cloud(4), report=False)
    found = model.summary["auto"]["candidates"]
    assert len(found["centred"]["rehearsed"]) == 1 and not found["centred"]["weight"]
    assert len(own := found["self-trained-linear"]["rehearsed"]) == 2 and min(own) > 0.9
    assert accuracy(model, target) > 0.9


def test_adam_is_pytorchs():
    ours, theirs = (torch.nn.Parameter(torch.linspace(-1, 1, 5)) for _ in range(2))
    adam, reference = Adam({ours: 0}, 0.1), torch.optim.AdamW([theirs], 0.01, weight_decay=0.1)
    adam.rates = [0.01]
    for _ in range(5):
        ours.grad = theirs.grad = torch.randn(5)
        reference.step()
        adam.step([ours])
    torch.testing.assert_close(ours, theirs)
    assert ours.grad is None


def test_bf16_trains_on_a_cpu(labs):
    options = QUICK | {"method": "crma", "steps": 25, "report": False}
    half, full = (crma.adapt(*LABS, precision=p, **options) for p in ("bf16", "fp32"))
    assert weights(half) != weights(full) and half.evaluate("lab_c").accuracy > 0.9
    assert [m.summary["environment"]["trained_in"] for m in (half, full)] == ["bf16", "fp32"]


@pytest.mark.parametrize("capable", [False, True])
def test_bf16_is_the_default_where_the_cpu_has_it_but_not_for_an_own_module(
    capable, labs, monkeypatch
):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: capable)
    options = {"method": "source-only", "steps": 2, "device": "cpu", "report": False, "quiet": True}
    ours, own = (
        crma.adapt(*LABS, extractor=e, **options) for e in (None, torch.nn.Conv2d(3, 2, 8))
    )
    assert ours.summary["environment"]["trained_in"] == ("bf16" if capable else "fp32")
    assert own.summary["environment"]["trained_in"] == "fp32"


@pytest.mark.parametrize("line", ["demo", "adapt a b --target c --dry-run"])
def test_what_ranks_cannot_share_is_refused(line, here, run_cli, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("MASTER_ADDR", "localhost")
    assert "Run it without torchrun" in run_cli(line, status=1).output
