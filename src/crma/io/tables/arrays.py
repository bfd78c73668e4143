"""NumPy and MATLAB files. Arrays with two or more axes hold the samples; others must be named."""

import math
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from crma.config.settings import ReadOptions
from crma.data.raw import RawDomain, column_key, spans
from crma.io.tables import values

ARRAY = "x"  # the name of an array that is the only one, or has none
LABEL_NAMES = ("label", "labels", "y")
MATLAB_FIX = "Save a matrix with a row for each sample, and its labels, by save(..., '-v7')."
READ_BYTES = 1 << 22  # Reading from an archive makes a copy, so it is done in small parts.
# zipfile raises RuntimeError for a password or an unknown compression.
ERRORS = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError)


class _ArrayReader:
    """Reads a stored array's rows in order. `np.load` can only read a whole array."""

    def __init__(self, file: IO[bytes]) -> None:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        try:
            self.shape, fortran_order, self.dtype = read_header(file)
        except (IndexError, SyntaxError, TokenError, TypeError) as error:  # It is parsed as Python.
            raise ValueError("an array's header is damaged") from error
        self.file, self.loaded = file, None
        if fortran_order or self.dtype.hasobject:  # Objects are pickled, and are refused here.
            file.seek(0)
            self.loaded = npy.read_array(file, allow_pickle=False)

    def rows(self, span: slice) -> NDArray[Any]:
        if self.loaded is not None:
            return self.loaded[span]
        n_rows = len(range(self.shape[0])[span])
        content = np.empty(n_rows * math.prod(self.shape[1:]) * self.dtype.itemsize, np.uint8)
        for start in range(0, len(content), READ_BYTES):
            part = content[start : start + READ_BYTES]
            if self.file.readinto(part) < len(part):  # type: ignore[attr-defined]
                raise EOFError("it ends too soon")
        return content.view(self.dtype).reshape(n_rows, *self.shape[1:])


def read(
    path: Path, wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        if file.peek(2).startswith(b"PK"):
            archive = stack.enter_context(zipfile.ZipFile(file))
            members = [name for name in archive.namelist() if name.endswith(".npy")]
            arrays = {m[:-4]: _ArrayReader(stack.enter_context(archive.open(m))) for m in members}
        else:
            arrays = {ARRAY: _ArrayReader(file)}
        yield from _tables(path, arrays, wanted, options, size)


@dataclass(frozen=True)
class _Loaded:
    array: NDArray[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def rows(self, span: slice) -> NDArray[Any]:
        return np.ascontiguousarray(self.array[span])


def read_matlab(
    path: Path, wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    """MATLAB has no arrays of one axis, and keeps texts in cells. Structs are passed over."""
    from scipy.io.matlab import MatReadError, loadmat

    try:
        variables = loadmat(str(path), spmatrix=False)
    except (MatReadError, IndexError, TypeError) as error:
        raise ValueError("it is damaged") from error
    except NotImplementedError as error:
        raise ValueError("it is of version 7.3") from error
    arrays = {}
    for name, array in ((n, a) for n, a in variables.items() if not n.startswith("__")):
        array = array.toarray() if hasattr(array, "toarray") else array
        if array.dtype == object and all(np.size(cell) <= 1 for cell in array.flat):
            array = np.array([str(cell.item()) if np.size(cell) else "" for cell in array.flat])
        if array.dtype.kind in "biufU" and array.size > 1:
            arrays[name] = _Loaded(array.ravel() if array.size in array.shape[:2] else array)
    yield from _tables(path, arrays, wanted, options, size)


def _tables(
    path: Path, stored: Mapping[str, Any], wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    arrays, flat = _select_arrays(stored, wanted, options)
    lengths = {name: array.shape[0] for name, array in arrays.items()}
    for span in spans(values.common_length(str(path), lengths), size):
        parts = {name: array.rows(span) for name, array in arrays.items()}
        parts |= {name: parts[name].ravel() for name in flat}
        yield values.make_table(str(path), ((n, values.to_column(a)) for n, a in parts.items()))


def label_name(keys: Collection[str], options: ReadOptions) -> str:
    """Return --label, or else the first usual name for an array of labels among `keys`."""
    return options.label or next((key for key in LABEL_NAMES if key in keys), "label")


def _select_arrays(
    arrays: Mapping[str, Any], wanted: Collection[str], options: ReadOptions
) -> tuple[dict[str, Any], set[str]]:
    """Return the arrays to read, and the names of those that hold one value for each row."""
    lengths = {array.shape[0] for array in arrays.values() if len(array.shape) > 1}
    aligned = [column_key(n) for n, a in arrays.items() if a.shape and a.shape[0] in lengths]
    label = label_name(aligned, options)
    labels = (a for n, a in arrays.items() if column_key(n) in (*LABEL_NAMES, column_key(label)))
    ends = {array.shape[-1] for array in arrays.values() if len(array.shape) > 1} - lengths
    if column_key(label) not in aligned and any(a.shape[:1] in zip(ends) for a in labels):
        raise ValueError("its samples lie along the last axis, so it must be transposed")
    # Other arrays of labels are dropped, so that none can be mistaken for a feature.
    other_labels = {*LABEL_NAMES} - {column_key(label)}
    arrays = {n: a for n, a in arrays.items() if a.shape and column_key(n) not in other_labels}
    requested = {*wanted, column_key(label)}
    flat = {
        name
        for name, array in arrays.items()
        if column_key(name) in requested
        and (len(array.shape) == 1 or (array.shape[1:] == (1,) and column_key(name) != ARRAY))
    }
    wide = [name for name, array in arrays.items() if len(array.shape) > 1 and name not in flat]
    one_hot = [name for name in wide if column_key(name) == column_key(label)]
    wide = [name for name in wide if name not in one_hot]
    if not wide:
        raise ValueError("it has no array with a row for each sample, such as X of shape [N, D]")
    kept = {
        ARRAY if [n] == wide else n: a for n, a in arrays.items() if n in (*wide, *flat, *one_hot)
    }
    return kept, flat
