"""Decoding a whole listing, once and in parallel."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import joblib
import numpy as np
import psutil
from numpy.typing import NDArray

from crma.data.decode import Decoded, decode_all
from crma.data.folders import Listing
from crma.errors import CrmaError, count, some
from crma.progress import Reporter

CHUNK = 256
# Small images are decoded mostly under Python's lock, so only processes speed them up. Below
# this many files, starting processes costs more than it saves.
FILES_FOR_PROCESSES = 5000


@dataclass(frozen=True, eq=False)
class Domain:
    listing: Listing
    pixels: NDArray[np.uint8]  # [N, S, S, 3]
    digests: NDArray[np.uint64]  # [N]
    unreadable: dict[int, str]  # row to reason

    def rows(self) -> NDArray[np.int64]:
        """The readable rows, ordered by content: names, and any labels in them, play no part."""
        order = np.argsort(self.digests, kind="stable")
        return order[~np.isin(order, list(self.unreadable))]

    def chunks(self) -> Iterator[tuple[int, Decoded]]:
        """What `chunks` gives for this listing, without decoding again."""
        for start in range(0, len(self.pixels), CHUNK):
            rows = slice(start, start + CHUNK)
            inside = range(len(self.pixels))[rows]
            failed = {row - start: self.unreadable[row] for row in inside if row in self.unreadable}
            yield start, Decoded(self.pixels[rows], self.digests[rows], failed)


def chunks(listing: Listing, size: int) -> Iterator[tuple[int, Decoded]]:
    """A listing's images in order, a chunk at a time, each with the row that it starts at."""
    paths = listing.paths()
    workers = min(joblib.cpu_count(), 16)
    prefer = "processes" if len(paths) >= FILES_FOR_PROCESSES else "threads"
    # Waves keep the workers from running far ahead of a slow consumer and filling the memory.
    wave = CHUNK * workers * (16 if size <= 64 else 1)
    with joblib.Parallel(workers, prefer=prefer, max_nbytes=None) as pool:
        for first in range(0, len(paths), wave):
            starts = range(first, min(first + wave, len(paths)), CHUNK)
            jobs = (joblib.delayed(decode_all)(paths[at : at + CHUNK], size) for at in starts)
            # Each thread restores the warning filters that it found, which may be another's.
            with warnings.catch_warnings():
                decoded = pool(jobs)
            yield from zip(starts, decoded, strict=True)


def read(listing: Listing, size: int, reporter: Reporter) -> Domain:
    must_fit_in_memory([listing], size)
    total = len(listing.ids)
    pixels = np.empty((total, size, size, 3), np.uint8)
    digests = np.empty(total, np.uint64)
    unreadable: dict[int, str] = {}
    with reporter.task(f"Reading {listing.root}", total) as advance:
        for start, chunk in chunks(listing, size):
            rows = slice(start, start + len(chunk.pixels))
            pixels[rows], digests[rows] = chunk.pixels, chunk.digests
            unreadable |= {start + row: reason for row, reason in chunk.unreadable.items()}
            advance(len(chunk.pixels))
    report_unreadable(listing, unreadable, reporter)
    return Domain(listing, pixels, digests, unreadable)


def report_unreadable(listing: Listing, unreadable: dict[int, str], reporter: Reporter) -> None:
    """Name and count the images that could not be read. It is an error if all are such."""
    named = [f"{listing.ids[row]} ({reason})" for row, reason in unreadable.items()]
    if len(named) == len(listing.ids):
        raise CrmaError(
            f"No image in {listing.root} can be read: {some(named, 3)}. "
            "Save them as JPEG, PNG, WebP, TIFF or BMP."
        )
    if named:
        reporter.note(
            f"{listing.root}: could not read {count(len(named), 'image')}: {some(named, 10)}."
        )


def must_fit_in_memory(listings: Sequence[Listing], size: int) -> None:
    images = sum(len(listing.ids) for listing in listings)
    needed, free = images * size * size * 3, psutil.virtual_memory().available
    if needed > 0.8 * free:
        raise CrmaError(
            f"{count(images, 'image')} of {size} by {size} pixels need {needed / 1e9:.1f} GB of "
            f"memory, and {free / 1e9:.1f} GB is free. Lower --image-size, or use fewer images."
        )
