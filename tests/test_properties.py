"""What must hold of the losses and the readers, whatever they are given."""

import contextlib
import csv
import functools
import io
import json

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from crma import CrmaError, losses
from crma.config.settings import ReadOptions
from crma.io import decode
from crma.io.predictions import Predictions
from crma.io.tables import cells, layout, values

pytestmark = pytest.mark.usefixtures("few_candidates")

shapes = st.tuples(st.integers(1, 4), st.just(2), st.integers(1, 5), st.integers(2, 6))
logits = arrays.arrays("f", shapes, elements=st.floats(-60, 60, width=32)).map(torch.tensor)


@given(logits, st.randoms())
def test_discrepancies_are_bounded_and_ignore_the_order_of_sources(z, random):
    p, (sources, _, _, classes) = z.softmax(-1), z.shape
    intra, inter = losses.intra_loss(p), losses.inter_loss(p)
    assert 0 <= intra <= 2 * sources / classes + 1e-5
    assert 0 <= inter <= sources * (sources - 1) / classes + 1e-5
    shuffled = p[random.sample(range(sources), sources)].flip(1)
    torch.testing.assert_close(
        (losses.intra_loss(shuffled), losses.inter_loss(shuffled)), (intra, inter)
    )
    alike = p[:1, :1].expand_as(p)
    assert losses.intra_loss(alike) == losses.inter_loss(alike) == 0


@given(logits, st.floats(0.01, 10))
def test_self_training_is_sound_however_sure_the_heads_are(z, lambda_):
    log_p = z.clone().requires_grad_().log_softmax(-1)
    gaps = losses.pair_discrepancy(log_p.detach().exp())
    weights = losses.authorities(gaps, gaps.mean(1), lambda_)
    pseudo = losses.log_pseudo_labels(log_p.detach(), weights)
    beta = losses.beta(weights, gaps.mean(1))
    means = log_p.detach().exp().mean(1)
    assert (pseudo.exp() >= means.amin(0) - 1e-5).all()
    assert (pseudo.exp() <= means.amax(0) + 1e-5).all()
    torch.testing.assert_close(pseudo.exp().sum(1), torch.ones(len(pseudo)))
    assert (beta >= 0).all() and (beta <= 1.001 * len(z) / lambda_).all()
    loss = losses.self_training_loss(log_p, pseudo, beta)
    assert loss >= -1e-5 * beta.max() * len(z)
    assert torch.autograd.grad(loss, log_p)[0].isfinite().all()


@given(logits, st.randoms())
def test_the_source_loss_is_the_sum_of_cross_entropies(z, random):
    labels = torch.tensor([random.choices(range(z.shape[3]), k=z.shape[2]) for _ in z])
    terms = [
        torch.nn.functional.cross_entropy(head, y)
        for pair, y in zip(z, labels, strict=True)
        for head in pair
    ]
    torch.testing.assert_close(losses.source_loss(z.log_softmax(-1), labels), sum(terms))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


words = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8).map(
    lambda w: f"a{w}z"
)


@given(
    st.lists(st.tuples(words, words), min_size=1, max_size=12),
    st.sampled_from(",;\t|j"),
    st.integers(1, 5),
)
def test_any_cells_come_back_in_blocks_of_any_size(folder, records, separator, size):
    path = folder / ("t.jsonl" if separator == "j" else "t.csv")
    with path.open("w", encoding="utf-8", newline="") as file:
        if separator == "j":
            file.writelines(json.dumps({"x": x, "label": y}) + "\n" for x, y in records)
        else:
            csv.writer(file, delimiter=separator).writerows([("x", "label"), *records])
    blocks = list(layout.blocks(path, "t", ReadOptions(), ["x"], size=size))
    read = [row for b in blocks for row in zip(*map(values.texts, b.columns.values()), strict=True)]
    assert read == records
    assert [id_ for block in blocks for id_ in block.ids] == values.row_ids(len(records))


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=8), st.sampled_from([",.", ".,", " ,"])
)
def test_numbers_are_read_with_any_marks(folder, numbers, marks):
    texts = [f"{x:,.2f}".translate(str.maketrans(",.", marks)) for x in numbers]
    (folder / "t.csv").write_text("x;label\n" + "".join(f"{x};a\n" for x in texts))
    table = layout.read(folder / "t.csv", "t", ReadOptions(), ["x"])
    assert cells.numbers(table, "x").tolist() == [float(f"{x:.2f}") for x in numbers]


@functools.cache  # A workbook holds a timestamp, so its length differs each time it is written.
def sample_of(suffix):
    content, table = io.BytesIO(), pl.DataFrame({"x": [1.5, 2.5, 3.5], "label": ["a", "b", "a"]})
    if suffix == ".npz":
        np.savez_compressed(content, x=np.eye(3), y=np.arange(3))
    elif suffix == ".npy":
        np.save(content, np.eye(3))
    else:
        kind = {".jsonl": "ndjson", ".xlsx": "excel"}.get(suffix, suffix[1:])
        getattr(table, f"write_{kind}")(content)
    return content.getvalue()


def damaged(content, data):
    position = data.draw(st.integers(0, len(content) - 1))
    return content[:position] + data.draw(
        st.just(b"") | st.binary(min_size=1, max_size=1).map(lambda b: b + content[position + 1 :])
    )


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx", ".npz", ".npy"])
@given(st.data())
def test_a_damaged_table_is_read_or_refused_by_name(folder, suffix, data):
    (path := folder / f"damaged{suffix}").write_bytes(damaged(sample_of(suffix), data))
    try:
        table = layout.read(path, str(path), ReadOptions(), ["x"])
    except CrmaError as error:
        table = str(error)
    assert path.name in str(table)


@pytest.mark.parametrize("field", [8, 10])  # in a zip's directory: a password, and the compression
def test_an_archive_that_cannot_be_unpacked_is_refused_by_name(folder, field):
    content = bytearray(sample_of(".npz"))
    content[content.index(b"PK\x01\x02") + field] = 1
    (path := folder / "locked.npz").write_bytes(content)
    with pytest.raises(CrmaError, match=r"locked\.npz cannot be read"):
        layout.read(path, str(path), ReadOptions(), ["x"])


@given(st.sampled_from(["PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF"]), st.data())
def test_a_damaged_image_keeps_its_row(folder, kind, data):
    Image.linear_gradient("L").resize((9, 7)).save(content := io.BytesIO(), kind)
    (folder / "good").write_bytes(content.getvalue())
    (folder / "bad").write_bytes(damaged(content.getvalue(), data))
    with contextlib.chdir(folder):
        chunk = decode.decode_all(["bad", "good"], decode.Framing(4))
    assert chunk.values.shape == (2, 4, 4, 3) and chunk.values[1].any()
    assert chunk.unreadable.keys() <= {0}


@given(
    st.lists(
        st.text("=+-@ \t\r\n'\",1aA(", min_size=1, max_size=6), min_size=2, max_size=2, unique=True
    )
)
def test_no_cell_of_the_predictions_is_a_formula(names):
    content = Predictions(names, names, np.eye(2, dtype="f"), {}).csv(probabilities=True)
    header, *lines = csv.reader(io.StringIO(content.decode(), newline=""))
    assert [row[0].endswith(name) for row, name in zip(lines, names, strict=True)] == [True, True]
    for cell in (cell.strip() for row in (header, *lines) for cell in row):
        assert len(cell) < 2 or cell[0] not in "=+-@" or cell[1:].isdigit()
