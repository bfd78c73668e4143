"""A table that is broken in an everyday way gets a right answer, or an honest one."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sheets import clinic

import crma
from crma.config.settings import Settings
from crma.diagnostics.checks import columns
from crma.encoders import defaults
from crma.io.discovery import find_domains
from crma.io.tables import kinds
from crma.pipeline import config
from crma.reporting import page, words

pytestmark = pytest.mark.usefixtures("few_candidates")

QUICK = {"only": "linear", "quiet": True}


def ward(seed, rows=200):
    """Glucose tells most about the label. Weight, height and waist go together."""
    rng = np.random.default_rng(seed)
    ill, build = rng.random(rows) < 0.5, rng.normal(size=rows)

    def noise():
        return rng.normal(size=rows)

    return pd.DataFrame(
        {
            "glucose": (100 + 35 * ill + 15 * noise()).round(1),
            "weight": (75 + 10 * build + 12 * ill + 4 * noise()).round(1),
            "height": (1.7 + 0.08 * build + 0.03 * noise()).round(3),
            "waist": (900 + 90 * build + 40 * noise()).round(),
            "age": rng.integers(20, 60, rows),
            "sex": rng.integers(2, size=rows),
            "label": np.where(ill, "ill", "well"),
        }
    )


def wards(change=lambda table: table):
    return {name: change(ward(seed)) for seed, name in enumerate("abc")}


def check(sources, target, **options):
    settings = Settings.of(options)
    domains = find_domains(sources, target, settings)
    specs = kinds.infer_columns(domains.sources, domains.target, settings)
    return columns.check(specs, domains.sources, domains.target, settings)


def findings(*arguments, **options):
    return [(f.check, f.status, *f.columns) for f in check(*arguments, **options).findings]


def run(sources, target, **options):
    """Return a model, after making sure that its interval does not start above the truth."""
    model = crma.adapt(sources, target.drop(columns="label"), **QUICK | options)
    accuracy = (model.predict(target) == target["label"]).mean()
    assert model.summary["estimated_accuracy"]["low"] <= accuracy + 0.02
    return model, accuracy


def with_outcome(table):
    return table.assign(follow_up=(table["label"] == "ill") * 1)


def entered(table, order):
    return table.assign(entered=pd.Timestamp("2024-01-01") + pd.to_timedelta(order, "D"))


@pytest.mark.parametrize("seed", range(10, 16))
@pytest.mark.parametrize("rows", [5, 25, 200])
def test_a_sound_table_raises_no_alarm(seed, rows):
    assert findings(wards(), ward(seed, rows)) == []


def test_a_target_of_one_class_raises_no_alarm():
    target = ward(9, 400)
    assert findings(wards(), target[target["label"] == "ill"]) == []
    assert run(wards(), ward(9))[0].summary["verdict"]["status"] == "ok"


@pytest.mark.parametrize(
    ("name", "factor", "offset"),
    [("glucose", 1 / 18, 0), ("weight", 2.2, 0), ("height", 100, 0), ("waist", 1, 5000)],
)
def test_a_column_in_other_units_is_left_out(name, factor, offset):
    target = ward(9).assign(**{name: lambda table: table[name] * factor + offset})
    model, accuracy = run(wards(), target)
    assert [item["columns"] for item in model.summary["checks"]] == [[name]]
    assert name in model.summary["unused_columns"] and accuracy > 0.75
    assert ("units", "ok", name) not in findings(wards(), target, columns={name: "number"})


def test_a_source_in_other_units_loses_that_column_alone():
    sources = wards()
    sources["b"]["glucose"] /= 18
    (finding,) = check(sources, ward(9)).findings
    assert (finding.source, finding.columns) == ("b", ["glucose"])
    assert "about 18 times smaller" in finding.text and run(sources, ward(9))[1] > 0.88


@pytest.mark.parametrize("code", [-999, 9999, -1, 0, -999.9, -888, -9])
def test_a_missing_code_is_taken_as_empty(code):
    target, gaps = ward(9), np.arange(200) % 10 < 3
    coded, empty = (target.assign(glucose=target["glucose"].mask(gaps, x)) for x in (code, None))
    model, _ = run(wards(), coded)
    assert findings(wards(), coded) == [("missing code", "ok", "glucose")]
    np.testing.assert_allclose(
        model.predict_proba(coded), run(wards(), empty)[0].predict_proba(empty), atol=1e-5
    )


def test_a_code_with_a_meaning_is_kept():
    def contacted(table):
        recent = (table["label"] == "ill") & (table["age"] < 40)
        return table.assign(days=np.where(recent, table["age"] - 20, 999))

    assert findings(wards(contacted), contacted(ward(9))) == []


def test_the_entries_of_an_array_are_checked_as_columns_are():
    def pair(table):
        return table.drop(columns="label").to_numpy(float), table["label"].to_numpy()

    x, y = pair(ward(9))
    x[:, 2] *= 100
    x[::3, 0] = -999
    model = crma.adapt([*map(pair, wards().values())], x, **QUICK)
    assert [item["columns"] for item in model.summary["checks"]] == [["x[0]"], ["x[2]"]]
    assert (model.predict(x) == y).mean() > 0.8


@pytest.mark.parametrize("cells", [0, [0] + [None] * 199, [0] * 197 + [1] * 3])
def test_an_outcome_column_that_the_target_lacks_is_left_out(cells):
    model, accuracy = run(wards(with_outcome), ward(9).assign(follow_up=cells))
    assert "follow_up" in model.summary["unused_columns"] and accuracy > 0.88


def test_an_outcome_column_that_looks_normal_is_kept_with_the_estimate_without_it():
    model, accuracy = run(wards(with_outcome), with_outcome(ward(9)))
    (finding,) = model.summary["checks"]
    without = run(wards(), ward(9), only="kernel")[0].summary["estimated_accuracy"]["value"]
    assert accuracy > 0.99 and finding["columns"] == ["follow_up"]
    assert finding["estimate_without"] == pytest.approx(without, abs=0.03)
    assert f"{finding['estimate_without']:.0%}" in finding["text"]


@pytest.mark.parametrize("as_seconds", [False, True])
def test_a_timestamp_that_follows_the_classes_is_left_out(as_seconds):
    def stamped(table, order):
        table = entered(table, order)
        return table.assign(entered=1.7e9 + 86_400.5 * order) if as_seconds else table

    sources = wards(lambda table: stamped(table.sort_values("label"), np.arange(200)))
    target = stamped(ward(9), np.arange(200))
    assert findings(sources, target) == [("timestamp", "ok", "entered")]
    assert findings(wards(lambda table: stamped(table, np.arange(200))), target) == []


def test_two_codes_that_are_numbered_otherwise_are_left_out():
    assert findings(wards(), ward(9).eval("sex = sex + 1")) == [("unseen values", "ok", "sex")]


@pytest.mark.parametrize("damage", ["noise", "shuffled", "header"])
def test_a_target_that_is_broken_as_a_whole_is_unreliable(damage, capsys):
    target, rng = ward(9), np.random.default_rng(0)
    names = [*target.columns[:-1]]
    target[names] = {
        "noise": rng.normal(size=(200, 6)),
        "shuffled": rng.permuted(target[names].to_numpy(), axis=0),
        "header": np.roll(target[names].to_numpy(), 1, axis=1),
    }[damage]
    model, _ = run(wards(), target)
    assert model.summary["verdict"]["status"] == "unreliable"
    assert "This run is unreliable" in capsys.readouterr().err
    assert model.predictions(target).confidence.mean() < 0.6


def test_the_estimate_does_not_rise_as_the_target_moves_away():
    def pair(seed, offset=0):
        rng = np.random.default_rng(seed)
        y = rng.integers(2, size=200)
        return rng.normal(size=(200, 6)) + 0.6 * y[:, None] + offset, y

    estimates = []
    for offset in (0, 1.5, 3, 6):
        x, y = pair(9, offset)
        model = crma.adapt([pair(0), pair(1)], x, steps=5, quiet=True)
        estimates.append(model.summary["estimated_accuracy"])
        assert estimates[-1]["low"] < (model.predict(x) == y).mean()
    values = [estimate["value"] for estimate in estimates]
    assert (np.diff(values) < 0.01).all() and estimates[-1]["low"] <= 0.5


def visits(seed, name, spell):
    """Ten nearly equal rows for each of 20 subjects, whose labels nothing else tells."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(20), 10)
    cells = rng.normal(size=(20, 8))[who] + 0.05 * rng.normal(size=(200, 8))
    table = pd.DataFrame(cells, columns=list("abcdefgh"))
    labels = np.array(["ill", "well"])[rng.integers(2, size=20)][who]
    return table.assign(**{name: [spell(seed, subject) for subject in who]}, label=labels)


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("patient", lambda site, i: i + 1),
        ("visit_id", lambda site, i: 1000 * site + 7 * i),
        ("who", lambda site, i: f"secret{site}x{i}"),
        ("contact", lambda site, i: f"secret{i}@example.org"),
        ("Name", lambda site, i: f"Anna Maria Secret{i}"),
        ("k", lambda site, i: i + 1),
    ],
)
def test_subjects_are_found_and_kept_together(name, spell):
    model, _ = run({"a": visits(0, name, spell)}, visits(1, name, spell), only="kernel")
    assert model.summary["unused_columns"] == {name: "identifies a subject"}
    assert model.summary["verdict"]["status"] != "unreliable"
    assert max(item["score"] for item in model.summary["verdict"]["rehearsals"]) < 0.9


