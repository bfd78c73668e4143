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
DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".lst", ".list")
PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
ARRAYS, MATLAB = (".npz", ".npy"), (".mat",)
ARFF, SVMLIGHT = (".arff",), (".svm", ".svmlight", ".libsvm")
STATISTICAL = (".dta", ".sav", ".zsav", ".sas7bdat", ".xpt")
TEXT = (*DELIMITED, *JSON_LINES, *ARFF, *SVMLIGHT)  # These may be compressed.
COMPRESSIONS = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".xz": "lzma",
    ".zst": "compression.zstd",
    ".zip": "zipfile",
}
TABLES = "a CSV, Parquet, Excel, JSON Lines, NumPy, MATLAB, ARFF, svmlight, Stata, SPSS or SAS file"


def uncompressed(path: Path) -> Path:
    """Return the path of a compressed text file without that suffix, and any other as it is."""
    is_compressed = path.suffix.lower() in COMPRESSIONS and path.stem.lower().endswith(TEXT)
    return path.with_suffix("") if is_compressed else path


def is_table_name(name: str) -> bool:
    suffixes = (*TEXT, *PARQUET, *WORKBOOKS, *ARRAYS, *MATLAB, *STATISTICAL)
    return uncompressed(Path(name)).name.lower().endswith(suffixes)


def is_table(path: Path) -> bool:
    """Return whether `path` is a table's file, or a sheet in a workbook: `book.xlsx/Sheet1`."""
    if path.is_file():
        return is_table_name(path.name)
    return path.parent.is_file() and path.parent.suffix.lower() in WORKBOOKS


def is_data(path: Path) -> bool:
    return os.path.exists(path) or is_table(path)


def as_path(path: str | os.PathLike[str]) -> Path:
    """Return a user's path as a `Path`, with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise CrmaError(f"Give one path, as text or a Path, not a {type(path).__name__}.")
    return Path(os.path.expanduser(path))


@contextmanager
def atomic(path: Path, *, shared: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds.

    A `shared` path may be written by other processes at the same time.
    """
    unique = f".{uuid4().hex[:8]}" if shared else ""
    draft = path.with_name(f".{path.name}{unique}.part")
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
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as probe:
            probe.write(b" ")
    except OSError as error:
        raise CrmaError(
            f"Nothing can be written to {folder} ({error.strerror}). Choose another place."
        ) from error


def write(path: Path, content: bytes, *, shared: bool = False) -> None:
    with atomic(path, shared=shared) as draft:
        draft.write_bytes(content)


def json_bytes(value: Any, indent: int | None = 2) -> bytes:
    return encode(json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def csv_bytes(rows: Iterable[Iterable[str]]) -> bytes:
    return encode("".join(csv_lines(rows)))


def csv_lines(rows: Iterable[Iterable[str]]) -> Iterator[str]:
    lines: list[str] = []
    # The writer quotes a lone carriage return only if its own lines end with one.
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(rows)
    return (f"{line[:-2]}\n" for line in lines)


def encode(text: str) -> bytes:
    """Encode as UTF-8, escaping the bytes of a file name that is in no valid encoding."""
    return text.encode(errors="backslashreplace")


def is_clutter(name: str) -> bool:
    """Return whether a file or folder is hidden, or one that a system leaves behind."""
    system = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
    return name.startswith(".") or name.casefold() in system


def is_vacant(folder: Path) -> bool:
    """Return whether a folder is missing, or holds nothing of the user's."""
    return not folder.exists() or all(is_clutter(entry.name) for entry in folder.iterdir())
