"""The formats of statistical packages: ARFF, Stata, SPSS and SAS."""

import html
import io
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from crma.config.settings import ReadOptions
from crma.data.raw import RawDomain
from crma.errors import import_extra
from crma.io.tables import compression, values

ARFF_ERRORS = (ValueError, IndexError, NotImplementedError, *compression.ERRORS)
ARFF_FIX = "An ARFF file must be dense, with no string attribute. Save any other as CSV."
READERS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
CATALOGUE = ".sas7bcat"  # SAS keeps its value labels in a file of their own.


def read_arff(
    path: Path, wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    from scipy.io import arff

    with compression.opened(path, encoding=options.encoding or "utf-8-sig") as file:
        try:
            data, meta = arff.loadarff(io.StringIO(_escaped(file.read())))
        except StopIteration as error:
            raise ValueError("it has no line @data") from error
    columns = {name: values.to_column(data[name]) for name in meta.names()}
    for name in (name for name in columns if meta[name][0] == "nominal"):
        columns[name] = (
            pl.Series([*map(html.unescape, columns[name].fill_null("?"))])
            .replace("?", None)
            .cast(pl.Categorical)
        )
    yield values.make_table(
        str(path), ((html.unescape(n).strip("\"'"), c) for n, c in columns.items())
    )


def _escaped(text: str) -> str:
    """SciPy reads only ASCII."""
    return text.replace("&", "&amp;").encode("ascii", "xmlcharrefreplace").decode()


def read_package(
    path: Path, wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    """Values that the file declares as missing are empty, and codes become their labels."""
    pyreadstat, kind = import_extra("pyreadstat", "stats"), READERS[path.suffix.lower()]
    try:
        data, meta = getattr(pyreadstat, f"read_{kind}")(str(path), output_format="dict")
        labels = meta.variable_value_labels
        catalogues = (path.with_suffix(CATALOGUE), path.with_name(f"formats{CATALOGUE}"))
        if kind == "sas7bdat" and (catalogue := next(filter(Path.is_file, catalogues), None)):
            formats = pyreadstat.read_sas7bcat(str(catalogue), output_format="dict")[1].value_labels
            labels = {name: formats.get(form, {}) for name, form in meta.variable_to_label.items()}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from error
    yield values.make_table(
        str(path), ((n, _labelled(c, labels.get(n, {}))) for n, c in data.items())
    )


def _labelled(cells: Any, labels: Mapping[Any, str]) -> pl.Series:
    """A measurement may have a label for a value or two, such as its scale's ends. It stays one."""
    column = values.to_column(cells.tolist() if isinstance(cells, np.ndarray) else cells)
    codes = column.drop_nulls().unique()
    if not labels or 2 * sum(code in labels for code in codes) <= len(codes):
        return column
    names = [labels.get(code, text) for code, text in zip(codes, values.texts(codes), strict=True)]
    return column.replace_strict(codes, names, return_dtype=pl.String).cast(pl.Categorical)