def test_nothing_that_is_passed_on_holds_a_private_value(here):
    def private(table, site):
        doctor = [f"Secret{site}x{row // 3}" if row < 90 else "locum" for row in range(200)]
        return table.assign(doctor=doctor, case=[f"Secret{site}y{row}" for row in range(200)])

    sources = {name: private(table, name) for name, table in wards().items()}
    model = crma.adapt(sources, private(ward(9), "z"), id="case", out="run", **QUICK)
    model.export("run/model.onnx")
    assert model.summary["columns"]["doctor"] == "category"
    for name in ("model.json", "model.safetensors", "model.onnx", "report.html", "report.json"):
        assert b"secret" not in Path("run", name).read_bytes().lower(), name
    centres = json.loads(Path("run/model.json").read_text())["blueprint"]["inputs"]["scaling"]
    assert not np.isin(centres["centre"], pd.concat(sources.values()).select_dtypes("number")).any()

    numbers = ward(9).drop(columns="label")[["age", "glucose", "height", "sex", "waist", "weight"]]
    numbers.loc[::2, "glucose"] = -999
    feeds = {"numbers": numbers.to_numpy(float), "categories": np.full((200, 1), "locum", object)}
    exported = onnxruntime.InferenceSession("run/model.onnx").run(["probabilities"], feeds)[0]
    expected = model.predict_proba(numbers.replace(-999, np.nan).assign(doctor="locum"))
    np.testing.assert_allclose(exported, expected, atol=1e-4)


