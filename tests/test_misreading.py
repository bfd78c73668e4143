"""Nothing is dropped or misread in silence."""

import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
import xlsxwriter
from pictures import rows
from PIL import Image
from sheets import clinic

import crma
from crma.config.settings import Settings
from crma.io.decode import Framing, decode, decode_all
from crma.io.discovery import find_domains
from crma.io.tables import kinds, layout
from crma.modalities import ReadContext
from crma.pipeline import config
from crma.progress import Reporter
from crma.training import devices

pytestmark = pytest.mark.usefixtures("few_candidates")

QUICK = {"only": "linear", "quiet": True, "label": "Result"}
CPU = torch.device("cpu")


def column_kinds(*tables):
    target = clinic(9).assign(**dict.fromkeys(tables[0], 1))
    domains = find_domains(list(tables), target, Settings(label="Result"))
    return {
        c.name: c.kind for c in kinds.infer_columns(domains.sources, domains.target, Settings())
    }


def read(text):
    Path("t.csv").write_text(text)
    return layout.read(Path("t.csv"), "t.csv", Settings())


@pytest.mark.parametrize(
    "words",
    [
        "a.csv --target b.csv --target c.csv",
        "a.csv --target b.csv c.csv",
        "--target t1.csv t2.csv a.csv",
        "--target new/b.csv new/c.csv a.csv",
    ],
)
def test_a_second_target_is_refused(words, here, run_cli):
    assert "A run has one target" in run_cli(f"adapt {words} --out run", status=1).stderr


def test_sources_may_follow_the_target(here, run_cli):
    for seed, name in enumerate("abc"):
        clinic(seed).to_csv(f"{name}.csv", index=False)
    result = run_cli("adapt --label Result --dry-run --target c.csv a.csv b.csv")
    assert "a (80), b (80)" in result.stdout


def test_a_name_that_ends_in_id_is_no_id():
    amounts = np.random.default_rng(0).permutation(9000)[:80]
    kind_of = column_kinds(clinic(0).assign(amount_paid=amounts, encounterid=amounts))
    assert (kind_of["amount_paid"], kind_of["encounterid"]) == ("number", "unused")


def test_a_row_counter_is_left_out_even_if_a_source_is_tiny():
    tables = clinic(0).assign(n=range(80)), clinic(1, 6).assign(n=range(6))
    assert column_kinds(*tables)["n"] == "unused"


def test_chance_matches_are_not_copies():
    def narrow(seed, size):
        cells = np.random.default_rng(seed).integers(25, size=(size, 3))
        return pd.DataFrame(cells, columns=list("abc")).assign(Result=cells.sum(1) > 36)

    assert crma.adapt(narrow(0, 3000), narrow(1, 200), **QUICK).summary["verdict"]["copies"] == 0


@pytest.mark.parametrize(
    ("last", "kept"),
    [("Total,4,1.5", True), ("Total,60,7.5", False), ("Total,,", False), ("Total,,small", True)],
)
def test_a_last_row_is_a_total_only_if_it_adds_up(last, kept, here):
    assert len(read(f"brand,price,size\nArco,10,2\nBolt,20,3\nCrest,30,2.5\n{last}\n")) == 3 + kept


@pytest.mark.parametrize(
    ("first", "kept"),
    [("unknown,,", True), ("Acme,,", True), (",pending,", True), (",EUR,kg", False)],
)
def test_a_first_row_is_dropped_only_if_it_gives_units(first, kept, here):
    assert len(read(f"brand,price,size\n{first}\n7up,10,2\n3M,20,3\n5ive,30,2.5\n")) == 3 + kept


