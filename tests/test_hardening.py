"""Limits, and what happens when the machine or the data fails. docs/limits.md is the promise."""

import errno
import json
import os
import resource
import shutil
import signal
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pictures import rows
from PIL import Image
from sheets import FAST, FAST_FLAGS, clinic
from shifts import cloud
from tiny_encoders import reviews, save_sentences

import crma
from crma import files, pipeline
from crma.config import limits
from crma.io import decode
from crma.methods.source_only import Pooled
from crma.training import loop

pytestmark = pytest.mark.usefixtures("few_candidates")

BRIEF = FAST | {"method": "pooled"}


def adapt(out="run", **options):
    return crma.adapt([cloud(0), cloud(1)], cloud(2)[0], out=out, **BRIEF | options)


def kept(run):
    """A run's files, less its time."""
    found = {path.name: path.read_bytes() for path in Path(run).iterdir() if path.is_file()}
    return found | {"summary.json": json.loads(found["summary.json"]) | {"seconds": 0}}


def test_a_kill_at_any_point_leaves_one_whole_run_or_an_unfinished_one(here, monkeypatch):
    """A copy of the folder before each change to it is what a kill there would leave."""
    adapt("old"), adapt("new", seed=1, steps=2), adapt()
    moments = []

    def after_a_copy(change):
        def changing(*arguments, **options):
            moments.append(shutil.copytree("run", f"moment{len(moments)}"))
            return change(*arguments, **options)

        return changing

    with monkeypatch.context() as patch:
        patch.setattr(loop, "checkpoint_gap", lambda seconds: 0)
        for name in ("replace", "unlink", "rmdir", "write_bytes"):
            patch.setattr(Path, name, after_a_copy(getattr(Path, name)))
        adapt(seed=1, steps=2, overwrite=True)
    seen = set()
    for moment in moments:
        if Path(moment, "model.json").exists():
            crma.load(moment)
            seen.add([kept("old"), kept("new")].index(kept(moment)))
        else:
            with pytest.raises(crma.CrmaError, match="unfinished"):
                crma.load(moment)
            seen.add("unfinished")
        adapt(moment, seed=1, steps=2, overwrite=True)
        assert kept(moment) == kept("new")
    assert seen == {0, 1, "unfinished"}


@pytest.fixture
def full_disk():
    """Makes the system refuse to let any file grow past a size."""
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size or before[0], before[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, before)
    signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_full_disk_names_the_file_and_loses_nothing(
    here, run_cli, full_disk, monkeypatch, checkpoints
):
    for at, name in enumerate("abc"):
        clinic(at, 400).to_csv(f"{name}.csv", index=False)
    line = f"adapt a.csv b.csv --target c.csv --label Result --out run --method pooled {FAST_FLAGS}"
    run_cli(line)
    Path("labels.csv").write_text("earlier")
    before = kept("run")
    monkeypatch.setattr(loop, "checkpoint_gap", lambda seconds: 0 if checkpoints else 99)
    full_disk(4000)
    errors = [
        run_cli(each, "--overwrite", status=1).stderr
        for each in (f"{line} --seed 1", "predict run c.csv --out labels.csv")
    ]
    full_disk(None)
    assert ".safetensors" in errors[0] and "labels.csv" in errors[1]
    assert kept("run") == before and Path("labels.csv").read_text() == "earlier"
    assert not list(here.rglob("*.part"))
    run_cli(line, "--seed", "1", "--overwrite")
    assert len(rows("run/predictions.csv")) == 400


def test_a_read_only_place_is_refused_before_any_work(here, monkeypatch, run_cli):
    def refusing(**_):  # permissions do not bind the superuser, who may be running this
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    adapt()
    np.savez("x.npz", X=cloud(3)[0], y=cloud(3)[1])
    monkeypatch.setattr(files.tempfile, "TemporaryFile", refusing)
    assert "not added to the report" in run_cli("evaluate run x.npz").stderr
    assert adapt().summary  # a finished run is only read
    monkeypatch.setattr(pipeline.DataCache, "fit", None)
    with pytest.raises(crma.CrmaError, match=r"written to deep/down \(Read-only"):
        adapt("deep/down")
    for line in ("predict run x.npz --out x.csv", "export run x.onnx", "report run"):
        assert "Read-only" in run_cli(line, status=1).stderr


