"""`crma predict` in blocks gives what it would give at once, in memory that does not grow."""

import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pictures import QUICK, rows
from sheets import FAST, clinic
from shifts import cloud
from tiny_encoders import save_timm

import crma
from crma.io import predictions
from crma.model import new_data

pytestmark = pytest.mark.usefixtures("few_candidates")


@pytest.fixture(scope="module")
def model():
    return crma.adapt([clinic(0), clinic(1)], clinic(2), label="Result", method="pooled", **FAST)


@pytest.fixture
def use_blocks_of_ten(monkeypatch):
    return lambda: monkeypatch.setattr(new_data, "ROWS_IN_A_BLOCK", (10, 10))


def assert_same(a, b):
    assert a.ids == b.ids and a.unreadable == b.unreadable and a.unlike_target == b.unlike_target
    np.testing.assert_allclose(a.probabilities, b.probabilities, atol=1e-5)
    np.testing.assert_array_equal(a.unfamiliar, b.unfamiliar)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.jsonl", "t.json", "t[1].parquet", "t.xlsx"])
def test_a_table_in_blocks(name, model, here, use_blocks_of_ten, monkeypatch):
    table = pl.from_dicts(clinic(3, 57).astype({"Seen": str}).to_dict("records")).fill_nan(None)
    kinds = {".jsonl": "ndjson", ".xlsx": "excel", ".tsv": "csv"}
    write = getattr(table, "write_" + kinds.get(Path(name).suffix, Path(name).suffix[1:]))
    write(name, **{"separator": "\t"} if name == "t.tsv" else {})
    whole = model.predictions(name)
    use_blocks_of_ten()
    monkeypatch.setattr("crma.io.tables.json_lines.READ_CHARACTERS", 100)
    assert [len(block.ids) for block in model.stream(name)] == [10, 10, 10, 10, 17]
    assert_same(model.predictions(name), whole)


def test_what_settles_a_file_may_come_in_its_last_block(model, here, use_blocks_of_ten):
    table = clinic(3, 40).assign(Seen="01/02/2021", Income="1,234", Score=2, Weight=70)
    table.loc[39, ["Seen", "Income"]] = "25/02/2021", "1,5"
    Path("t.csv").write_text("A title\n" + table.to_csv(sep=";", index=False) + "Total;80\n")
    whole = model.predictions("t.csv")
    use_blocks_of_ten()
    assert_same(model.predictions("t.csv"), whole)
    assert len(whole.ids) == 40


def test_one_domain_is_picked_from_the_blocks_that_have_it(model, here, use_blocks_of_ten):
    clinic(3, 50).assign(Site=["a"] * 25 + ["b"] * 25).to_csv("t.csv", index=False)
    use_blocks_of_ten()
    assert model.predictions("t.csv", domain="Site", target="A").ids == [*map(str, range(1, 26))]
    with pytest.raises(crma.CrmaError, match="no domain c: it has a, b"):
        model.predict("t.csv", domain="Site", target="c")


@pytest.mark.parametrize("order", "CF")
def test_arrays_in_blocks(here, use_blocks_of_ten, order):
    model, (x, y) = crma.adapt([cloud(0), cloud(1)], cloud(2)[0], method="pooled", **FAST), cloud(3)
    np.savez_compressed("x.npz", X=np.asarray(x, ">f8", order), y=y)
    use_blocks_of_ten()
    assert_same(model.predictions("x.npz"), model.predictions(x))


def test_a_block_of_unreadable_images_keeps_its_rows(labs, use_blocks_of_ten):
    save_timm(labs / "encoder")
    model = crma.adapt(["lab_a", "lab_b"], "lab_c", encoder="./encoder", method="pooled", **FAST)
    for path in Path("lab_c/bar").iterdir():
        path.write_bytes(b"damaged")
    whole = model.predictions("lab_c")
    use_blocks_of_ten()
    assert_same(model.predictions("lab_c"), whole)
    for number in range(12):
        Path(f"lab_c/bar/more{number}.png").touch()
    with pytest.raises(crma.CrmaError, match="No image"):
        model.predict("lab_c/bar")


def test_a_late_bad_cell_names_its_row_and_leaves_no_file(model, here, use_blocks_of_ten, run_cli):
    model.save("run")
    clinic(3, 50).assign(Score=[*range(44), "high", *range(5)]).to_csv("t.csv", index=False)
    use_blocks_of_ten()
    assert "row 45" in run_cli("predict run t.csv --out labels.csv", status=1).stderr
    assert {path.name for path in here.iterdir()} == {"run", "t.csv"}


def test_memory_does_not_grow_with_the_rows(model, here, monkeypatch):
    monkeypatch.setattr(new_data, "ROWS_IN_A_BLOCK", (1000, 1000))
    peaks = []
    for size in (4000, 20_000):
        clinic(3, size).to_csv("t.csv", index=False)
        tracemalloc.start()
        assert predictions.write(here / "out.csv", model.stream("t.csv"), True)["rows"] == size
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_one_file_with_every_probability_and_no_formula(labs, run_cli):
    for lab in ("lab_a", "lab_b"):
        Path(lab, "bar").rename(Path(lab, "=SUM(A1)"))
    crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", **QUICK | {"steps": 30})
    Path("lab_c/bar/bar00.png").rename("=1+1.png")
    run_cli("predict run =1+1.png --out one.csv --probabilities")
    (row,) = rows("one.csv")
    assert (row["id"], row["label"]) == ("'=1+1.png", "'=SUM(A1)")
    p = [float(row[f"p_{name}"]) for name in ("=SUM(A1)", "dot", "pole")]
    assert sum(p) == pytest.approx(1, abs=2e-4) and p[0] == float(row["confidence"])


def test_units_and_totals_are_judged_over_the_whole_file(model, here, use_blocks_of_ten):
    use_blocks_of_ten()
    table = clinic(3, 40)
    table.loc[[5, 39], "Patient ID"] = "Total"
    table.to_csv("t.csv", index=False)
    assert len(model.predict("t.csv")) == 40
    table.assign(Weight=["70 kg"] * 20 + ["150 lb"] * 20).to_csv("t.csv", index=False)
    with pytest.raises(crma.CrmaError, match=r"kg in t\.csv, row 1 and lb in t\.csv, row 21"):
        model.predict("t.csv")
