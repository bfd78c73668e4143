"""NumPy's files. Arrays of two or more axes are the samples; any other must be asked for."""

import math
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from crma.config.settings import ReadOptions
from crma.data.raw import RawDomain, column_key, spans
from crma.io.tables import values

ARRAY = "x"  # the name of an array that is the only one, or has none
ARRAY_LABELS = ("label", "labels", "y")
BYTES_AT_ONCE = 1 << 22


class _Stored:
    """An array in a file, whose rows are read in order. `np.load` can only read all of one."""

    def __init__(self, file: IO[bytes]) -> None:
        first = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        self.shape, by_column, self.dtype = header(file)
        self.file, self.whole = file, None
        if by_column or self.dtype.hasobject:  # the second is a pickle, which this refuses
            file.seek(0)
            self.whole = npy.read_array(file, allow_pickle=False)

    def rows(self, span: slice) -> NDArray[Any]:
        if self.whole is not None:
            return self.whole[span]
        count = len(range(self.shape[0])[span])
        content = np.empty(count * math.prod(self.shape[1:]) * self.dtype.itemsize, np.uint8)
        for at in range(0, len(content), BYTES_AT_ONCE):
            part = content[at : at + BYTES_AT_ONCE]
            if self.file.readinto(part) < len(part):  # type: ignore[attr-defined]
                raise EOFError("it ends too soon")
        return content.view(self.dtype).reshape(count, *self.shape[1:])


def read(
    path: Path, wanted: Collection[str], layout: ReadOptions, size: int
) -> Iterator[RawDomain]:
    with ExitStack() as opened:
        file = opened.enter_context(path.open("rb"))
        if file.peek(2).startswith(b"PK"):
            archive = opened.enter_context(zipfile.ZipFile(file))
            members = [name for name in archive.namelist() if name.endswith(".npy")]
            stored = {n[:-4]: _Stored(opened.enter_context(archive.open(n))) for n in members}
        else:
            stored = {ARRAY: _Stored(file)}
        kept, flat = _columns(stored, wanted, layout)
        lengths = {name: array.shape[0] for name, array in kept.items()}
        for span in spans(values.length(str(path), lengths), size):
            parts = {name: array.rows(span) for name, array in kept.items()}
            named = ((n, values.column_of(a.ravel() if n in flat else a)) for n, a in parts.items())
            yield values.table(str(path), named)


def _columns(
    arrays: dict[str, _Stored], wanted: Collection[str], layout: ReadOptions
) -> tuple[dict[str, _Stored], set[str]]:
    """The arrays that count, and those of them that hold one value for each row."""
    rows = {array.shape[0] for array in arrays.values() if len(array.shape) > 1}
    usual = [column_key(n) for n, a in arrays.items() if a.shape and a.shape[0] in rows]
    label = layout.label or next((key for key in ARRAY_LABELS if key in usual), "label")
    # Other arrays of labels are left behind, so that none can pass for a feature.
    others = {*ARRAY_LABELS} - {column_key(label)}
    arrays = {n: a for n, a in arrays.items() if a.shape and column_key(n) not in others}
    named = {*wanted, column_key(label)}
    flat = {
        name
        for name, array in arrays.items()
        if column_key(name) in named
        and (len(array.shape) == 1 or (array.shape[1:] == (1,) and column_key(name) != ARRAY))
    }
    wide = [name for name, array in arrays.items() if len(array.shape) > 1 and name not in flat]
    if not wide:
        raise ValueError("it has no array with a row for each sample, such as X of shape [N, D]")
    kept = {ARRAY if [n] == wide else n: a for n, a in arrays.items() if n in wide or n in flat}
    return kept, flat
