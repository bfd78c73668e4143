"""Keeping track of the images and signals that cannot be read, and telling the user of them."""

from collections.abc import Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from crma.data.domain import Chunk
from crma.data.raw import RawDomain
from crma.errors import CrmaError, list_of, plural
from crma.io.tables import media
from crma.progress import Reporter


def with_rows(
    raw: RawDomain, chunks: Iterable[Chunk], unreadable: dict[int, str], reporter: Reporter
) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Yield each chunk's rows and values. Fill in `unreadable`, and report those at the end."""
    start = 0
    for chunk in chunks:
        unreadable |= {start + row: reason for row, reason in chunk.unreadable.items()}
        yield slice(start, start := start + len(chunk.values)), chunk.values
    report_unreadable(raw, unreadable, reporter)


def report_unreadable(raw: RawDomain, unreadable: dict[int, str], reporter: Reporter) -> None:
    must_have_readable(raw, unreadable)
    if named := _named(raw, unreadable):
        reporter.note(
            f"{raw}: could not read {plural(len(named), _noun(raw))}: {list_of(named, 10)}."
        )


def must_have_readable(raw: RawDomain, unreadable: dict[int, str]) -> None:
    """Refuse a domain with no readable image. One block of several may have none."""
    if len(unreadable) == len(raw) and not raw.partial:
        fix = "Save them in grey or colour, as JPEG, PNG, WebP, TIFF or BMP."
        if (noun := _noun(raw)) != "image":
            fix = "Save sounds as WAV, FLAC, OGG or MP3, and give arrays their numbers."
        if raw.names and not raw.channels:
            fix = f"A path must be absolute, or start from {raw.folder.absolute()}. {fix}"
        elif raw.in_memory and noun == "image":
            fix = "Leave out any normalising, or give an extractor of your own."
        raise CrmaError(
            f"No {noun} in {raw} can be read: {list_of(_named(raw, unreadable), 3)}. {fix}"
        )


def _noun(raw: RawDomain) -> str:
    return "image" if any(map(media.holds_images, raw.columns.values())) else "signal"


def _named(raw: RawDomain, unreadable: dict[int, str]) -> list[str]:
    prefix = "row " if raw.noun == "row" else ""
    return [f"{prefix}{raw.ids[row]} ({reason})" for row, reason in unreadable.items()]
