import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pictures import QUICK, QUICK_FLAGS, contents, picture, rows, weights, write_domain
from PIL import Image

import crma
from crma import cli, progress
from crma.io.predictions import escape_formula

pytestmark = pytest.mark.usefixtures("few_candidates")

ADAPT = f"adapt lab_a lab_b --target lab_c --out run {QUICK_FLAGS}"


def summary(run="run"):
    return json.loads(Path(run, "summary.json").read_bytes())


def test_adapt_predict_and_evaluate(labs, run_cli):
    said = run_cli(ADAPT).stdout
    for source, share in summary()["authority"].items():
        assert any(source in line and f"{share:.1%}" in line for line in said.splitlines())
    assert all(name in said for name in contents("run"))

    run_cli("predict run lab_c --out new/labels.csv")
    assert Path("new/labels.csv").read_bytes() == Path("run/predictions.csv").read_bytes()
    table = rows("new/labels.csv")
    assert list(table[0]) == ["id", "label", "confidence", "unfamiliar"]
    assert [row["id"] for row in table] == sorted(contents("lab_c"))

    right = np.mean([row["id"].startswith(row["label"]) for row in table])
    assert json.loads(run_cli("evaluate run lab_c --json").stdout)["accuracy"] == right
    assert f"Accuracy {right:.1%} on 36 samples" in run_cli("evaluate run lab_c").stdout


def test_options_reach_the_run_as_they_do_from_python(labs, run_cli):
    run_cli(f"{ADAPT} --no-inter --ensemble uniform --lambda 0.3 --ast-scale 1 --no-augment")
    options = {"inter": False, "ensemble": "uniform", "lambda_": 0.3, "ast_scale": 1}
    model = crma.adapt(["lab_a", "lab_b"], "lab_c", augment=False, **options, **QUICK)
    assert summary()["settings"] == model.summary["settings"]
    assert weights(model) == weights(crma.load("run"))


def test_a_wildcard_may_take_in_the_target_and_the_run(labs, run_cli):
    for _ in range(2):
        run_cli(f"adapt --target lab_c --out run {QUICK_FLAGS}", *(p.name for p in labs.iterdir()))
        assert summary()["sources"].keys() == {"lab_a", "lab_b"}


def test_unreadable_images_are_named_and_counted(labs, run_cli):
    Path("lab_a/bar/broken.jpg").write_text("no picture")
    Path("lab_c/dot/empty.png").touch()
    result = run_cli(f"{ADAPT} --quiet")
    assert "bar/broken.jpg" in result.stderr and "dot/empty.png" in result.stderr
    assert "2 images could not be read" in result.stdout
    assert list(summary()["data"]["sources"]["lab_a"]["unreadable"]) == ["bar/broken.jpg"]
    assert b"\ndot/empty.png,,,\n" in contents("run")["predictions.csv"]
    assert "1 of them with no label" in run_cli("predict run lab_c --out again.csv").stdout
    assert rows("again.csv") == rows("run/predictions.csv")
    scores = json.loads(run_cli("evaluate run lab_c --json").stdout)
    assert (scores["samples"], scores["unreadable"]) == (36, ["dot/empty.png"])


def test_an_untidy_copy_gives_the_same_model(labs):
    clean = crma.adapt(["lab_a", "lab_b"], "lab_c", **QUICK)
    for at, path in enumerate(sorted(labs.glob("lab_?/*/*.png"))):
        suffix, mode = [(".BMP", "RGB"), (".tif", "CMYK"), ("x.png", "RGBA")][at % 3]
        Image.open(path).convert(mode).save(path.with_name(f"{999 - at}{suffix}"))
        path.unlink()
    Path("lab_b/dot").rename("lab_b/DOT")
    Path("lab_a/bar/notes.txt").touch()
    Path("lab_a/bar/._1.png").touch()
    Path("lab_a/empty").mkdir()
    for name in ("lab_a", "lab_b"):
        Path("new", name).mkdir(parents=True)
        Path(name).rename(Path("new", name, "train"))
    untidy = crma.adapt(["new/lab_a/train", "new/lab_b/train"], "lab_c", **QUICK)
    assert weights(untidy) == weights(clean) and untidy.classes == clean.classes


def test_a_class_that_only_one_source_has_is_still_found(labs, capsys):
    rng = np.random.default_rng(1)
    shutil.rmtree("lab_b/pole")
    write_domain(labs / "tiny", 40, rng, classes=("bar", "dot"), each=2)
    model = crma.adapt(["lab_a", "lab_b", "tiny"], "lab_c", **QUICK | {"steps": 80})
    assert model.evaluate("lab_c").classes["pole"]["accuracy"] > 0.9
    assert "lab_b has no images of pole" in capsys.readouterr().err


def test_a_target_of_a_few_images_of_one_class_is_labelled_rightly(labs):
    Path("few").mkdir()
    for number in range(3):
        picture("pole", 50, np.random.default_rng(number)).save(f"few/{number}.png")
    model = crma.adapt(["lab_a", "lab_b"], "few", **QUICK | {"steps": 80})
    assert list(model.predict("few")) == ["pole"] * 3


def test_target_images_that_a_source_has_too_are_pointed_out(labs, run_cli):
    shutil.copy("lab_b/dot/dot00.png", "lab_c/copy.png")
    assert "lab_b has copies of 1 target image" in run_cli(ADAPT).stderr


