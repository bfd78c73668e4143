"""Files as people publish them, and Python's other containers. Each must read as the plain one."""

import bz2
import gzip
import lzma
import zipfile
from compression import zstd
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pydicom
import pyreadstat
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat
from shifts import cloud
from waves import PLAIN

import crma
from crma.config.settings import ReadOptions, Settings
from crma.io import bands
from crma.io.decode import Framing, decode, decode_all
from crma.io.discovery import find_domains
from crma.io.tables import cells, layout

TABLE = pd.DataFrame(
    {"dose": [0.5, np.nan, 2.25, 7], "ward": [*"xyxy"], "label": ["ill", "well", "well", "ill"]}
)
CSV = TABLE.to_csv(index=False).encode()
ARFF = "@relation r\n@attribute dose numeric\n@attribute ward {x,y}\n@attribute label {ill,well}\n"


def read(name, **given):
    options = ReadOptions(**given)
    return layout.with_labels(layout.read(Path(name), name, options), options)


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("inner.csv", CSV)
        archive.writestr("__MACOSX/._inner.csv", "x")


def coded(write):
    codes = TABLE.assign(label=[1, 2, 2, 1])
    labels = {"label": {1: "ill", 2: "well"}, "dose": {7: "the most"}}
    return lambda path: write(codes, path, variable_value_labels=labels)


def text(content):
    return lambda path: Path(path).write_text(content)


