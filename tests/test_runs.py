"""The run folder: what it holds, and that nothing in it is lost or half written."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from pictures import QUICK, contents, rows

import crma
from crma import files
from crma.io import run_folder
from crma.io.migrate import FORMAT
from crma.io.summary import Summary

FILES = {"model.json", "model.safetensors", "predictions.csv", "summary.json"}
FILES |= {"report.html", "report.json"}
SAVED = sorted(Path(__file__).with_name("saved_runs").glob("format-*"))


def adapt(out="run", **options):
    return crma.adapt(["lab_a", "lab_b"], "lab_c", out=out, **QUICK | options)


def but_for_time(folder):
    kept = contents(folder)
    return kept | {"summary.json": json.loads(kept["summary.json"]) | {"seconds": None}}


def test_the_summary_has_its_fields_and_its_settings_repeat_the_run(labs):
    summary = adapt(seed=4, alpha=0.3).summary
    assert contents("run").keys() == FILES
    assert summary["method"] == "crma" and summary["auto"] is None
    assert summary["sources"] == {"lab_a": 0.5, "lab_b": 0.5} and summary["seconds"] >= 0
    assert summary["authority"].keys() == {"lab_a", "lab_b"}
    assert sum(summary["authority"].values()) == pytest.approx(1)
    sources = [source["path"] for source in summary["data"]["sources"].values()]
    crma.adapt(sources, summary["data"]["target"]["path"], out="again", **summary["settings"])
    assert but_for_time("again") == but_for_time("run")


def test_a_finished_run_is_kept_unless_asked(labs):
    model = adapt()
    before = contents("run")
    assert adapt().summary == model.summary
    with pytest.raises(crma.CrmaError, match=r"finished run.*--seed was 0.*--overwrite"):
        adapt(seed=1)
    with pytest.raises(crma.CrmaError, match="finished run"):
        adapt(out=None, seed=1).save("run")
    shutil.copy("lab_a/dot/dot00.png", "lab_a/bar/bar00.png")
    with pytest.raises(crma.CrmaError, match="finished run on other data"):
        adapt()
    assert contents("run") == before
    adapt(overwrite=True)
    assert contents("run")["model.safetensors"] != before["model.safetensors"]


def test_an_unrelated_folder_is_kept(labs):
    Path("run").mkdir()
    Path("run/thesis.tex").write_text("years of work")
    Path("run/model.json").write_text("[1]")
    before = contents("run")
    with pytest.raises(crma.CrmaError, match="not a run of crma"):
        adapt()
    with pytest.raises(crma.CrmaError, match="is a file"):
        adapt(out="run/thesis.tex", overwrite=True)
    assert contents("run") == before
    adapt(overwrite=True)
    assert contents("run").keys() == FILES | {"thesis.tex"}
    assert Path("run/thesis.tex").read_text() == "years of work"


def test_an_overwrite_that_fails_leaves_the_old_run_whole(labs, monkeypatch):
    adapt()
    before, write = contents("run"), files.write

    def full_disk(path, content):
        if path.name == "summary.json":
            raise OSError(28, "No space left on device")
        write(path, content)

    monkeypatch.setattr(files, "write", full_disk)
    with pytest.raises(OSError, match="No space"):
        adapt(seed=1, overwrite=True)
    assert {name: contents("run")[name] for name in FILES} == before


@pytest.mark.parametrize("name", sorted(FILES))
def test_a_stop_while_the_files_move_into_place_is_mended_by_the_same_call(labs, monkeypatch, name):
    adapt(out="unbroken")
    replace = Path.replace

    def stopping(path, to):
        if to == Path("run", name):
            raise KeyboardInterrupt
        return replace(path, to)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stopping)
        with pytest.raises(KeyboardInterrupt):
            adapt()
    adapt()
    assert but_for_time("run") == but_for_time("unbroken")


def test_two_runs_do_not_share_a_folder(labs):
    with (
        run_folder.RunFolder(Path("run")).claim({}),
        pytest.raises(crma.CrmaError, match="Another crma"),
    ):
        adapt()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_resumes_after_a_signal(labs, stop, run_cli):
    # The process waits after its first checkpoint, so the signal never comes too late.
    waiting = (
        "import time; from crma import cli; from crma.training import loop;"
        "gaps = iter([0]); loop.checkpoint_gap = lambda _: next(gaps) if not _ else time.sleep(99);"
        "cli.main()"
    )
    line = "adapt lab_a lab_b --target lab_c --steps 6 --batch-size 8 --image-size 16 --device cpu"
    arguments = [*line.split(), "--out", "run"]
    process = subprocess.Popen([sys.executable, "-c", waiting, *arguments], stderr=subprocess.PIPE)
    while not run_folder.RunFolder(Path("run")).checkpoint.exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(stop)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)

    with pytest.raises(crma.CrmaError, match="unfinished"):
        crma.load("run")
    with pytest.raises(crma.CrmaError, match="unfinished run with other settings"):
        adapt(seed=1)
    assert "Resuming at step 1 of 6" in run_cli("", *arguments).stderr
    adapt(out="unbroken")
    assert but_for_time("run") == but_for_time("unbroken")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda content: content[:-1] + b"x", "damaged"),
        ("model.json", lambda content: content[:40], "damaged"),
        ("summary.json", lambda content: content[:40], "damaged"),
        ("model.json", lambda content: content.replace(b'"format": ', b'"format": 9'), "newer"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(labs, name, change, message):
    adapt()
    Path("run", name).write_bytes(change(Path("run", name).read_bytes()))
    with pytest.raises(crma.CrmaError, match=message):
        crma.load("run")


def test_every_format_has_a_saved_run():
    assert {path.name for path in SAVED} == {f"format-{n}" for n in range(1, FORMAT + 1)}


@pytest.mark.parametrize(
    "run",
    [run for saved in SAVED for run in sorted(saved.glob("*run"))],
    ids=lambda run: f"{run.parent.name}/{run.name}",
)
def test_a_run_saved_by_an_earlier_release_opens_whole(run, tmp_path):
    own = run.with_name("encoder") if run.name == "text-run" else None
    model, expected = crma.load(run, encoder=own), rows(run / "predictions.csv")
    predictions = model.predictions(run.with_name(model.summary["data"]["target"]["path"]))
    assert predictions.ids == [row["id"] for row in expected]
    if given := [*map(int, model.spec.trained_on)]:  # These rows have the user's labels.
        predictions = predictions.with_known(
            given, [model.classes.index(expected[row]["label"]) for row in given]
        )
    if model.is_regression:
        numbers = dict(zip(("low", "high"), predictions.intervals.T, strict=True))
        numbers["value"] = predictions.values
    else:
        assert list(predictions.labels) == [row["label"] for row in expected]
        numbers = {"confidence": predictions.confidence, "risk": predictions.risk}
    for name in numbers.keys() & expected[0].keys():
        np.testing.assert_allclose(numbers[name], [float(row[name]) for row in expected], atol=2e-3)
    if "unfamiliar" in expected[0]:
        assert list(predictions.unfamiliar) == [row["unfamiliar"] == "yes" for row in expected]
    for key, stored in json.loads((run / "summary.json").read_bytes()).items():
        loaded = model.summary[key]  # It has the keys that later formats added, too.
        assert (
            (loaded.items() >= stored.items())
            if stored and key in ("verdict", "auto")
            else loaded == stored
        )
    assert model.summary.keys() == Summary.__required_keys__
    model.save(tmp_path / "copy")
    assert contents(tmp_path / "copy").keys() == contents(run).keys()
    assert (crma.load(tmp_path / "copy").spec) == model.spec
    page = crma.report(tmp_path / "copy", costly=False).read_text()
    assert all(name in page for name in (*model.classes, *model.summary["data"]["sources"]))
    if (run / "report.html").exists():
        assert page.count("<section") >= (run / "report.html").read_text().count("<section")
