"""Writing files so that a kill leaves the old content or the new, never a part."""

import csv
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

from crma.errors import CrmaError

# The suffixes of tables.
DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".data")
PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
ARRAYS = (".npz", ".npy")


def is_table_name(name: str) -> bool:
    return name.lower().endswith((*DELIMITED, *PARQUET, *JSON_LINES, *WORKBOOKS, *ARRAYS))


def is_table(path: Path) -> bool:
    """Whether `path` is a table's file, or a sheet in a workbook: `book.xlsx/Sheet1`."""
    if path.is_file():
        return is_table_name(path.name)
    return path.parent.is_file() and path.parent.suffix.lower() in WORKBOOKS


def as_path(given: str | os.PathLike[str]) -> Path:
    """A path as a user wrote it, with `~` for their home."""
    if not isinstance(given, str | os.PathLike):
        raise CrmaError(f"Give one path, as text or a Path, not a {type(given).__name__}.")
    return Path(os.path.expanduser(given))


@contextmanager
def atomic(path: Path, shared: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds.

    A `shared` path may be written by other processes at the same time.
    """
    draft = path.with_name(
        f".{path.name}.{uuid4().hex[:8]}.part" if shared else f".{path.name}.part"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def must_be_writable(folder: Path) -> None:
    """Fail now, and not after the work, if nothing can be made in `folder`."""
    above = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    try:
        with tempfile.TemporaryFile(dir=above, buffering=0) as probe:
            probe.write(b" ")
    except OSError as error:
        raise CrmaError(
            f"Nothing can be written to {folder} ({error.strerror}). Choose another place."
        ) from error


def write(path: Path, content: bytes, shared: bool = False) -> None:
    with atomic(path, shared) as draft:
        draft.write_bytes(content)


def json_bytes(value: Any) -> bytes:
    return encode(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def csv_bytes(rows: Iterable[Iterable[str]]) -> bytes:
    lines: list[str] = []
    # The writer quotes a lone carriage return only if its own lines end with one.
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(rows)
    return encode("".join(f"{line[:-2]}\n" for line in lines))


def encode(text: str) -> bytes:
    """UTF-8. The bytes of a file name that is in no valid encoding are spelt out."""
    return text.encode(errors="backslashreplace")


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or one that a system leaves behind."""
    system = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
    return name.startswith(".") or name.casefold() in system


def is_vacant(folder: Path) -> bool:
    """Whether a folder is missing, or holds nothing of the user's."""
    return not folder.exists() or all(is_clutter(entry.name) for entry in folder.iterdir())
