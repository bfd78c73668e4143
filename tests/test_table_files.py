"""A table gives the same model however it was saved, or a message that names the cause."""

import contextlib
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import weights
from sheets import FAST, clinic

import crma
from crma.config.settings import ReadOptions
from crma.io.tables import cells, dates, layout


def text(change=str, encoding="utf-8", suffix=".csv", **options):
    def save(frame, stem):
        Path(stem + suffix).write_bytes(
            change(frame.to_csv(index=False, **options)).encode(encoding)
        )
        return stem + suffix

    return save


def workbook(frame, stem):
    with pd.ExcelWriter(f"{stem}.xlsx") as book:
        notes = pd.DataFrame({"About": ["Exported from the ward system"]})
        notes.to_excel(book, sheet_name="Notes")
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"].write(0, 0, "Result")
    return f"{stem}.xlsx"


def parquet(frame, stem):
    pl.DataFrame(frame.to_dict("list"), nan_to_null=True).write_parquet(f"{stem}[1].parquet")
    return f"{stem}[1].parquet"


def json_lines(frame, stem):
    frame.to_json(f"{stem}.jsonl", orient="records", lines=True, date_format="iso")
    return f"{stem}.jsonl"


def shouting(frame, stem):
    loud = frame[frame.columns[::-1]].rename(columns=lambda name: f" {name.upper()} ")
    return text()(loud.assign(**{" WARD ": frame["Ward"].str.upper()}), stem)


def with_index(frame, stem):
    frame.to_csv(f"{stem}.csv")
    return f"{stem}.csv"


SAVERS = {
    "semicolons": text(sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"),
    "windows-1252": text(sep=";", decimal=",", encoding="cp1252", date_format="%d.%m.%Y"),
    "unicode-text": text(sep="\t", encoding="utf-16", suffix=".TSV", date_format="%m/%d/%Y"),
    "quoted-commas": text(decimal=",", date_format="%d %b %Y"),
    "title": text(lambda csv: "Ward report, 2021\nResult,all\n\n" + csv),
    "sep-line": text(lambda csv: "sep=|\n" + csv, sep="|"),
    "blank-rows": text(lambda csv: csv.replace("\n", "\n\n,,,\n", 9) + "\n \n"),
    "question-marks": text(na_rep="?"),
    "spaces": text(lambda csv: csv.replace(",", " , ").replace("\n", ",\n"), na_rep="N/A"),
    "total": text(lambda csv: csv + "Total,1,2,3,,,,\n"),
    "units": text(lambda csv: csv.replace("\n", "\n,points,(EUR),kg,,,,\n", 1)),
    "day-counts": lambda frame, stem: text()(
        frame.assign(Seen=(frame["Seen"] - pd.Timestamp("1899-12-30")).dt.days), stem
    ),
    "thousands": text(float_format=lambda number: f"{number:,}"),
    "shouting": shouting,
    "index": with_index,
    "excel": workbook,
    "parquet": parquet,
    "json-lines": json_lines,
    "pandas": lambda frame, _: frame,
    "pandas-nullable": lambda frame, _: frame.convert_dtypes().astype({"Ward": "category"}),
    "polars": lambda frame, _: pl.DataFrame(frame.to_dict("list")),
}


def trained(*savers):
    a, b, c = (save(clinic(seed), f"t{seed}") for seed, save in enumerate(savers))
    model = crma.adapt(
        {"a": a, "b": b}, c, label="result", encoding="cp1252", only="linear", report=False, **FAST
    )
    return weights(model), model.records["predictions.csv"], model.classes


@pytest.fixture(scope="module")
def clean_result(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("clean")):
        return trained(text(), text(), text())


@pytest.mark.parametrize("form", SAVERS)
def test_any_form_gives_the_clean_result(here, form, clean_result):
    assert trained(text(), SAVERS[form], SAVERS[form]) == clean_result


def column(content, name="x", suffix=".csv", **options):
    Path("t" + suffix).write_text(content, encoding="utf-8")
    return layout.read(Path("t" + suffix), "t", ReadOptions(**options), [name])


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("x;y\n1.234,5;a\n7;b", [1234.5, 7]),
        ("x;y\n1.234;0,5\n7;1", [1234, 7]),
        ("x;y\n1.234;0.5\n7;1", [1.234, 7]),
        ("x;y\n1 234,5;a\n\N{MINUS SIGN}2;b", [1234.5, -2]),
        ('x,y\n"1,234",a\n(12),b\n3-,c', [1234, -12, -3]),
        ("x,y\n$5,a\n-$1.50,b\n#N/A,c\n-,d", [5, -1.5, math.nan, math.nan]),
        ("x,y\n5 kg,a\n6.5 kg,b", [5, 6.5]),
        ("x,y\n1e3,a\n-Infinity,b\n?,c", [1000, -math.inf, math.nan]),
    ],
)
def test_numbers(here, written, values):
    np.testing.assert_array_equal(cells.numbers(column(written), "x"), values)


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=8),
    st.sampled_from([(".", ","), (".", ""), (",", "."), (",", " "), (".", "'"), (",", "")]),
)
def test_any_convention_of_numbers_reads_back(cents, marks):
    table = str.maketrans({".": marks[0], ",": marks[1]})
    frame = pd.DataFrame({"x": [f"{n / 100:,.2f}".translate(table) for n in cents]})
    read = cells.numbers(layout.read(frame, "t", ReadOptions()), "x")
    assert read.tolist() == [n / 100 for n in cents]


