"""Reading data in memory: DataFrames, arrays, lists and PyTorch datasets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from crma.data.raw import RawDomain
from crma.errors import CrmaError, plural
from crma.io.tables import one_hot, values
from crma.io.tables.arrays import ARRAY

MOST_PIXELS_HELD = 128 * 128  # a dataset's larger images are fetched again when they are needed


def is_pair(data: Any) -> bool:
    """Return whether `data` is `(X, y)` rather than two domains."""
    if not isinstance(data, tuple) or len(data) != 2:
        return False
    labels = data[1]
    if isinstance(labels, list):
        return not labels or np.ndim(labels[0]) == 0
    shape = getattr(labels, "shape", ())
    is_one_hot = (
        len(shape) == 2 and not hasattr(labels, "columns") and one_hot.is_one_hot(_to_numpy(labels))
    )
    return len(shape) == 1 or tuple(shape[1:]) == (1,) or is_one_hot


def as_pairs(sources: Any) -> Any:
    """Return `(Xs, ys)`, with a list of each for the sources, as a list of `(X, y)`."""
    if not (isinstance(sources, tuple) and len(sources) == 2):
        return sources
    if not all(isinstance(part, list | tuple) and part for part in sources) or is_pair(sources):
        return sources
    if any(map(is_pair, sources)) or len(sources[0]) != len(sources[1]):
        return sources
    pairs = list(zip(*sources, strict=True))
    return pairs if all(map(is_pair, pairs)) else sources


def is_dataset(data: Any) -> bool:
    if isinstance(data, Sequence | Mapping) or hasattr(data, "shape"):
        return False
    indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    return indexed or any(kind.__name__ == "IterableDataset" for kind in type(data).__mro__)


def read(data: Any, origin: str) -> RawDomain:
    """Return the samples, with labels if `data` is `(X, y)` or a dataset of such pairs."""
    labels: Any = None
    if isinstance(data, Mapping) and hasattr(data, "column_names"):
        raise CrmaError(f"{origin} has several splits. Give one, such as dataset['train'].")
    if hasattr(data, "column_names") and hasattr(data, "features"):
        data = _hugging_face_frame(data, origin)
    elif is_dataset(data):
        data, labels = _read_dataset(data)
    elif is_pair(data):
        data, labels = data
    table = _read_frame(data, origin) if hasattr(data, "columns") else _read_unnamed(data, origin)
    table = replace(table, in_memory=True, index=data.index if hasattr(data, "iloc") else None)
    if labels is None:
        return table
    labels = _to_numpy(labels)
    if len(labels) != len(table):
        raise CrmaError(
            f"{origin} has {plural(len(table), 'row')} and {plural(len(labels), 'label')}. "
            "Give one label for each row."
        )
    if one_hot.is_one_hot(labels):
        labels = one_hot.decoded(labels)
    column = values.to_column(np.asarray(labels)[:, 0] if np.ndim(labels) > 1 else labels)
    return replace(table, labels=[*values.texts(column)], label_type=label_type(column))


def label_type(column: pl.Series) -> str:
    """Return the labels' Python type, so that `predict` can return the same type."""
    if column.dtype.is_numeric():
        return "float" if column.dtype.is_float() else "int"
    return "bool" if column.dtype == pl.Boolean else "str"


def _read_frame(frame: Any, origin: str) -> RawDomain:
    if isinstance(frame, pl.DataFrame):
        columns = [(column.name, column) for column in frame]
    elif hasattr(frame, "items"):
        columns = list(frame.items())
    else:
        raise CrmaError(f"{origin} is a {type(frame).__name__}. Give a pandas or polars DataFrame.")
    return values.make_table(origin, ((str(n), values.to_column(c)) for n, c in columns))


def _hugging_face_frame(dataset: Any, origin: str) -> pl.DataFrame:
    """Its images and sounds stay encoded, and the numbers of its classes become their names."""
    if not hasattr(dataset, "__len__"):
        raise CrmaError(f"{origin} is a stream. Load the dataset without streaming=True.")
    frame = pl.DataFrame(dataset.with_format("arrow")[:])
    return frame.with_columns(
        pl.col(name).replace_strict(dict(enumerate(feature.names)), default=None)
        for name, feature in dataset.features.items()
        if hasattr(feature, "names")
    )


def _read_unnamed(data: Any, origin: str) -> RawDomain:
    data = _to_numpy(data)
    if not isinstance(data, Sequence) and not getattr(data, "shape", ()):
        raise CrmaError(
            f"{origin} is a {type(data).__name__}. Give a path, a DataFrame, an array, a list of "
            "texts or images (even of one), or a Dataset."
        )
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.dtype.kind not in "biuf":
        cells = ((str(i), values.to_column(c)) for i, c in enumerate(data.T))
        return values.make_table(origin, cells)
    return replace(values.make_table(origin, [(ARRAY, values.to_column(data))]), names={})


def _read_dataset(dataset: Any) -> tuple[list[Any], list[Any] | None]:
    """Return the samples and labels. Labels become names if the dataset has `classes`."""
    indexed = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
    items = map(dataset.__getitem__, range(len(dataset))) if indexed else dataset
    samples, targets = list[Any](), list[Any]()
    for index, item in enumerate(items):
        sample, *rest = item if isinstance(item, tuple | list) else [item]
        large = isinstance(sample, Image.Image) and sample.width * sample.height > MOST_PIXELS_HELD
        samples.append(partial(_image, dataset, index) if large and indexed else _to_numpy(sample))
        targets += map(_to_numpy, rest[:1])
    if not targets:
        return samples, None
    labels = np.array(targets)
    while not hasattr(dataset, "classes") and hasattr(dataset, "dataset"):  # a Subset
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    are_indices = labels.dtype.kind in "iu" and labels.min() >= 0
    if names is not None and are_indices and labels.max() < len(names):
        labels = np.array(names)[labels]
    return samples, labels.ravel().tolist()


def _image(dataset: Any, index: int) -> Image.Image:
    item = dataset[index]
    return item[0] if isinstance(item, tuple | list) else item


def _to_numpy(data: Any) -> Any:
    """Convert tensors and sparse matrices to NumPy arrays, and leave anything else as it is."""
    if isinstance(data, list) and data and hasattr(data[0], "detach"):
        return [_to_numpy(item) for item in data]
    if hasattr(data, "detach"):
        is_half = data.is_floating_point() and data.element_size() < 4  # NumPy has no bf16
        return (data.float() if is_half else data).detach().cpu().numpy()
    return data.toarray() if hasattr(data, "toarray") else data