def test_a_whole_number_is_one_class_however_a_file_spells_it(here):
    for name, labels in (("a", ["0", "1"]), ("b", ["0.0", "1.0"])):
        table = clinic(ord(name) - 97)
        table.assign(Result=np.where(table["Result"] == "ill", *labels)).to_csv(f"{name}.csv")
    model = crma.adapt(["a.csv", "b.csv"], clinic(2), **QUICK)
    assert model.classes == ["0", "1"] and model.evaluate("b.csv").accuracy > 0.8


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ('"x","label"\n1,"EU"\n2,NA\n3,"NA"\n4,"a,\nNA,b"\n', ["EU", "NA", "a,\nNA,b"]),
        ("x,label\n1,EU\n2,NA\n", ["EU", "NA"]),
        ("x,label\n1,0\n2,NA\n3,1\n", ["0", "1"]),
    ],
)
def test_na_is_a_class_only_where_it_is_written_as_one(text, labels, here):
    assert layout.with_labels(read(text), Settings()).labels == labels


@pytest.mark.parametrize("kind", ["measurement", "count", "age"])
def test_a_quantity_is_not_taken_for_classes(kind):
    rng = np.random.default_rng(0)
    drawn = {
        "measurement": rng.lognormal(size=400).round(1),
        "count": rng.geometric(0.25, 400),
        "age": rng.normal(50, 12, 400).round(),
    }
    table = clinic(0, 400).assign(Result=drawn[kind])
    domains = find_domains(table, clinic(1), Settings(label="Result"))
    assert domains.regression and "--task classification" in domains.notes[0]
    settings = Settings(label="Result", task="classification")
    assert not find_domains(table, clinic(1), settings).regression


def test_many_numbered_classes_are_classes():
    table = clinic(0, 400).assign(Result=np.random.default_rng(0).integers(40, size=400))
    domains = find_domains(table, clinic(1), Settings(label="Result"))
    assert len(domains.classes) == 40 and "--task regression" in domains.notes[0]


def test_tags_in_another_order_are_one_class():
    table = clinic(0).assign(Result=["a", "b", "a;b", "b;a"] * 20)
    model = crma.adapt(table, clinic(1), **QUICK)
    assert model.classes == ["a", "a;b", "b"]
    assert "one label a sample" in model.summary["checks"][0]["text"]


def test_a_file_that_cannot_be_read_is_refused_by_its_cause(here):
    Path("a.arff").write_text("@relation a")
    Path("bare.csv").write_text("58,1,1,0\n32,1,3,1\n")
    Path("unique.csv").write_text("58,2,1,0\n32,1,3,1\n")
    Path("a.rds").touch()
    for name, cause in {
        "a.rds": "cannot read this type of file",
        "a.arff": "no line @data",
    }.items():
        with pytest.raises(crma.CrmaError, match=cause):
            crma.adapt(name, clinic(0))
    for name in ("bare.csv", "unique.csv"):
        with pytest.raises(crma.CrmaError, match="seems to have no header"):
            crma.adapt(name, clinic(0))


def test_an_empty_domain_column_is_named_as_the_cause(here):
    clinic(0).assign(Site=None).to_csv("t.csv")
    with pytest.raises(crma.CrmaError, match=r"--domain column of t\.csv is empty"):
        crma.adapt("t.csv", "north", domain="Site", **QUICK)


def test_a_chart_sheet_is_passed_over(here):
    with xlsxwriter.Workbook("t.xlsx") as book:
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=rows!$A$2:$A$3"})
        book.add_chartsheet("chart").set_chart(chart)
        pl.DataFrame({"size": [4, 5], "label": ["a", "b"]}).write_excel(book, "rows")
    table = layout.read(Path("t.xlsx"), "t.xlsx", Settings())
    assert layout.with_labels(table, Settings()).labels == ["a", "b"]


def test_no_damage_to_a_parquet_file_ends_the_process(here):
    pl.DataFrame({"x": [1.5, None, 3.0] * 9, "label": ["a", "b", "c"] * 9}).write_parquet(
        "whole.parquet", compression="uncompressed"
    )
    whole, refused = Path("whole.parquet").read_bytes(), 0
    for i in range(0, len(whole), 2):
        Path("t.parquet").write_bytes(whole[:i] + bytes([whole[i] ^ 0x81]) + whole[i + 1 :])
        try:
            layout.read(Path("t.parquet"), "t.parquet", Settings())
        except crma.CrmaError as error:
            refused += "t.parquet" in str(error)
    assert refused > 50


