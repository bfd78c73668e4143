"""Images that stay in their files, and are decoded whenever they are wanted."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.errors import CrmaError
from crma.io.decode import Framing, Picture, decode_all


class StreamedImages:
    """Stands for the array [N, S, S, 3] that would hold them, as far as taking rows goes."""

    ndim, dtype = 4, np.dtype(np.uint8)

    def __init__(
        self, pictures: Sequence[Picture], size: int, unreadable: Collection[int], workers: int
    ) -> None:
        self.pictures, self.framing, self.unreadable = pictures, Framing(size), unreadable
        self.shape, self.workers = (len(pictures), size, size, 3), workers
        self._pool = ThreadPoolExecutor(workers)

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, rows: Any) -> NDArray[np.uint8]:
        taken = np.array(range(len(self))[rows]) if isinstance(rows, slice) else np.asarray(rows)
        parts = np.array_split(taken.ravel(), min(self.workers, taken.size) or 1)
        pixels = np.concatenate([*self._pool.map(self._decoded, parts)])
        return pixels.reshape(*taken.shape, *self.shape[1:])

    def _decoded(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        chunk = decode_all([self.pictures[row] for row in rows], self.framing)
        for at, why in chunk.unreadable.items():
            if rows[at] not in self.unreadable:
                raise CrmaError(
                    f"{self.pictures[rows[at]]} could be read when the run began, and now cannot "
                    f"({why}). Put it back, and repeat the command."
                )
        return chunk.values
