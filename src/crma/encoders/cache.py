"""Embeddings kept between runs, in the user's cache folder.

Each encoder, revision and precision has a folder, in which an embedding is found by a hash of its
sample's content. Every writer appends to a pair of files of its own: the vectors, and then their
index. That needs no lock, so it is safe on network disks, whose locks SQLite could not rely on.
"""

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import platformdirs
from numpy.typing import NDArray

from crma import files
from crma.errors import CrmaError

VERSION = 1  # raise it when the same encoder and settings would give other embeddings
ABOUT, VECTORS, INDEX = "crma-encoder.json", ".vectors", ".index"
RECORD = np.dtype([("digest", "<u8", 2), ("offset", "<u8"), ("size", "<u4"), ("checksum", "<u4")])


def root() -> Path:
    return files.as_path(os.environ.get("CRMA_CACHE") or platformdirs.user_cache_dir("crma", False))


class Store:
    """One encoder's folder. `about` is all that its embeddings depend on, besides the samples."""

    def __init__(self, about: Mapping[str, Any]) -> None:
        self._about = files.json_bytes({**about, "version": VERSION})
        self.folder = root() / hashlib.sha256(self._about).hexdigest()[:24]
        self._name = uuid4().hex  # of the files that this writer appends to

    def get(self, keys: Sequence[bytes]) -> dict[bytes, NDArray[np.float32]]:
        """Return the embeddings that are stored. One that is damaged counts as missing."""
        wanted, found = {_digest(key): key for key in keys}, {}
        starts = np.frombuffer(b"".join(wanted), "<u8")[::2]
        with self._usable():
            for path in sorted(self.folder.glob(f"*{INDEX}")):
                index = _index(path)
                with path.with_suffix(VECTORS).open("rb") as vectors:
                    held = index[np.isin(index["digest"][:, 0], starts)]
                    for digest, offset, size, checksum in held.tolist():
                        vectors.seek(offset)
                        blob, key = vectors.read(size), wanted.get(digest.tobytes())
                        if key is not None and size and zlib.crc32(blob) == checksum:
                            found[key] = np.frombuffer(blob, "<f4")
        return found

    def put(self, vectors: Mapping[bytes, NDArray[np.float32]]) -> None:
        own, records = self.folder / self._name, []
        with self._usable():
            with own.with_suffix(VECTORS).open("ab") as file:
                for key, vector in vectors.items():
                    blob, digest = (
                        vector.astype("<f4").tobytes(),
                        np.frombuffer(_digest(key), "<u8"),
                    )
                    records.append((digest, file.tell(), len(blob), zlib.crc32(blob)))
                    file.write(blob)
            with own.with_suffix(INDEX).open("ab") as file:
                file.write(np.array(records, RECORD).tobytes())

    @contextmanager
    def _usable(self) -> Iterator[None]:
        try:
            self.make()
            yield
        except OSError as error:
            raise CrmaError(
                f"The cache in {root()} cannot be used ({error}). Run `crma cache clear`, or set "
                "CRMA_CACHE to a folder that you can write to and that has space."
            ) from error

    def make(self) -> None:
        # Embeddings reveal much of their samples, so other users of the machine may not read them.
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (self.folder / ABOUT).exists():
            files.write(self.folder / ABOUT, self._about, shared=True)


def _digest(key: bytes) -> bytes:
    return hashlib.blake2b(key, digest_size=16).digest()


def _index(path: Path) -> NDArray[Any]:
    """Return the whole records of an index. A kill may have left a part of one at its end."""
    return np.fromfile(path, RECORD, path.stat().st_size // RECORD.itemsize)


@dataclass(frozen=True)
class Entry:
    folder: Path
    about: dict[str, Any]
    samples: int
    size: int  # in bytes


def entries() -> list[Entry]:
    found = []
    for path in sorted(root().glob(f"*/{ABOUT}")):
        about = {}
        with suppress(ValueError):  # a damaged entry must still be found, to go
            about = json.loads(path.read_bytes())
        digests = [_index(each)["digest"][:, 0] for each in path.parent.glob(f"*{INDEX}")]
        samples = len(np.unique(np.concatenate(digests))) if digests else 0
        size = sum(file.stat().st_size for file in path.parent.rglob("*") if file.is_file())
        found.append(Entry(path.parent, about, samples, size))
    return found


def clear() -> int:
    """Delete our own folders, whatever else is there, and return the bytes that were freed."""
    found = entries()
    for entry in found:
        shutil.rmtree(entry.folder)
    return sum(entry.size for entry in found)