def test_names_stay_text_and_keep_their_spelling(labs, run_cli):
    for lab in ("lab_a", "lab_b", "lab_c"):
        for old, new in (("bar", "=1+1"), ("dot", "007"), ("pole", "[bold]ü, \x1b")):
            Path(lab, old).rename(Path(lab, new))
    result = run_cli(f"{ADAPT} --steps 60")
    assert "[bold]ü, \\x1b" in result.stdout and "\x1b" not in result.output
    table = rows("run/predictions.csv")
    assert {row["label"] for row in table} == {"'=1+1", "007", "[bold]ü, \x1b"}
    assert "'=1+1/bar00.png" in {row["id"] for row in table}


@pytest.mark.parametrize("cell", ["=A1", "+cmd", "-2+3", "@SUM(1)", "\t=1", " =1"])
def test_formulas_are_escaped(cell):
    assert escape_formula(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["-1", "+1.5", "-", "a=b", "", "1.0"])
def test_other_text_is_not(cell):
    assert escape_formula(cell) == cell


def test_evaluate_counts_a_class_that_the_model_lacks_as_errors(labs, run_cli):
    run_cli(f"{ADAPT} --steps 60")
    Path("lab_c/bar").rename("lab_c/BAR")
    Path("lab_c/dot").rename("lab_c/blob")
    for path in sorted(Path("lab_c/blob").iterdir())[6:]:
        path.unlink()
    result = run_cli("evaluate run lab_c --json")
    scores = json.loads(result.stdout)
    assert (scores["accuracy"], scores["balanced_accuracy"]) == pytest.approx((24 / 30, 2 / 3))
    assert "no class blob" in result.stderr
    assert "none of the model's classes" in run_cli("evaluate run .", status=1).stderr


def test_predict_keeps_an_existing_file(labs, run_cli):
    run_cli(ADAPT)
    Path("mine.csv").write_text("precious")
    assert "--overwrite" in run_cli("predict run lab_c --out mine.csv", status=1).stderr
    assert Path("mine.csv").read_text() == "precious"
    run_cli("predict run lab_c --out mine.csv --overwrite")
    assert len(rows("mine.csv")) == 36
    before = contents(".")
    for kept in ("run/predictions.csv", "run/model.json", "lab_c/bar/bar00.png"):
        run_cli(f"predict run lab_a --out {kept} --overwrite", status=1)
    assert contents(".") == before


def test_paths_may_start_at_home_and_sources_come_in_any_order(labs, monkeypatch):
    monkeypatch.setenv("HOME", str(labs))
    model = crma.adapt(["~/lab_b", "~/lab_a"], "~/lab_c", out="~/run", **QUICK)
    assert weights(model) == weights(crma.adapt(["lab_a", "lab_b"], "lab_c", **QUICK))
    assert len(crma.load("run").predict("~/lab_c")) == 36
    with pytest.raises(crma.CrmaError, match="has no images"):
        model.predict(["lab_c"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{ADAPT} --steps 0", "--steps must be at least 1"),
        (f"{ADAPT} --alpha nan", "--alpha must be a number"),
        (f"{ADAPT} --device gpu", "--device must be"),
        (f"{ADAPT} --device cuda:99", "no device cuda:99"),
        (f"{ADAPT} --method source-only --no-ast", "has no option --ast"),
        (f"{ADAPT} --ast-scale 1e300", "diverged"),
        (f"{ADAPT} --out lab_a", "not a run of crma"),
        (f"{ADAPT} --out lab_a/bar/bar00.png/run", "bar00.png"),
        ("predict lab_a lab_c --out x.csv", "lab_a has no model.json"),
        ("benchmark lab_a", "no class folders"),
        ("benchmark . --out b --targets lab_x", "has no domain lab_x"),
        ("benchmark . --out b --methods crmaa", "must be one of"),
        ("benchmark . --out lab_a", "something other than a benchmark"),
        ("demo --out lab_a", "other files than a demo's"),
    ],
)
def test_mistakes_get_a_message(labs, run_cli, line, message):
    assert message in run_cli(line, status=1).stderr


def test_a_mistyped_option_in_python_gets_a_suggestion():
    with pytest.raises(crma.CrmaError, match="Did you mean steps"):
        crma.adapt("a", "b", step=3)


def test_progress_is_plain_lines_off_a_terminal_and_a_bar_on_one(labs, run_cli, monkeypatch):
    monkeypatch.setattr(progress, "LINE_EVERY", 0)
    said = run_cli(ADAPT).stderr
    assert "Training: 3 of 6, about" in said and not {"\r", "\x1b"} & set(said)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    said = run_cli(f"{ADAPT} --overwrite").stderr
    assert "━" in said and "left" in said and "of 6, about" not in said


@pytest.mark.parametrize("command", ["adapt", "benchmark"])
def test_help_lists_every_option_under_a_heading(command, run_cli):
    said = run_cli(f"{command} --help").stdout
    assert said.index("Everyday options:") < said.index("--label TEXT") < said.index("--steps")
    options = (param for param in cli.main.commands[command].params if param.opts[0][0] == "-")
    assert said.endswith("Other options:\n  -h, --help  Show this message and exit.\n")
    assert all(option.opts[0] in said for option in options)


def test_a_schedulers_variables_are_not_taken_for_torchrun(here, run_cli, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("MASTER_ADDR", "localhost")
    run_cli("cache")
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "1")
    assert "without torchrun" in run_cli("cache", status=1).stderr


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "crma", "adapt", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & {
        "torch",
        "numpy",
        "polars",
        "PIL",
        "sklearn",
        "rich",
    }
