"""Tables from what a program holds: DataFrames, arrays, lists and PyTorch datasets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from crma.data.raw import RawDomain
from crma.errors import CrmaError, count
from crma.io.tables import values
from crma.io.tables.arrays import ARRAY

MOST_PIXELS_HELD = 128 * 128  # a dataset's larger images are fetched again when they are needed


def is_pair(data: Any) -> bool:
    """Whether `data` is `(X, y)`, as against two domains."""
    if not isinstance(data, tuple) or len(data) != 2:
        return False
    labels = data[1]
    if isinstance(labels, list):
        return not labels or np.ndim(labels[0]) == 0
    shape = getattr(labels, "shape", ())
    return len(shape) == 1 or tuple(shape[1:]) == (1,)


def is_dataset(data: Any) -> bool:
    if isinstance(data, Sequence | Mapping) or hasattr(data, "shape"):
        return False
    indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    return indexed or any(kind.__name__ == "IterableDataset" for kind in type(data).__mro__)


def read(data: Any, origin: str) -> RawDomain:
    """Samples, with labels if they are `(X, y)` or a dataset of such pairs."""
    labels = None
    if is_dataset(data):
        data, labels = _items(data)
    elif is_pair(data):
        data, labels = data
    found = _frame(data, origin) if hasattr(data, "columns") else _unnamed(data, origin)
    found = replace(found, in_memory=True)
    if labels is None:
        return found
    labels = _plain(labels)
    if len(labels) != len(found):
        raise CrmaError(
            f"{origin} has {count(len(found), 'row')} and {count(len(labels), 'label')}. "
            "Give one label for each row."
        )
    column = values.column_of(np.asarray(labels)[:, 0] if np.ndim(labels) > 1 else labels)
    return replace(found, labels=[*values.texts(column)], label_type=label_type(column))


def label_type(column: pl.Series) -> str:
    """The Python type that a column's labels had, for `predict` to give back."""
    if column.dtype.is_numeric():
        return "float" if column.dtype.is_float() else "int"
    return "bool" if column.dtype == pl.Boolean else "str"


def _frame(frame: Any, origin: str) -> RawDomain:
    if isinstance(frame, pl.DataFrame):
        columns = [(column.name, column) for column in frame]
    elif hasattr(frame, "items"):
        columns = list(frame.items())
    else:
        raise CrmaError(f"{origin} is a {type(frame).__name__}. Give a pandas or polars DataFrame.")
    return values.table(origin, ((str(n), values.column_of(c)) for n, c in columns))


def _unnamed(data: Any, origin: str) -> RawDomain:
    data = _plain(data)
    if not isinstance(data, Sequence) and not getattr(data, "shape", ()):
        raise CrmaError(
            f"{origin} is a {type(data).__name__}. Give a path, a DataFrame, an array, a list of "
            "texts or images (even of one), or a Dataset."
        )
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.dtype.kind not in "biuf":
        cells = ((str(at), values.column_of(c)) for at, c in enumerate(data.T))
        return values.table(origin, cells)
    return replace(values.table(origin, [(ARRAY, values.column_of(data))]), names={})


def _items(dataset: Any) -> tuple[list[Any], list[Any] | None]:
    """Each item once. A dataset that names its classes, as torchvision's do, gives the names."""
    indexed = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
    samples, given = list[Any](), list[Any]()
    for at, item in enumerate(
        map(dataset.__getitem__, range(len(dataset))) if indexed else dataset
    ):
        sample, *rest = item if isinstance(item, tuple | list) else [item]
        large = isinstance(sample, Image.Image) and sample.width * sample.height > MOST_PIXELS_HELD
        samples.append(partial(_image, dataset, at) if large and indexed else _plain(sample))
        given += map(_plain, rest[:1])
    if not given:
        return samples, None
    labels = np.array(given)
    while not hasattr(dataset, "classes") and hasattr(dataset, "dataset"):  # a Subset
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    if (
        names is not None
        and labels.dtype.kind in "iu"
        and 0 <= labels.min() <= labels.max() < len(names)
    ):
        labels = np.array(names)[labels]
    return samples, labels.ravel().tolist()


def _image(dataset: Any, at: int) -> Image.Image:
    item = dataset[at]
    return item[0] if isinstance(item, tuple | list) else item


def _plain(data: Any) -> Any:
    """Tensors and sparse matrices as NumPy arrays."""
    if isinstance(data, list) and data and hasattr(data[0], "detach"):
        return [_plain(each) for each in data]
    if hasattr(data, "detach"):
        lacking = data.is_floating_point() and data.element_size() < 4  # NumPy has no bf16
        return (data.float() if lacking else data).detach().cpu().numpy()
    return data.toarray() if hasattr(data, "toarray") else data
