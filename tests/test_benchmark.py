import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pictures import QUICK, QUICK_FLAGS, rows, weights, write_domain
from PIL import Image

import crma
from crma.benchmark import paper, plan
from crma.benchmark.grid import Cell
from crma.benchmark.results import Results
from crma.training import loop

pytestmark = pytest.mark.usefixtures("few_candidates")

LINE = f"benchmark . --out grid {QUICK_FLAGS}"


def results():
    return json.loads(Path("grid/benchmark.json").read_bytes())


def test_a_cell_is_the_run_that_adapt_makes(labs, run_cli):
    output = run_cli(f"{LINE} --seeds 2 --alpha 0.2").stdout
    cells = {(c["target"], c["method"], c["seed"]): c["accuracy"] for c in results()}
    assert len(cells) == 3 * 3 * 2 and "±" in output
    model = crma.adapt(["lab_a", "lab_c"], "lab_b", seed=1, alpha=0.2, **QUICK)
    assert weights(model) == weights(crma.load("grid/lab_b/crma-seed1"))
    assert cells["lab_b", "crma", 1] == model.evaluate("lab_b").accuracy


def test_a_split_domain_is_adapted_to_on_train_and_scored_on_test(labs, run_cli):
    shutil.move("lab_c", "split/train")
    write_domain(labs / "split/test", 100, np.random.default_rng(1), each=2)
    output = run_cli(f"{LINE} --seeds 1 --targets split --methods crma").stderr
    assert len(rows("grid/split/crma-seed0/predictions.csv")) == 36
    assert "on split/test" in output
    assert (
        results()[0]["accuracy"]
        == crma.load("grid/split/crma-seed0").evaluate("split/test").accuracy
    )


def test_it_resumes_without_training_a_finished_cell_again(labs, run_cli, monkeypatch):
    train, calls = loop.train, []

    def stopping(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return train(*arguments)

    line = f"{LINE} --methods source-only,crma"
    monkeypatch.setattr(loop, "train", stopping)
    run_cli(f"{line} --seeds 1", status=130)
    first = results()
    run_cli(f"{line} --seeds 1")
    assert (len(first), len(results()), len(calls)) == (2, 6, 7) and results()[:2] == first
    assert "other settings" in run_cli(f"{line} --seeds 1 --steps 7", status=1).stderr
    for _ in range(2):  # the second time, there is nothing left to replace
        run_cli(f"{line} --seeds 1 --steps 7 --targets lab_a --overwrite")
        assert len(calls) == 9


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [(2, ["60.0 ± 14.1", "80.0 ± 14.1", "70.0 ± 0.0"]), (1, ["50.0", "90.0", "70.0"])],
)
def test_the_spread_is_over_seeds(seeds, expected):
    accuracies = [("a", 0, 0.5), ("b", 0, 0.9), ("a", 1, 0.7), ("b", 1, 0.7)]
    table = Results.of(
        [Cell(t, "crma", s, a, 65, "crma") for t, s, a in accuracies if s < seeds], {}
    )
    assert table.table() == [
        ["Method", "a", "b", "Mean", "Time a run"],
        ["crma", *expected, "1 min 5 s"],
    ]


def test_the_table_as_markdown_latex_and_csv():
    cells = [Cell(t, "crma", 0, a, 2, "crma") for t, a in [("=a|b", 0.5), ("r&d_1", 0.7)]]
    written = Results.of(cells, {"crma": {"=a|b": 90, "r&d_1": 80}}).files()
    assert rb"| Method | =a\|b | r\&d_1 | Mean | Time a run |" in written["md"]
    assert b"| crma, in the paper | 90.0 | 80.0 | 85.0 |  |" in written["md"]
    assert rb"Method & =a|b & r\&d\_1 & Mean & Time a run \\" in written["tex"]
    assert written["csv"].splitlines()[1:] == [
        b"crma,'=a|b,50.00,,1,2.0,,90.0",
        b"crma,r&d_1,70.00,,1,2.0,,80.0",
        b"crma,Mean,60.00,,1,2.0,,85.0",
    ]


def test_the_oracle_takes_the_best_source_over_all_seeds_not_for_each():
    accuracies = [("a", 0, 0.9), ("a", 1, 0.3), ("b", 0, 0.6), ("b", 1, 0.8)]
    (line,) = Results.of([Cell("t", "dan", s, a, 1, "dan", n) for n, s, a in accuracies], {}).lines
    assert (line.scores[0].mean, line.sources, line.seconds) == (70, ["b"], 2)


def test_single_best_trains_on_each_source_alone_and_is_marked(labs, run_cli):
    more = "--methods dann,crma --protocols single-best,source-combine --set weight=0.5"
    output = run_cli(f"{LINE} --seeds 1 --targets lab_c {more}").stdout
    assert [(c["method"], c["source"]) for c in results()] == [
        ("dann", "lab_a"),
        ("dann", "lab_b"),
        ("dann", None),
        ("crma", None),
    ]
    assert "dann, single best (oracle)" in output and "No user could" in output
    alone = crma.adapt("lab_b", "lab_c", method="dann", weight=0.5, **QUICK)
    assert weights(alone) == weights(crma.load("grid/lab_c/dann-from-lab_b-seed0"))


