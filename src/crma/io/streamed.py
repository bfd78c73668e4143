"""Images that stay on disk, and are decoded each time that they are needed."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.errors import CrmaError
from crma.io.decode import Framing, ImageSource, decode_all


class StreamedImages:
    """Acts as an array [N, S, S, bands] that can only be indexed by row."""

    ndim, dtype = 4, np.dtype(np.uint8)

    def __init__(
        self,
        pictures: Sequence[ImageSource],
        size: int,
        unreadable: Collection[int],
        workers: int,
        n_bands: int = 3,
    ) -> None:
        self.pictures, self.framing, self.unreadable = pictures, Framing(size), unreadable
        self.shape, self.workers = (len(pictures), size, size, n_bands), workers
        self._pool = ThreadPoolExecutor(workers)

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, rows: Any) -> NDArray[np.uint8]:
        index = np.array(range(len(self))[rows]) if isinstance(rows, slice) else np.asarray(rows)
        parts = np.array_split(index.ravel(), min(self.workers, index.size) or 1)
        pixels = np.concatenate([*self._pool.map(self._decode, parts)])
        return pixels.reshape(*index.shape, *self.shape[1:])

    def _decode(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        chunk = decode_all([self.pictures[row] for row in rows], self.framing, self.shape[3])
        for i, reason in chunk.unreadable.items():
            if rows[i] not in self.unreadable:
                raise CrmaError(
                    f"{self.pictures[rows[i]]} could be read when the run began, and now cannot "
                    f"({reason}). Put it back, and repeat the command."
                )
        return chunk.values