def test_a_finding_is_shown_everywhere(here, run_cli):
    for name, table in wards().items():
        table.to_csv(f"{name}.csv", index=False)
    ward(9).eval("glucose = glucose / 18").to_csv("t.csv", index=False)
    command, message = "adapt a.csv b.csv --target t.csv --set only=linear", "18 times smaller"
    assert message in run_cli(f"{command} --dry-run").stderr
    assert message in " ".join(run_cli(f"{command} --out run").stdout.split())
    assert message in Path("run/summary.json").read_text()
    assert message in Path("run/report.html").read_text()
    assert "estimated accuracy</span>" in Path("run/report.html").read_text()
    run_cli("evaluate run t.csv")
    assert "measured accuracy</span>" in Path("run/report.html").read_text()
    assert "Measured accuracy" in run_cli(f"{command} --out run").stdout


def test_new_data_is_checked_too():
    model, _ = run(wards(), ward(9))
    broken = ward(8).eval("glucose = glucose / 18").assign(age=None)
    broken.loc[3, "waist"] = -999
    faults = [(item.check, *item.columns) for item in model.predictions(broken).checks]
    assert faults == [("missing code", "waist"), ("units", "glucose"), ("dead column", "age")]
    assert not model.predictions(ward(8)).checks


@pytest.mark.parametrize(
    ("text", "languages"),
    [
        ("The kettle boils quickly, and it has never once leaked", []),
        ("Der Wasserkocher heizt schnell, und er ist noch nie ausgelaufen", ["German"]),
        ("กาต้มน้ำเดือดเร็วและไม่เคยรั่วเลยสักครั้ง", ["Thai"]),
    ],
)
def test_the_encoder_is_chosen_from_the_language(text, languages):
    texts = [f"{text} {i}" for i in range(40)]
    domains = find_domains([(texts, ["a", "b"] * 20)], texts, Settings())
    resolved = config.resolve(domains, Settings(device="cpu"), resolve_revision=lambda m: m)
    expected = defaults.MULTILINGUAL_ENCODER if languages else defaults.ENGLISH_ENCODER
    assert resolved.settings.encoder == expected
    assert all(name in f.text for f, name in zip(resolved.findings, languages, strict=True))