def test_shares_run_apart_and_come_together_without_more_training(labs, run_cli, monkeypatch):
    Path("data").mkdir()
    for name in ("lab_a", "lab_b", "lab_c"):
        shutil.move(name, "data")
    line = f"benchmark data --methods source-only,crma --seeds 1 {QUICK_FLAGS}"
    run_cli(f"{line} --out whole")
    for share in (1, 2):
        assert "This share is done" in run_cli(f"{line} --out m{share} --shard {share}/2").stdout
        assert len(list(Path(f"m{share}").glob("*/*seed0"))) == 3
        shutil.copytree(f"m{share}", "grid", dirs_exist_ok=True)
    monkeypatch.setattr(loop, "train", None)
    run_cli(f"{line} --out grid")
    assert [r["mean"] for r in rows("grid/results.csv")] == [
        r["mean"] for r in rows("whole/results.csv")
    ]


def test_the_studies_vary_what_they_say_share_runs_and_draw(labs, run_cli):
    for study in ("ablation", "ensemble", "lambda"):
        run_cli(f"{LINE} --seeds 1 --targets lab_c --study {study}")
    used = [
        json.loads(p.read_bytes())["settings"] for p in Path("grid").glob("*/crma*/summary.json")
    ]
    assert len(used) == 8 + 1 + 4
    assert len({(s["intra"], s["inter"], s["ast"]) for s in used}) == 8
    assert {s["lambda_"] for s in used} == {*plan.LAMBDAS}
    assert sum(s["ensemble"] == "uniform" for s in used) == 1
    assert len(rows("grid/ablation.csv")) == 2 * 9
    for picture in ("lambda.png", "lab_c/tsne.png"):
        assert np.asarray(Image.open(f"grid/{picture}").convert("L")).std() > 10


@pytest.mark.parametrize(
    ("suite", "printed"), [("digits5", 94.3), ("domainnet", 48.2), ("pacs", 90.6)]
)
def test_the_papers_figures_have_its_means_and_our_titles(suite, printed):
    assert np.mean(paper.FIGURES[suite]["crma"]) == pytest.approx(printed, abs=0.05)
    ours = plan.comparison(["all"], [plan.SINGLE_BEST, plan.COMBINE])
    titles = {row.title for row in (*ours, *plan.study("ablation"), *plan.study("ensemble"))}
    assert paper.FIGURES[suite].keys() <= titles


@pytest.mark.parametrize(
    ("preset", "heads"),
    [
        ("digits5", [(8192, 3072), (3072, 2048), (2048, 3)]),
        ("pacs", [(512, 512), (512, 3)]),
        ("domainnet", [(2048, 1000), (1000, 3)]),
    ],
)
def test_a_preset_trains_the_papers_network(labs, run_cli, monkeypatch, preset, heads):
    shutil.rmtree("lab_a")
    trainers, train = [], loop.train

    def watched(trainer, *rest):
        trainers.append(trainer)
        if preset != "pacs":  # These large networks would take most of a minute.
            raise crma.CrmaError("stopped")
        train(trainer, *rest)

    monkeypatch.setattr(loop, "train", watched)
    small = "--steps 2 --batch-size 2 --seeds 1 --methods crma --targets lab_c --device cpu"
    small += "" if preset == "digits5" else " --no-pretrained --image-size 32"
    run_cli(f"benchmark . --out grid --preset {preset} {small}", status=int(preset != "pacs"))
    (trainer,) = trainers
    layers = trainer.method.network.heads.layers
    assert [
        tuple(w.shape[1:]) for w in layers.parameters() if w.ndim == 3 and w.shape[1] > 1
    ] == heads
    assert trainer.rates[1] == 1e-3


def test_an_epoch_is_a_pass_over_the_largest_source(labs, run_cli):
    shutil.rmtree("lab_a/dot")
    line = "--methods dan --protocols single-best --epochs 2 --batch-size 8 --targets lab_c"
    run_cli(f"benchmark . --out grid --seeds 1 --image-size 16 {line}")
    assert crma.load("grid/lab_c/dan-from-lab_a-seed0").summary["settings"]["steps"] == 9
    model = crma.adapt(["lab_a", "lab_b"], "lab_c", **QUICK | {"steps": None, "epochs": 2})
    assert model.summary["settings"]["steps"] == 2 * 36 // 8


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--protocols single-bets", "Did you mean single-best?"),
        ("--protocols single-best", "Add one of pooled, dan, dann, adda, mcd"),
        ("--study lambda --lambda 3", "This study varies lambda"),
        ("--study lambda --methods dan", "Leave out --methods"),
        ("--methods dan --set wieght=2", "Did you mean weight?"),
        ("--methods dan --set weight=-1", "Error: weight must be at least 0"),
        ("--set weight", "NAME=VALUE"),
        ("--download", "needs a --suite"),
    ],
)
def test_mistakes_get_a_message(labs, run_cli, more, message):
    assert message in run_cli(f"{LINE} {more}", status=1).stderr
