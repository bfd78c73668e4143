"""A domain that has been read: all of its samples, as a network takes them."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.data.decode import Chunk
from crma.data.samples import Samples
from crma.errors import CrmaError, count, some
from crma.progress import Reporter

NUMBERS_AT_ONCE = 8_000_000


@dataclass(frozen=True, eq=False)
class Domain:
    samples: Samples
    values: NDArray[Any]  # a row for each sample
    unreadable: dict[int, str]  # row to reason
    known: NDArray[np.uint64] | None = None  # the digests, if they have been taken

    @cached_property
    def digests(self) -> NDArray[np.uint64]:
        return digests(self.values) if self.known is None else self.known

    @cached_property
    def rows(self) -> NDArray[np.int64]:
        """The readable rows, ordered by content: names, and any labels in them, play no part."""
        order = np.argsort(self.digests, kind="stable")
        return order[~np.isin(order, list(self.unreadable))]

    def chunks(self) -> Iterator[Chunk]:
        size = NUMBERS_AT_ONCE // math.prod(self.values.shape[1:]) + 1
        for at in range(0, len(self.values), size):
            yield Chunk(self.values[at : at + size], within(self.unreadable, at, size))


def within(unreadable: dict[int, str], start: int, size: int) -> dict[int, str]:
    return {row - start: why for row, why in unreadable.items() if start <= row < start + size}


def digests(values: NDArray[Any]) -> NDArray[np.uint64]:
    """A hash of each row."""
    rows = np.ascontiguousarray(values).reshape(len(values), -1)
    return np.frombuffer(b"".join(hashlib.sha256(row.data).digest()[:8] for row in rows), "<u8")


def placed(
    samples: Samples, chunks: Iterable[Chunk], unreadable: dict[int, str], reporter: Reporter
) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Each chunk's rows and values. It fills in `unreadable`, and reports those at the end."""
    start = 0
    for chunk in chunks:
        unreadable |= {start + row: reason for row, reason in chunk.unreadable.items()}
        yield slice(start, start := start + len(chunk.values)), chunk.values
    tell_of_unreadable(samples, unreadable, reporter)


def tell_of_unreadable(samples: Samples, unreadable: dict[int, str], reporter: Reporter) -> None:
    must_have_readable(samples, unreadable)
    if named := _named(samples, unreadable):
        reporter.note(f"{samples}: could not read {count(len(named), 'image')}: {some(named, 10)}.")


def gather(samples: Samples, chunks: Iterable[Chunk], reporter: Reporter) -> Domain:
    unreadable: dict[int, str] = {}
    whole = np.empty(0)
    for rows, values in placed(samples, chunks, unreadable, reporter):
        if len(values) == len(samples):
            whole = values
            continue
        if rows.start == 0:
            whole = np.empty((len(samples), *values.shape[1:]), values.dtype)
        whole[rows] = values
    return Domain(samples, whole, unreadable)


def must_have_readable(samples: Samples, unreadable: dict[int, str]) -> None:
    """One block of several may be all unreadable."""
    if len(unreadable) == len(samples) and not samples.partial:
        fix = "Save them in grey or colour, as JPEG, PNG, WebP, TIFF or BMP."
        if samples.names:
            fix = f"A path must be absolute, or start from {samples.folder.absolute()}. {fix}"
        elif samples.in_memory:
            fix = "Leave out any normalising, or give an extractor of your own."
        named = some(_named(samples, unreadable), 3)
        raise CrmaError(f"No image in {samples} can be read: {named}. {fix}")


def _named(samples: Samples, unreadable: dict[int, str]) -> list[str]:
    row = "row " if samples.noun == "row" else ""
    return [f"{row}{samples.ids[at]} ({reason})" for at, reason in unreadable.items()]
