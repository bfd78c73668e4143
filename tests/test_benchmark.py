import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pictures import QUICK, QUICK_FLAGS, contents, rows, weights, write_domain

import crma
from crma.benchmark import Cell, table
from crma.training import loop

LINE = f"benchmark . --out grid {QUICK_FLAGS}"


def results():
    return json.loads(Path("grid/benchmark.json").read_bytes())


def test_a_cell_is_the_run_that_adapt_makes(labs, run_cli):
    said = run_cli(f"{LINE} --seeds 2 --alpha 0.2").stdout
    cells = {(c["target"], c["method"], c["seed"]): c["accuracy"] for c in results()}
    assert len(cells) == 3 * 2 * 2 and "±" in said
    model = crma.adapt(["lab_a", "lab_c"], "lab_b", seed=1, alpha=0.2, **QUICK)
    assert weights(model) == contents("grid/lab_b/crma-seed1")["model.safetensors"]
    assert cells["lab_b", "crma", 1] == model.evaluate("lab_b").accuracy


def test_a_split_domain_is_adapted_to_on_train_and_scored_on_test(labs, run_cli):
    shutil.move("lab_c", "split/train")
    write_domain(labs / "split/test", 100, np.random.default_rng(1), each=2)
    said = run_cli(f"{LINE} --seeds 1 --targets split --methods crma").stderr
    assert len(rows("grid/split/crma-seed0/predictions.csv")) == 36
    assert "on split/test" in said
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

    monkeypatch.setattr(loop, "train", stopping)
    run_cli(f"{LINE} --seeds 1", status=130)
    first = results()
    run_cli(f"{LINE} --seeds 1")
    assert (len(first), len(results()), len(calls)) == (2, 6, 7) and results()[:2] == first
    assert "other settings" in run_cli(f"{LINE} --seeds 1 --steps 7", status=1).stderr
    for _ in range(2):  # the second time, there is nothing left to replace
        run_cli(f"{LINE} --seeds 1 --steps 7 --targets lab_a --overwrite")
        assert len(calls) == 9


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [(2, ["60.0 ± 14.1", "80.0 ± 14.1", "70.0 ± 0.0"]), (1, ["50.0", "90.0", "70.0"])],
)
def test_the_spread_is_over_seeds(seeds, expected):
    figures = [("a", 0, 0.5), ("b", 0, 0.9), ("a", 1, 0.7), ("b", 1, 0.7)]
    drawn = table([Cell(t, "crma", s, a, 65) for t, s, a in figures if s < seeds])
    assert [row[0] for row in drawn] == ["Target", "a", "b", "Mean", "Time a run"]
    assert [row[1] for row in drawn] == ["crma", *expected, "1 min 5 s"]