def test_known_labels_stand_in_the_predictions_even_if_all_are_of_a_new_class(here):
    Path("known.csv").write_text("id,label\n" + "".join(f"{row},rare\n" for row in range(1, 6)))
    model = crma.adapt(
        [clinic(0), clinic(1)], clinic(2), target_labels="known.csv", out="run", **QUICK
    )
    assert "rare" in model.classes
    first = rows("run/predictions.csv")[:5]
    assert {(row["label"], row["confidence"]) for row in first} == {("rare", "1.0000")}


def deep_pixels(*tops):
    """Write a domain for each top value, and return the pixels of each as a network gets them."""
    for i, top in enumerate(tops):
        for name, share in (("dark", 0.05), ("bright", 1)):
            Path(f"d{i}/{name}").mkdir(parents=True)
            values = np.full((16, 16), top * share, np.uint16)
            values[0, 0] = 65_535 if i else values[0, 0]  # a hot pixel
            Image.fromarray(values).save(f"d{i}/{name}/1.png")
    *sources, target = (f"d{i}" for i in range(len(tops)))
    raw = find_domains(sources, target, Settings())
    resolved = config.resolve(raw, Settings(image_size=16, device="cpu"))
    domains = [*resolved.sources.values(), raw.target]
    read = resolved.preprocessor.read_all(domains, ReadContext(Reporter(True), CPU))
    return [sorted(domain.values[:, 8, 8, 0].tolist()) for domain in read], resolved.findings


def test_a_domain_has_one_white_level(here):
    assert deep_pixels(4095, 4095) == ([[13, 255], [13, 255]], [])


def test_domains_share_a_white_level_unless_their_bit_depths_differ(here):
    pixels, (finding,) = deep_pixels(4000, 4200, 65_535)
    assert pixels == [[6, 125], [7, 131], [13, 255]] and finding.check == "bit depth"


def test_16_bit_colour_keeps_its_low_byte(here):
    def chunk(name, content):
        checksum = struct.pack(">I", zlib.crc32(name + content))
        return struct.pack(">I", len(content)) + name + content + checksum

    lines = (b"\0" + struct.pack(">3H", 4095, 2048, 160) * 4) * 4
    header = struct.pack(">IIBBBBB", 4, 4, 16, 2, 0, 0, 0)
    parts = [chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(lines)), chunk(b"IEND", b"")]
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    assert decode("a.png", Framing(4))[0, 0].tolist() == [255, 128, 10]


def test_a_fourth_band_is_not_thrown_away(here):
    Image.new("RGBX", (8, 8)).save("bands.tif")
    Image.new("RGBA", (8, 8)).save("alpha.tif")
    assert decode_all(["bands.tif", "alpha.tif"], Framing(8)).unreadable == {
        0: "it has 4 bands, and the model takes 3"
    }


def test_bf16_tensors_are_read():
    x = torch.randn(40, 3).bfloat16()
    assert len(crma.adapt((x, x[:, 0] > 0), x, only="linear", quiet=True).predict(x)) == 40


def test_a_gpu_that_pytorch_cannot_run_is_passed_over(monkeypatch, capsys):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nand more")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail)
    assert devices.select() == CPU and "no kernel image" in capsys.readouterr().err
    with pytest.raises(crma.CrmaError, match="--device cpu"):
        devices.select("cuda")


def test_output_survives_a_code_page(here):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "CRMA_CACHE": "病院"}
    command = [sys.executable, "-m", "crma", "cache"]
    done = subprocess.run(command, env=environment, capture_output=True)
    assert done.returncode == 0 and b"\\u75c5" in done.stdout
