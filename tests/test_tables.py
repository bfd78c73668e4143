"""What is made of a table's columns, labels and domains."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pictures import QUICK, contents, rows, weights
from sheets import FAST, FAST_FLAGS, clinic, clinics

import crma
from crma.modalities.scaling import Scaling

pytestmark = pytest.mark.usefixtures("few_candidates")

ADAPT = f"adapt all.csv --domain site --target c --label result --out run {FAST_FLAGS}"


@pytest.fixture
def sheet(here):
    clinics().to_csv("all.csv", index=False)
    for seed, name in enumerate("abc"):
        Path("sites").mkdir(exist_ok=True)
        clinic(seed).to_csv(f"sites/{name}.csv", index=False)


def adapt(change=lambda frame: frame, target=None, **options):
    a, b, c = (change(clinic(seed)) for seed in range(3))
    return crma.adapt([a, b], c if target is None else target, label="Result", **FAST | options)


def test_one_table_with_a_domain_column(sheet, run_cli):
    result = run_cli(ADAPT)
    summary = json.loads(Path("run/summary.json").read_bytes())
    kinds = dict.fromkeys(["Income", "Score", "Weight"], "number")
    assert summary["columns"] == kinds | {"Seen": "date", "Ward": "category"}
    assert summary["unused_columns"] == {"Form": "constant", "Patient ID": "identifies a row"}
    assert "Patient ID (identifies a row)" in result.stdout and "Labelled 80 rows" in result.stdout
    assert [row["id"] for row in rows("run/predictions.csv")] == [str(n) for n in range(161, 241)]

    run_cli("predict run all.csv --target c --out c.csv")
    assert rows("c.csv") == rows("run/predictions.csv")
    run_cli("predict run all.csv --out every.csv")
    assert len(rows("every.csv")) == 240
    right = np.mean([row["label"] for row in rows("c.csv")] == clinic(2)["Result"])
    for data in ("all.csv", "sites/c.csv"):
        assert json.loads(run_cli(f"evaluate run {data} --json").stdout)["accuracy"] == right
    assert "Site a of all.csv" in run_cli("evaluate run all.csv --target A").stdout
    refused = run_cli("predict run all.csv --out all.csv --overwrite", status=1)
    assert "is the data" in refused.stderr


def test_every_way_to_give_the_domains_leaves_the_target_out(sheet):
    Path("sites/README.txt").write_text("Three clinics.")
    expected = weights(crma.adapt("all.csv", "c", domain="Site", label="result", **FAST))
    clinics().query("Site == 'c'").to_csv("c.csv", index=False)
    for sources, target, domain in [
        (sorted(Path("sites").iterdir()), "sites/c.csv", None),
        ("all.csv", "c.csv", "site"),
        (clinics(), "C", "site"),
    ]:
        model = crma.adapt(sources, target, domain=domain, label="result", **FAST)
        assert weights(model) == expected


@pytest.mark.parametrize("data", ["all.csv --domain site", "sites"])
def test_a_benchmark_cell_is_the_run_that_adapt_makes(sheet, run_cli, data):
    run_cli(f"benchmark {data} --label result --seeds 1 --out grid {FAST_FLAGS}")
    run_cli(ADAPT)
    cells = json.loads(Path("grid/benchmark.json").read_bytes())
    assert len(cells) == 9
    assert cells[-1]["accuracy"] == crma.load("run").evaluate("all.csv").accuracy
    assert weights(crma.load("grid/c/auto-seed0")) == weights(crma.load("run"))


def test_a_domains_value_cannot_lead_out_of_the_benchmarks_folder(here, run_cli, few_candidates):
    clinics().replace({"Site": {"a": "..", "b": "../x"}}).to_csv("all.csv", index=False)
    run_cli(f"benchmark all.csv --domain site --label result --seeds 1 --out grid {FAST_FLAGS}")
    assert sorted(path.name for path in here.iterdir()) == ["all.csv", "grid"]


def test_labels_and_ids_come_back_as_typed(here, run_cli):
    names = ["007", "NA", "1.0", "=A1"]
    lines = [f"{row:04},{row % 4 * 10 + row % 3},{names[row % 4]}" for row in range(80)]
    for name in "ab":
        Path(f"{name}.csv").write_text("\n".join(["Case,x,label", *lines, "0080,1,", "0081,2,?"]))
    result = run_cli("adapt a.csv --target b.csv --id case --out run --steps 200")
    assert "left out 2 rows with no label" in result.stderr
    table = rows("run/predictions.csv")
    assert [row["label"] for row in table[:4]] == ["007", "NA", "1.0", "'=A1"]
    assert [row["id"] for row in table] == [f"{row:04}" for row in range(82)]
    run_cli("predict run b.csv --out again.csv")
    assert rows("again.csv") == table


def test_a_stand_in_is_an_empty_cell_in_training_and_afterwards():
    clean = adapt()
    zeros = adapt(lambda frame: frame.fillna(0), missing={"weight": 0})
    assert weights(zeros) == weights(clean) != weights(adapt(lambda frame: frame.fillna(0)))
    assert (zeros.predict_proba(clinic(3).fillna(0)) == clean.predict_proba(clinic(3))).all()


@pytest.mark.parametrize(
    ("target", "why"),
    [
        (clinic(2).drop(columns="Weight"), "not in the target"),
        (clinic(2).rename(columns={"Weight": "Wieght"}), "not in the target, which has Wieght"),
        (clinic(2).assign(Weight="?"), "empty in the target"),
    ],
)
def test_a_column_that_the_target_lacks_is_left_out(target, why, capsys):
    model = adapt(target=target)
    assert model.summary["unused_columns"]["Weight"] == why and why in capsys.readouterr().err
    assert weights(model) == weights(adapt(ignore="weight"))


def test_a_column_that_one_source_lacks_is_empty_there():
    models = (
        crma.adapt([clinic(0), second], clinic(2), label="Result", **FAST)
        for second in (clinic(1).drop(columns="Weight"), clinic(1).assign(Weight=None))
    )
    assert len(set(map(weights, models))) == 1


def test_columns_that_identify_a_row_and_those_that_only_seem_to():
    def extended(frame):
        rng, size = np.random.default_rng(len(frame["Ward"].sum())), len(frame)
        return frame.assign(
            line=np.arange(size) + 100,
            ticket=[f"{n:x}-q" for n in rng.integers(2**40, size=size)],
            visitId=rng.integers(10**6, size=size),
            store_id=rng.integers(4, size=size),
            lipid=rng.random(size),
            population=rng.integers(10**6, size=size),
        )

    summary = adapt(extended).summary
    assert summary["unused_columns"].keys() == {"Form", "Patient ID", "line", "ticket", "visitId"}
    kinds = {"store_id": "category", "lipid": "number", "population": "number"}
    assert kinds.items() < summary["columns"].items()
    declared = adapt(extended, columns={"line": "number", "weight": "category"}).summary["columns"]
    assert (declared["line"], declared["Weight"]) == ("number", "category")


def test_new_categories_and_wild_values_are_taken_calmly():
    model = adapt(steps=150)
    new = clinic(3).assign(Ward="north", Income=1e300, Weight=np.inf)
    sure = new[(new["Score"] > 3.5) | (new["Score"] < -0.5)]
    assert len(sure) > 20 and model.evaluate(sure).accuracy > 0.9


def test_scaling_keeps_the_bulk_of_a_heavy_tail_apart_and_a_sparse_count_in_order():
    rng = np.random.default_rng(0)
    heavy, sparse = rng.lognormal(0, 4, 1000), rng.poisson(0.05, 1000)
    values = np.column_stack([heavy, sparse, np.full(1000, 0.1), np.full(1000, np.nan)])
    scaling, values = Scaling.fit(values), torch.from_numpy(values)
    scaled = scaling(values).numpy()
    assert np.ptp(np.percentile(scaled[:, 0], [25, 75])) > 0.3
    assert scaled[sparse == 1, 1].min() > scaled[sparse == 0, 1].max()
    assert not scaled[:, 2:].any() and not scaling(values + 1)[:, 2:].any()


def test_a_manifest_is_its_folder_of_images(labs):
    images = sorted(labs.glob("lab_?/*/*.png"))
    lines = [
        f"..\\{p.relative_to(labs)},{p.parent.name},{p.parts[-3]},{p.stat().st_size}"
        for p in images
    ]
    Path("lists").mkdir()
    Path("lists/all.csv").write_text(
        "\n".join(["File,label,lab,bytes", *lines, "gone.png,,lab_c,1"])
    )
    model = crma.adapt("lists/all.csv", "lab_c", domain="lab", **QUICK)
    assert weights(model) == weights(crma.adapt(["lab_a", "lab_b"], "lab_c", **QUICK))
    assert model.summary["unused_columns"] == {"bytes": "the table lists images"}
    assert list(model.predict("lists/all.csv", target="lab_c")) == [*model.predict("lab_c"), ""]
    shutil.move("lists/all.csv", "all.csv")
    with pytest.raises(crma.CrmaError, match="A path must be absolute, or start from"):
        model.predict("all.csv")


def test_a_dry_run_shows_what_was_understood_and_writes_nothing(sheet, run_cli):
    before = contents(".")
    output = run_cli(f"{ADAPT} --dry-run").stdout
    ill = [str((clinic(seed)["Result"] == "ill").sum()) for seed in (0, 1)]
    assert ["ill", *ill] in [line.split() for line in output.splitlines()]
    assert "Dates       Seen" in output and "Expected time: about" in output
    assert contents(".") == before
    assert "Missing option '--out'" in run_cli("adapt a --target b", status=2).stderr


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--label reslt", "all.csv has no column reslt: it has Patient ID, Score"),
        ("--label reslt", "Did you mean Result?"),
        ("--target cc", "all.csv has no domain cc: it has a, b, c. Did you mean c?"),
        ("--domain sites", "Did you mean Site?"),
        ("--id patient", "Did you mean Patient ID?"),
        ("--label form", "one class only: B"),
        ("--domain income", "the limit is 200"),
        ("--missing wieght=0", "Did you mean Weight?"),
        ("--missing 0", "--missing must be COLUMN=VALUE"),
        ("--column ward=word", "with one of number, category"),
        ("--column ward=number", "row 1: the column Ward holds numbers, but has"),
        ("--ignore wart", "Did you mean Ward?"),
        ("--encoder compact", "no images or texts"),
        ("--image-size 64", "no images"),
    ],
)
def test_mistakes_get_a_message(sheet, run_cli, more, message):
    command = ADAPT.replace("--target c", "") if "--target" in more else ADAPT
    assert message in run_cli(f"{command} {more}", status=1).stderr
    assert not Path("run").exists()


def test_a_stray_word_among_numbers_is_named_with_its_fix(here, run_cli):
    table = clinics().reset_index(drop=True).astype({"Score": object})
    table.loc[170, "Score"] = "<0.1"
    table.to_csv("all.csv", index=False)
    for line in (ADAPT, f"{ADAPT} --dry-run"):
        output = run_cli(line, status=1).stderr
        assert "all.csv, row 171" in output and "--missing 'Score=<0.1'" in output
    run_cli(ADAPT, "--missing", "Score=<0.1")


def test_new_data_must_have_the_models_columns():
    with pytest.raises(crma.CrmaError, match=r"no column Score.*Did you mean Scores"):
        adapt().predict(clinic(3).rename(columns={"Score": "Scores"}))
    with pytest.raises(crma.CrmaError, match="No column of source_1 is left"):
        adapt(target=pd.DataFrame({"other": [1]}))


def test_columns_that_are_easily_mistaken():
    def extended(frame):
        rng = np.random.default_rng(len(frame["Ward"].sum()))
        return frame.assign(
            tick=np.where(rng.random(80) < 0.5, 1, np.nan),
            NO=rng.random(80),
            PatientNumber=rng.permutation(10**6)[:80],
            tags=[[1] * (1 + row % 3) for row in range(80)],
            record=[{"label": label} for label in frame["Result"]],
        )

    summary = adapt(extended).summary
    assert (summary["columns"]["tick"], summary["columns"]["NO"]) == ("category", "number")
    assert {"PatientNumber", "tags", "record"} < summary["unused_columns"].keys()
    with pytest.raises(crma.CrmaError, match="--missing 'Score=<1'"):
        adapt(
            lambda frame: frame.assign(
                Score=frame["Score"].astype(str).where(frame["Score"] > 1, "<1")
            )
        )


def test_a_target_that_is_written_otherwise_is_pointed_out(capsys):
    model = adapt()
    assert not capsys.readouterr().err
    for change, note in [
        ({"Ward": "north"}, "mostly values that no source has in Ward"),
        ({"Weight": clinic(2)["Weight"] / 1000}, "far from the sources' in Weight"),
        ({"Score": clinic(2)["Score"] / 1000}, "far from the sources' in Score"),
    ]:
        model.predict(clinic(2).assign(**change))
        assert note in capsys.readouterr().err
        adapt(target=clinic(2).assign(**change))
        assert f"The column {next(iter(change))} is left out" in capsys.readouterr().err
    model.predict(clinic(2).assign(Score=None))
    assert "nothing in Score" in capsys.readouterr().err
    with pytest.raises(crma.CrmaError, match="kg in source_2 and lb in the target"):
        adapt(
            lambda f: f.assign(Score=f["Score"].astype(str) + " kg"), clinic(2).assign(Score="9 lb")
        )


def test_whole_floats_are_one_class_with_or_without_an_empty_label():
    a, b = (frame.assign(Result=1.0 * (frame["Result"] == "ill")) for frame in map(clinic, (0, 1)))
    b.loc[0, "Result"] = np.nan
    assert crma.adapt([a, b], clinic(2), label="Result", **FAST).classes == ["0", "1"]


def test_a_target_in_memory_is_left_out_of_the_sources():
    frames = {name: clinic(seed) for seed, name in enumerate("abc")}
    model = crma.adapt(frames, frames["c"], label="Result", **FAST)
    assert model.summary["data"]["sources"].keys() == {"a", "b"}


def test_the_folder_that_manifests_list_does_not_give_the_targets_labels_away(labs):
    Path("data").mkdir()
    for lab in "abc":
        lines = ["file,label"]
        for path in sorted(labs.glob(f"lab_{lab}/*/*.png")):
            moved = Path("images", path.parent.name, lab + path.name)
            Path("data", moved).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, "data" / moved)
            lines.append(f"{moved},{path.parent.name}")
        Path(f"data/{lab}.csv").write_text("\n".join(lines))
    model = crma.adapt(sorted(Path("data").iterdir()), "data/c.csv", **QUICK)
    assert model.summary["data"]["sources"].keys() == {"a", "b"}
    model = crma.adapt("data/images", "data/c.csv", **QUICK)
    assert model.summary["data"]["sources"]["images"]["images"] == 72


@pytest.mark.parametrize("trained_on", [(False, True), (0, 1)])
def test_truths_and_codes_match_however_they_are_written(trained_on):
    def written(frame, truths, codes):
        sick, east = (frame["Result"] == "ill").astype(int), (frame["Ward"] == "east").astype(int)
        return frame.assign(flag=np.array(truths)[sick], zip=np.array(codes)[east])

    model = adapt(lambda frame: written(frame, trained_on, ("02139", "94110")))
    assert model.summary["columns"]["zip"] == "category"
    forms = [((0, 1), (2139, 94110)), (("No", "Yes"), ("02139", "94110"))]
    first, second = (model.predict_proba(written(clinic(3), *form)) for form in forms)
    assert (first == second).all()
    typed = adapt(lambda frame: written(frame, trained_on, ("1", "2")).astype({"zip": "category"}))
    assert typed.summary["columns"]["zip"] == "category"


def test_a_compressed_source_is_not_passed_over(sheet, run_cli):
    Path("a.parquet.gz").touch()
    line = "adapt a.parquet.gz sites/b.csv --target sites/c.csv --label result --dry-run"
    assert "Unpack it" in run_cli(line, status=1).stderr
    assert "with --domain" in run_cli("adapt all.csv --target c --dry-run", status=1).stderr


def test_paragraphs_are_text_however_often_they_repeat():
    notes = [f"note {n} says that all was well on the ward for the whole day" for n in range(20)]
    table = pd.DataFrame({"note": notes * 10, "age": [3, 7] * 100, "label": ["a", "b"] * 100})
    assert crma.adapt(table, table.copy(), dry_run=True, quiet=True).columns["note"] == "text"