def test_infinities_end_in_a_whole_run(here):
    (x, y), target = cloud(0), cloud(2)[0]
    x[:3, 0], x[:, 1], target[:4, 2] = np.inf, -np.inf, [np.inf, -np.inf, np.nan, 1e308]
    crma.adapt([(x, y), cloud(1)], target, out="run", **FAST)
    found = rows("run/predictions.csv")
    assert len(found) == len(target) and all(0 < float(row["confidence"]) <= 1 for row in found)


@pytest.mark.parametrize("factor", [torch.inf, torch.nan])
def test_a_diverging_loss_ends_in_an_error_and_no_run(here, monkeypatch, factor):
    updates = Pooled.updates
    wild = lambda *given: (u._replace(loss=u.loss * factor) for u in updates(*given))  # noqa: E731
    monkeypatch.setattr(Pooled, "updates", wild)
    with pytest.raises(crma.CrmaError, match="diverged"):
        adapt()
    assert os.listdir("run") == [".crma-unfinished"]


@pytest.mark.parametrize("repeats", [1, 3])
def test_copies_of_source_samples_are_in_the_verdict(here, repeats):
    target = np.concatenate([cloud(0)[0][:45], cloud(2)[0][:135]]).repeat(repeats, axis=0)
    verdict = crma.adapt([cloud(0), cloud(1)], target, out="run", **BRIEF).summary["verdict"]
    assert verdict["copies"] == 45 * repeats
    assert "copies of 25% of the target, which flatters" in Path("run/report.html").read_text()


def test_rows_that_repeat_by_chance_are_no_copies():
    x = np.random.default_rng(0).integers(3, size=(3, 200, 3))
    model = crma.adapt([(each, each[:, 0]) for each in x[:2]], x[2], **BRIEF)
    assert model.summary["verdict"]["copies"] == 0


def test_an_image_is_refused_by_its_header_only_past_the_limit(here):
    Image.new("L", (1, 1)).save("a.png")
    content = Path("a.png").read_bytes()
    for side, reason in ((15_000, "truncated"), (16_000, f"limit of {limits.PIXELS:,} pixels")):
        header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
        Path("a.png").write_bytes(
            content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
        )
        assert reason in decode.decode_all(["a.png"], decode.Framing(8)).unreadable[0]


def test_past_a_limit_is_refused_with_the_limit(here):
    def refused(limit, sources, target, **options):
        with pytest.raises(crma.CrmaError, match=f"{limit:,}"):
            crma.adapt(sources, target, **options)

    # The rows are malformed, so the header alone must do.
    Path("wide.csv").write_text(",".join(f"c{at}" for at in range(20_000)) + ",label\n" + '"')
    refused(limits.COLUMNS, "wide.csv", cloud(0)[0])
    wide = np.ones((2, limits.NUMBERS + 1))
    refused(limits.NUMBERS, (wide, [0, 1]), wide + 1)
    many = np.arange(limits.CLASSES + 1)
    refused(limits.CLASSES, (many[:, None], many), cloud(0)[0], task="classification")
    for at in range(limits.DOMAINS + 1):
        Path(f"s{at}.csv").touch()
    refused(limits.DOMAINS, list(here.glob("s*.csv")), cloud(0)[0])
    refused(limits.DOMAINS, [cloud(0)] * (limits.DOMAINS + 1), cloud(1)[0])
    save_sentences(here / "encoder")
    long = pd.DataFrame({"review": ["w" * (limits.CHARACTERS + 1)]})
    long.to_csv("long.csv", index=False)
    for target in (long, "long.csv"):
        refused(limits.CHARACTERS, reviews(0), target, encoder="./encoder")


def places(value, path=()):
    inner = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:1])
        if isinstance(value, list)
        else ()
    )
    return [path] * bool(path) + [p for key, each in inner for p in places(each, (*path, key))]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    crma.adapt([clinic(0), clinic(1)], clinic(2), label="Result", out=folder, **FAST)
    return folder, {path.name: path.read_bytes() for path in folder.iterdir()}


@given(st.data())
def test_any_change_to_a_description_is_noticed(saved, data):
    folder, contents = saved
    inner = description = json.loads(contents["model.json"])
    (folder / "model.json").write_text(json.dumps(description, sort_keys=True))
    assert crma.load(folder).classes == ["ill", "well"]
    *above, last = data.draw(st.sampled_from(places(description)))
    for key in above:
        inner = inner[key]
    inner[last] = data.draw(st.sampled_from([v for v in (None, -1, "x", []) if v != inner[last]]))
    (folder / "model.json").write_text(json.dumps(description))
    with pytest.raises(crma.CrmaError, match="is damaged"):
        crma.load(folder)
