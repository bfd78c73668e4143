"""`crma review`, scoring its file, and training on a few of the target's labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pictures import QUICK_FLAGS, rows
from scipy.stats import binom, hypergeom
from sheets import clinic, clinics

import crma
from crma.io import review
from crma.tasks.metrics import binomial_interval

ADAPT = "adapt all.csv --domain Site --target c --label Result --set only=trees"


@pytest.fixture
def reviewed(here, run_cli):
    """A run, and its review of 30 rows, filled in with the truth."""
    table = clinics()
    table.loc[table["Site"] == "c", "Score"] += 1.5  # so that some labels are wrong
    table.to_csv("all.csv", index=False)
    run_cli(f"{ADAPT} --out run")
    output = run_cli("review run -n 30").output
    blank = pd.read_csv("review.csv")
    filled = blank.assign(label=table["Result"].to_numpy()[blank["id"] - 1])
    filled.to_csv("filled.csv", index=False)
    return output, blank, filled


def test_a_review_shows_the_samples_and_hides_every_label(reviewed, run_cli):
    output, blank, _ = reviewed
    assert len(blank) == blank["id"].nunique() == 30 and blank["id"].between(161, 240).all()
    assert blank["label"].isna().all() and not {"Result", "confidence"} & {*blank}
    assert list(blank["Patient ID"]) == [f"P2{row - 161:03}" for row in blank["id"]]
    assert "at worst ±19" in output
    assert "already exists" in run_cli("review run", status=1).output


def test_a_filled_review_scores_the_runs_labels_however_it_is_saved(reviewed, run_cli):
    _, _, filled = reviewed
    predicted = {int(row["id"]): row["label"] for row in rows("run/predictions.csv")}
    right = int((filled["id"].map(predicted) == filled["label"]).sum())
    filled.assign(label=filled["label"].str.upper(), id="x")[::-1].to_csv(
        "odd.csv", sep=";", index=False
    )
    filled.to_excel("book.xlsx", index=False)
    filled[["id", "label"]].to_csv("bare.csv", index=False)
    Path("all.csv").unlink()
    for name in ("filled.csv", "odd.csv", "book.xlsx", "bare.csv"):
        scores = json.loads(run_cli(f"evaluate run {name} --json").stdout)
        assert 0 < right < 30 and scores["accuracy"] == right / 30
        assert (scores["low"], scores["high"]) == binomial_interval(right, 30)
    assert "only ids" in run_cli("review run --out ids.csv").output


def test_a_review_that_is_blank_partial_or_of_another_target_says_so(reviewed, run_cli):
    _, _, filled = reviewed
    assert "Fill in" in run_cli("evaluate run review.csv", status=1).output
    filled.assign(label=filled["label"][:20]).to_csv("part.csv", index=False)
    assert "no label in 10 rows" in run_cli("evaluate run part.csv").output
    run_cli(ADAPT.replace("target c", "target b") + " --out other")
    assert "for this target" in run_cli("evaluate other filled.csv", status=1).output


def test_labels_that_are_trained_on_never_score_the_model(reviewed, run_cli):
    _, _, filled = reviewed
    run_cli(f"{ADAPT} --target-labels filled.csv --out taught")
    before, after = (crma.load(run).evaluate("all.csv") for run in ("run", "taught"))
    assert (after.samples, after.trained_on, before.samples) == (50, 30, 80)
    assert after.accuracy > before.accuracy and len(rows("taught/predictions.csv")) == 80
    assert crma.load("taught").summary["data"]["sources"][review.TARGET_LABELS]["rows"] == 30
    assert "trained on every" in run_cli("evaluate taught filled.csv", status=1).output
    others = crma.load("taught").review(500).ids
    assert len(others) == 50 and not {*others} & {*filled["id"].astype(str)}


def test_images_that_are_trained_on_are_left_out_under_any_name(labs, run_cli):
    Path("few.csv").write_text("id,label\nbar/bar00.png,bar\ndot/dot03.png,Dot\n")
    run_cli(f"adapt lab_a lab_b --target lab_c --target-labels few.csv --out run {QUICK_FLAGS}")
    shutil.copytree("lab_c", "checked")
    Path("checked/bar/bar00.png").rename("checked/bar/renamed.png")
    scores = crma.load("run").evaluate("checked")
    assert (scores.samples, scores.trained_on) == (34, 2)
    run_cli("review run -n 5")
    assert all(Path(row["image"]).is_file() for row in rows("review.csv"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label\n1,ill\n999,well\n", r"\(999\) cannot be matched"),
        ("id,label\n1,ill\n1,well\n", "two labels"),
        ("id,label\n1,yes\n2,no\n", "No source has the labels"),
        ("id,label\n1,ill\n2.0,wel\n", "No source has the labels wel "),
        ("row,label\n1,ill\n", "no column id"),
    ],
)
def test_bad_target_labels_are_refused(here, content, message):
    Path("few.csv").write_text(content)
    with pytest.raises(crma.CrmaError, match=message):
        crma.adapt(clinic(0), clinic(1), label="Result", target_labels=Path("few.csv"))


@pytest.mark.parametrize("size", [10, 30, 100])
def test_intervals_cover_at_their_stated_rate(size):
    counts = np.arange(size + 1)
    low, high = np.array([binomial_interval(right, size) for right in counts]).T
    for truth in np.linspace(0, 1, 101):
        holds = (low <= truth) & (truth <= high)
        assert binom.pmf(counts, size, truth)[holds].sum() >= 0.95
        assert hypergeom.pmf(counts, 200, round(200 * truth), size)[holds].sum() >= 0.95


def test_drawn_reviews_cover_in_simulation():
    right = np.arange(500) < 400  # All errors are at the end.
    covered = []
    for seed in range(400):
        low, high = binomial_interval(right[review.at_random(range(500), seed)[:50]].sum(), 50)
        covered.append(low <= 0.8 <= high)
    assert 0.95 <= np.mean(covered) < 1


def test_a_review_belongs_to_one_target_in_one_order(here, run_cli):
    for seed in range(3):
        clinic(seed).to_csv(f"{seed}.csv", index=False)
    for seed in (1, 2):
        run_cli(f"adapt 0.csv --target {seed}.csv --label Result --set only=linear --out run{seed}")
    run_cli("review run1")
    pd.read_csv("review.csv").assign(label="ill").to_csv("review.csv", index=False)
    assert "for this target" in run_cli("evaluate run2 review.csv", status=1).output
    line = "adapt 0.csv --label Result --target-labels review.csv --dry-run --target"
    assert "for this target" in run_cli(f"{line} 2.csv", status=1).output
    run_cli(f"{line} 1.csv --group Ward")
    assert "is the data" in run_cli("review run1 --out 1.csv --overwrite", status=1).output
    clinic(1)[::-1].to_csv("1.csv", index=False)
    assert "has changed" in run_cli("review run1 --out later.csv").output


@pytest.mark.parametrize(
    ("names", "typed"), [(("'a", "=b"), ("'a", "'=b")), (("01", "02"), ("1", "2"))]
)
def test_labels_survive_a_spreadsheet(here, names, typed):
    def table(seed, classes):
        return clinic(seed).replace({"Result": dict(zip(("ill", "well"), classes, strict=True))})

    model = crma.adapt(table(0, names), table(1, names), label="Result", only="linear", quiet=True)
    pd.DataFrame({"id": range(1, 81), "label": table(1, typed)["Result"]}).to_csv(
        "a.csv", index=False
    )
    assert model.evaluate("a.csv").accuracy == model.evaluate(table(1, names)).accuracy > 0.8


def test_a_column_called_id_is_not_taken_for_row_numbers(here):
    source, target = (clinic(seed).assign(id=range(80, 0, -1)) for seed in (0, 1))
    Path("few.csv").write_text("id,label\n1,ill\n2,well\n")
    options = {"label": "Result", "only": "linear", "quiet": True}
    with pytest.raises(crma.CrmaError, match="--id id"):
        crma.adapt(source, target, target_labels="few.csv", **options)
    with pytest.raises(crma.CrmaError, match="--id id"):
        crma.adapt(source, target, **options).evaluate("few.csv")
    model = crma.adapt(source, target, target_labels="few.csv", id="id", **options)
    assert model.evaluate(target).trained_on == 2  # whether or not their labels agree