WRITERS = {
    **{
        f"t.csv.{suffix}": lambda path, module=module: Path(path).write_bytes(module.compress(CSV))
        for suffix, module in {"GZ": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}.items()
    },
    "t.csv.zip": zipped,
    "spaces.txt": text(TABLE.to_string(index=False)),
    "r.txt": text(
        '"dose" "ward" "label"\n"1" 0.5 "x" "ill"\n"2" NA "y" "well"\n"3" 2.25 "x" "well"\n'
        '"4" 7 "y" "ill"\n'
    ),
    "t.arff": text(f"{ARFF}@data\n{TABLE.to_csv(index=False, header=False, na_rep='?')}"),
    "numpy.txt": text("# " + TABLE.to_string(index=False)),
    "t.sav": coded(pyreadstat.write_sav),
    "t.dta": coded(pyreadstat.write_dta),
    "t.xpt": lambda path: pyreadstat.write_xport(TABLE, path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_reads_as_its_plain_csv_and_a_cut_one_is_refused(name, here):
    WRITERS[name](name)
    table = read(name)
    np.testing.assert_array_equal(cells.numbers(table, "dose"), TABLE["dose"])
    assert cells.texts(table.columns["ward"]) == [*"xyxy"] and table.labels == [*TABLE["label"]]
    Path(name).write_bytes(Path(name).read_bytes()[:14])
    with pytest.raises(crma.CrmaError, match=name):
        read(name)


@pytest.mark.parametrize(("label", "order"), [(None, [0, 1, 2]), ("c1", [2, 0, 1])])
def test_a_table_with_no_header_matches_a_target_with_no_labels(label, order, here):
    table = pd.DataFrame({"a": range(0, 60, 3), "b": 0.5, "y": [0, 1] * 10})
    table.iloc[:, order].to_csv("a.data", header=False, index=False)
    table[["a", "b"]].to_csv("b.data", header=False, index=False, sep=" ")
    with pytest.raises(crma.CrmaError, match="--no-header"):
        find_domains("a.data", "b.data", Settings())
    found = find_domains("a.data", "b.data", Settings(header=False, label=label))
    assert found.sources["a"].labels == ["0", "1"] * 10 and len(found.target.columns) == 2
    for key, column in found.target.columns.items():
        assert column.equals(found.sources["a"].columns[key])


def test_sentences_are_not_split_at_their_spaces(here):
    Path("t.txt").write_text("text\nred shoe\nblue hat\nbig box\nold car\n")
    assert layout.read(Path("t.txt"), "", ReadOptions(), ["text"]).columns["text"][0] == "red shoe"
    Path("t.txt").write_text("review text\nvery good\nnot bad\nquite poor\n")
    assert [*layout.read(Path("t.txt"), "", ReadOptions(), ["review text"]).names] == [
        "review text"
    ]


def test_sparse_files_get_one_width(here):
    Path("a.svm").write_text("+1 1:2 3:4\n-1 2:1\n" * 10)
    Path("b.txt").write_text("+1 1:3 5:1\n-1 2:2 4:1\n" * 10)
    Path("c.libsvm").write_text("0 1:2\n0 2:1\n" * 10)
    model = crma.adapt(["a.svm", "b.txt"], "c.libsvm", **PLAIN)
    Path("wider.svm").write_text("0 2:1 9:1\n")
    assert (
        model.predict("c.libsvm").tolist()[:2] == ["1", "-1"] == ["1", *model.predict("wider.svm")]
    )


def test_matlab_and_one_hot_labels(here):
    x, y = np.random.default_rng(0).random((6, 4)), np.array([0, 2, 1] * 2)
    savemat("row.mat", {"fts": x, "labels": y, "about": {"rate": 3}})
    savemat("cells.mat", {"X": x, "y": y.astype(str).astype(object)[:, None]})
    np.savez("hot.npz", X=x, y=np.eye(3)[y])
    for name in ("row.mat", "cells.mat", "hot.npz"):
        assert read(name).labels == [*"021021"] and (read(name).columns["x"] == x).all()
    pd.DataFrame(np.eye(3)[y], columns=[*"ABC"]).assign(dose=x[:, 0]).to_csv("hot.csv", index=False)
    table = read("hot.csv", label="a,b,c")
    assert table.labels == [*"ACBACB"] and [*table.columns] == ["dose"]
    savemat("turned.mat", {"X": x.T, "y": y})
    pd.DataFrame(x.T, [*"pqrs"], [*"UVWXYZ"]).to_csv("turned.csv")
    for name in ("turned.mat", "turned.csv"):
        with pytest.raises(crma.CrmaError, match="transpose"):
            read(name)


def test_a_list_of_paths_keeps_its_first_line_and_its_spaces(here):
    Path("list.txt").write_text("my shots/a 1.JPG 3\nb.png golden retriever\nc.png\n")
    table = read("list.txt")
    assert table.columns["path"].to_list() == ["my shots/a 1.JPG", "b.png"]
    assert table.labels == ["3", "golden retriever"]


def test_images_in_parquet_or_a_hugging_face_dataset(here):
    Image.new("RGB", (9, 9), "red").save("a.png")
    images = [{"bytes": Path("a.png").read_bytes(), "path": "gone.png"}, None]
    pd.DataFrame({"image": images, "label": [1, 0]}).to_parquet("t.parquet")
    chunk = decode_all(read("t.parquet").columns["image"], Framing(4))
    assert chunk.values[0, 0, 0].tolist() == [255, 0, 0] and [*chunk.unreadable] == [1]

    class Dataset(list):
        column_names, features = (), {"label": SimpleNamespace(names=["cat", "dog"])}

        def with_format(self, name):
            return pa.table({"image": images, "label": [1, -1]})

    assert layout.with_labels(layout.read(Dataset(), "d", ReadOptions()), ReadOptions()).labels == [
        "dog"
    ]


def test_every_band_of_a_tiff_is_learnt_from(here):
    rng = np.random.default_rng(0)
    for site, label, index in np.ndindex(2, 2, 8):
        values = rng.integers(1000, size=(5, 8, 8), dtype=np.uint16)
        values[4] += 2000 * label
        (path := Path(f"{site}/{label}/{index}.tif")).parent.mkdir(parents=True, exist_ok=True)
        pixels, layout = (values, "separate") if site else (np.moveaxis(values, 0, 2), "contig")
        tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig=layout)
    options = {"steps": 25, "image_size": 16, "method": "source-only", "quiet": True}
    crma.adapt("0", "1", out="run", samples=True, **options)
    assert crma.load("run").evaluate("1").accuracy == 1
    with pytest.raises(crma.CrmaError, match="5 bands"):
        crma.adapt("0", "1", encoder="resnet18")


@pytest.mark.parametrize("shape", [(9, 9, 4), (4, 9, 9), (20, 20, 13), (13, 20, 20)])
def test_an_array_that_was_saved_as_a_tiff_keeps_its_bands(shape, here):
    values = np.random.default_rng(0).integers(255, size=shape, dtype=np.uint8)
    tifffile.imwrite("a.tif", values, photometric="rgb" if 4 in shape else "minisblack")
    assert bands.read("a.tif").shape == (max(shape), max(shape), min(shape))


@pytest.mark.parametrize(("kind", "shown"), [("2", [0, 128, 255]), ("1", [255, 127, 0])])
def test_dicom_is_rescaled_and_windowed(kind, shown, here):
    image = pydicom.Dataset()
    image.set_pixel_data(np.uint16([[100, 532, 900]] * 3), f"MONOCHROME{kind}", 12)
    image.SOPClassUID = pydicom.uid.CTImageStorage
    image.RescaleSlope, image.RescaleIntercept = 2, -1024
    image.WindowCenter, image.WindowWidth = [40, 300], [400, 1500]
    image.save_as("a.dcm", enforce_file_format=True)
    assert decode("a.dcm", Framing(3))[0, :, 0].tolist() == shown


def test_lists_of_arrays_a_frames_index_and_a_notebooks_view():
    (x0, y0), (x1, y1), (x, y) = map(cloud, range(3))
    frames = [pd.DataFrame(each, index=np.arange(len(each))[::-1]) for each in (x0, x1, x)]
    model = crma.adapt((frames[:2], [y0, np.eye(3, dtype=int)[y1]]), frames[2], **PLAIN)
    frame = model.predictions(frames[2]).to_frame(probabilities=True)
    assert frame.index.equals(frames[2].index) and (frame["label"] == y).mean() > 0.9
    assert "p_2" in frame and "Estimated accuracy" in model._repr_html_()