def test_paths_are_never_features(here):
    def listed(table, site):
        paths = [f"{site}/{label}/take {row}.mp4" for row, label in enumerate(table["label"])]
        return table.assign(path=paths)

    sources, target = {n: listed(t, n) for n, t in wards().items()}, listed(ward(9), "t")
    assert run(sources, target)[0].summary["unused_columns"] == {"path": "paths of files"}
    with pytest.raises(crma.CrmaError, match=r"lists files such as a/\w+/take 0.mp4"):
        crma.adapt(sources["a"][["path", "label"]], target[["path"]])
    Path(first := sources["a"]["path"][0]).parent.mkdir(parents=True)
    Path(first).touch()
    with pytest.raises(crma.CrmaError, match="add --ignore 'path'"):
        crma.adapt(sources["a"][["path", "age", "label"]], target)


@pytest.mark.parametrize(
    "form", ["{}/take{}.edf", "C:\\My Data\\{}\\take {}.avi", "https://example.org/{}/{}.wav?dl=1"]
)
def test_a_manifest_of_any_other_files_is_refused(form):
    table = ward(0)[["label"]]
    table["file"] = [form.format(label, row // 8) for row, label in enumerate(table["label"])]
    with pytest.raises(crma.CrmaError, match="lists files such as"):
        crma.adapt(table, table[["file"]])


def test_an_outcome_column_that_means_something_else_in_the_target_is_left_out():
    target = (
        ward(9)
        .assign(follow_up=np.random.default_rng(0).random(200) < 0.1)
        .astype({"follow_up": int})
    )
    assert findings(wards(with_outcome), target) == [("link", "ok", "follow_up")]
    rare = ward(9, 600).sort_values("label")[260:]
    assert ("link", "ok", "follow_up") not in findings(wards(with_outcome), with_outcome(rare))


@pytest.mark.parametrize("constant", [True, False])
def test_the_best_column_is_not_lost_for_a_fault_in_the_one_that_it_goes_with(constant):
    wards = "west" if constant else np.random.default_rng(0).choice(["east", "west"], 200)
    target = clinic(2, 200).assign(Ward=wards)
    checked = check([clinic(0, 200), clinic(1, 200)], target, label="Result")
    assert "Score" not in [variable.name for variable in checked.left_out]


@pytest.mark.parametrize(
    ("repeats", "expected"), [(60, [("missing code", "ok", "balance")]), (2, [])]
)
def test_a_code_among_a_columns_values_is_known_by_how_often_it_recurs(repeats, expected):
    rng = np.random.default_rng(0)

    def with_balance(table):
        balance = rng.normal(0, 5000, len(table)).round()
        return table.assign(balance=np.where(rng.random(len(table)) < 0.2, 0, balance))

    target = with_balance(ward(9))
    target.loc[: repeats - 1, "balance"] = -999
    assert findings(wards(with_balance), target) == expected


def pair(seed, fault=None):
    """A score that nearly tells the label, and one weaker column, which may be faulty."""
    rng = np.random.default_rng(seed)
    ill = rng.random(300) < 0.5
    other = 2 * ill + rng.normal(size=300)
    other = {None: other, "reversed": 2 - other, "shuffled": rng.permutation(other)}[fault]
    score, label = 4.5 * ill + rng.normal(size=300), np.where(ill, "ill", "well")
    body = ward(seed + 100, 300)[["weight", "height", "waist"]]
    return body.assign(score=score, other=other, label=label)


@pytest.mark.parametrize("fault", ["reversed", "shuffled"])
def test_where_either_of_two_columns_may_be_faulty_both_are_kept_and_named(fault):
    checked = check([pair(0), pair(1)], pair(9, fault))
    (finding,) = (item for item in checked.findings if item.check == "link")
    assert not checked.left_out and finding.status == "doubtful"
    assert "score goes with other" in finding.text


def test_a_leak_is_doubted_although_its_by_product_still_goes_with_it():
    rng = np.random.default_rng(0)

    def billed(table):
        return table.assign(cost=rng.normal(100 + 30 * table["follow_up"], 10))

    target = billed(ward(9, 400).assign(follow_up=rng.integers(2, size=400)))
    sources = wards(lambda table: billed(with_outcome(table)))
    assert ("link", "doubtful", "follow_up") in findings(sources, target)
    intact = findings(sources, billed(with_outcome(ward(9, 400))))
    assert intact == [("leak", "ok", "follow_up")]


def test_one_column_that_was_sorted_apart_is_doubted():
    target = ward(9, 400).assign(glucose=lambda table: np.sort(table["glucose"]))
    assert findings(wards(), target) == [("link", "doubtful", "glucose")]


def test_target_labels_hide_no_fault(here):
    target = ward(9).eval("glucose = glucose / 18")
    target[:30].assign(id=range(1, 31))[["id", "label"]].to_csv("known.csv", index=False)
    model = crma.adapt(wards(), target, target_labels="known.csv", **QUICK)
    assert "glucose" in model.summary["unused_columns"]


def test_a_category_survives_grouping_by_a_few_batches():
    def batched(table):
        return table.assign(smear=np.where(table["age"] > 40, "pos", "neg"), batch=table.index % 4)

    model, _ = run(wards(batched), batched(ward(9)), group="batch")
    assert model.spec.preprocessor.levels["smear"] == ["neg", "pos"]


def test_only_scores_on_the_target_lead_the_report(here):
    for name, table in (wards() | {"t": ward(9), "other": ward(8)}).items():
        table.to_csv(f"{name}.csv", index=False)
    model = crma.adapt(["a.csv", "b.csv"], "t.csv", out="run", **QUICK)
    leading = []
    for data in (here / "a.csv", "t.csv", "other.csv"):
        crma.report("run", costly=False, scores=model.evaluate(data))
        leading.append(
            (words.measured(model.summary, page.read_findings(Path("run"))) or {}).get("data")
        )
    assert leading == [None, "t.csv", "t.csv"]


def test_a_target_of_nearly_one_class_has_no_faulty_column():
    def site(seed, share):
        rng = np.random.default_rng(seed)
        ill = rng.random(800) < share
        table = pd.DataFrame(rng.normal(size=(800, 4)) + 2 * ill[:, None]).add_prefix("test ")
        fever = (rng.normal(size=800) + 3.5 * ill > 1.75).astype(int)
        return table.assign(fever=fever, label=np.where(ill, "ill", "well"))

    sources = {name: site(seed, 0.5) for seed, name in enumerate("abc")}
    for seed in range(3, 8):
        faults = {fault for fault, *_ in findings(sources, site(seed, 0.005))}
        assert faults <= {"leak"}
    assert ("dead column", "ok", "fever") in findings(sources, site(3, 0.5).assign(fever=0))


def test_a_measurement_that_repeats_is_not_taken_for_a_subject():
    def estate(seed):  # Each of 150 floor plans was built three times.
        rng = np.random.default_rng(seed)
        area = rng.choice(np.arange(600, 3000), 150, replace=False)
        label = np.where(area + rng.normal(0, 1100, 150) > 1800, "dear", "cheap")
        plans = pd.DataFrame({"area": area, "label": label})
        return pd.concat([plans] * 3).assign(age=rng.normal(size=450))

    assert not findings({name: estate(seed) for seed, name in enumerate("abc")}, estate(3))


def test_several_dead_columns_do_not_excuse_each_other():
    def billed(table):
        return table.assign(**dict.fromkeys(["fee", "tax"], table.age * (table.label == "ill")))

    found = findings(wards(billed), ward(3).assign(fee=0, tax=0))
    assert ("dead column", "ok", "fee", "tax") in found
