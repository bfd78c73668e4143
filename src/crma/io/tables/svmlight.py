"""svmlight's and LIBSVM's lines of `label index:value`, which leave out every zero."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from crma.config import limits
from crma.config.settings import ReadOptions
from crma.data.raw import RawDomain
from crma.io.tables import compression, values
from crma.io.tables.arrays import ARRAY

LINE = re.compile(r"[-+]?[\d.]+( qid:\d+)?([ \t]+\d+:[-+]?[\d.]+([eE][-+]?\d+)?){2,}\s*(#.*)?")
ERRORS, FIX = (ValueError, *compression.ERRORS), "Give lines like `1 3:0.5 7:2`, with one label."


def read(
    path: Path, wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    """Indices are taken as they are, since one file cannot show whether they start at 0 or 1."""
    from sklearn.datasets import load_svmlight_file

    with compression.opened(path, "rb") as file:
        x, y = load_svmlight_file(file, dtype=np.float32, zero_based=True)
    fix = "Keep fewer features, or project the rows to fewer numbers."
    limits.at_most(limits.NUMBERS, x.shape[1], f"{path} has {{}} features", fix)
    limits.at_most(limits.DENSE, x.shape[0] * x.shape[1], f"{path} has {{}} cells", fix)
    columns = {ARRAY: x.toarray(), options.label or "label": values.to_column(y)}
    yield replace(values.make_table(str(path), columns.items()), has_open_width=True)


def with_width(raw: RawDomain, width: int) -> RawDomain:
    """Return such a table with zeros added, or without features that a model never met."""
    if not raw.has_open_width:
        return raw
    x = raw.columns[ARRAY][:, :width]
    return replace(raw, columns=raw.columns | {ARRAY: np.pad(x, ((0, 0), (0, width - x.shape[1])))})


def with_one_width(tables: Mapping[str, RawDomain]) -> dict[str, RawDomain]:
    widths = [raw.columns[ARRAY].shape[1] for raw in tables.values() if raw.has_open_width]
    return {name: with_width(raw, max(widths, default=0)) for name, raw in tables.items()}