@pytest.mark.parametrize(
    "written",
    ["1970-02-13 12:00", "1970/2/13T12:00:00.0Z", "13.02.70 12:00", "2/13/1970 12:00 PM",
     "13-Feb-1970 12:00:00+01:00", "February 13th, 1970 12:00"],
)  # fmt: skip
def test_dates(here, written):
    assert dates.days(column(f"x;y\n{written};1"), "x").tolist() == [43.5]


def test_what_is_ambiguous_is_asked_about(here):
    with pytest.raises(crma.CrmaError, match=r"row 2: 1\.234 .* 1\.234 or 1234.*--decimal"):
        cells.numbers(column("x;y\n7;a\n1.234;b"), "x")
    assert cells.numbers(column("x;y\n1.234;b", decimal="comma"), "x") == [1234]
    with pytest.raises(crma.CrmaError, match=r"row 1: 01/02/1970.*--dates"):
        dates.days(column("x,y\n01/02/1970,a"), "x")
    assert dates.days(column("x,y\n01/02/1970,a", dates="day-first"), "x") == [31]
    assert dates.days(column("x,y\n01/02/1970,12/31/1970"), "x") == [1]


def test_texts_keep_their_separators_quotes_and_lines(here):
    assert column('x\n"a, ""b""\nc"\nd, e; f\n').columns["x"].to_list() == ['a, "b"\nc', "d, e; f"]
    plain = column('x\ty\n"Good" buy\t1\n', suffix=".tsv")
    assert plain.columns["x"].to_list() == ['"Good" buy']


def test_json_may_be_one_list_and_nested(here):
    records = [{"x": 1.0, "Site": {"name": "a"}}, {"X": None, "v": [1, 2]}]
    table = column(json.dumps(records, indent=1), suffix=".json")
    assert table.columns["x"].to_list() == ["1.0", None] and "site.name" in table.columns
    np.testing.assert_array_equal(table.columns["v"], [[np.nan, np.nan], [1, 2]])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "no rows"),
        ("t.csv", b"x,label\n", "no rows"),
        ("t.csv", b"x,label\n1,a\n1,5,b\n", "row 2, has 3 cells"),
        ("t.csv", b'x,label\n"1,a\n2,b\n', "quote that is not closed"),
        ("t.csv", b"x,X,label\n1,2,a\n", "two columns called X"),
        ("t.csv", bytes(range(256)) * 9, r"t\.csv"),
        ("t.csv", "x,label\n1,año\n".encode("cp1252"), "--encoding cp1252"),
        ("t.jsonl", b'{"x": 1}\n{"x": \n', "line 3.*one JSON object a line"),
        ("t.jsonl", b"3\n", "not an object"),
        ("t.parquet", b"nothing", "cannot be read"),
        ("t.xlsx", b"nothing", "cannot be read"),
        ("t.npz", b"PK\x03\x04", "cannot be read"),
        ("t.npy", b"\x93NUMPY\x01\x00\x11\x00{b'a': 1, 'b': 2}", "header is damaged"),
    ],
)
def test_a_damaged_file_is_named(here, name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(crma.CrmaError, match=message) as raised:
        crma.adapt(name, clinic(0))
    assert name in str(raised.value)


def test_a_bug_in_a_reader_is_not_reported_as_damage(here, monkeypatch):
    monkeypatch.setattr("crma.io.tables.values.make_table", lambda *_: int("bug"))
    with pytest.raises(ValueError, match="invalid literal"):
        column("x,y\n1,2")


def test_an_array_of_objects_is_never_unpickled(here):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    np.savez("t.npz", X=np.zeros((1, 2)), y=np.array([Trap()]))
    with pytest.raises(crma.CrmaError, match=r"y\.astype\(str\)"):
        crma.adapt("t.npz", np.zeros((1, 2)))
    assert not Path("ran").exists()


def test_sheets_may_be_domains(here):
    with pd.ExcelWriter("all.xlsx") as book:
        for seed, name in enumerate("abc"):
            clinic(seed).to_excel(book, sheet_name=name, index=name == "c")
    with pytest.raises(crma.CrmaError, match=r"several sheets.*all\.xlsx/a"):
        crma.adapt("all.xlsx", clinic(2), label="result")
    sheets = ["all.xlsx/a", "all.xlsx/b"], "all.xlsx/c"
    model = crma.adapt(*sheets, label="result", only="linear", **FAST)
    assert weights(model) == trained(text(), text(), text())[0]


def test_a_merged_cell_holds_for_all_its_rows(here):
    table = pd.DataFrame({"site": list("aabb"), "n": [1, 2, 3, 4], "x": 0}).set_index(["site", "n"])
    table.to_excel("t.xlsx", startrow=1, startcol=2, merge_cells=True)
    columns = layout.read(Path("t.xlsx"), "t", ReadOptions(), ["x"]).columns
    assert columns["site"].to_list() == [*"aabb"]


def test_a_row_that_only_starts_like_a_rule_is_data(here):
    assert len(column(f"x\n{'*' * 200} spoiler\n-----\nfine\n```\n")) == 2
