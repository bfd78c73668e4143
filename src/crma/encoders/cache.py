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

VERSION = 1  # Increase it if the same encoder and settings would give different embeddings.
ABOUT, VECTORS, INDEX = "crma-encoder.json", ".vectors", ".index"
RECORD = np.dtype([("digest", "<u8", 2), ("offset", "<u8"), ("size", "<u4"), ("checksum", "<u4")])


def root() -> Path:
    return files.as_path(os.environ.get("CRMA_CACHE") or platformdirs.user_cache_dir("crma", False))


class Store:
    """One encoder's cache. `about` holds all that its embeddings depend on but the samples."""

    def __init__(self, about: Mapping[str, Any]) -> None:
        self._about = files.json_bytes({**about, "version": VERSION})
        self.folder = root() / hashlib.sha256(self._about).hexdigest()[:24]
        self._name = uuid4().hex  # of the files that this writer appends to

    def get(self, keys: Sequence[bytes]) -> dict[bytes, NDArray[np.float32]]:
        """Return the embeddings that are stored. One that is damaged counts as missing."""
        wanted, stored = {_digest(key): key for key in keys}, {}
        prefixes = np.frombuffer(b"".join(wanted), "<u8")[::2]
        with self._reporting_errors():
            for path in sorted(self.folder.glob(f"*{INDEX}")):
                index = _read_index(path)
                with path.with_suffix(VECTORS).open("rb") as vectors:
                    hits = index[np.isin(index["digest"][:, 0], prefixes)]
                    for digest, offset, size, checksum in hits.tolist():
                        vectors.seek(offset)
                        blob, key = vectors.read(size), wanted.get(digest.tobytes())
                        if key is not None and size and zlib.crc32(blob) == checksum:
                            stored[key] = np.frombuffer(blob, "<f4")
        return stored

    def put(self, vectors: Mapping[bytes, NDArray[np.float32]]) -> None:
        stem, records = self.folder / self._name, []
        with self._reporting_errors():
            with stem.with_suffix(VECTORS).open("ab") as file:
                for key, vector in vectors.items():
                    blob = vector.astype("<f4").tobytes()
                    digest = np.frombuffer(_digest(key), "<u8")
                    records.append((digest, file.tell(), len(blob), zlib.crc32(blob)))
                    file.write(blob)
            with stem.with_suffix(INDEX).open("ab") as file:
                file.write(np.array(records, RECORD).tobytes())

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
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


def text_key(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


def _digest(key: bytes) -> bytes:
    return hashlib.blake2b(key, digest_size=16).digest()


def _read_index(path: Path) -> NDArray[Any]:
    """Return an index's complete records. A killed process may have left a partial one."""
    return np.fromfile(path, RECORD, path.stat().st_size // RECORD.itemsize)


@dataclass(frozen=True)
class Entry:
    folder: Path
    about: dict[str, Any]
    samples: int
    size: int  # in bytes


def entries() -> list[Entry]:
    cached = []
    for path in sorted(root().glob(f"*/{ABOUT}")):
        about = {}
        with suppress(ValueError):  # A damaged entry is still listed, so that it can be cleared.
            about = json.loads(path.read_bytes())
        digests = [_read_index(file)["digest"][:, 0] for file in path.parent.glob(f"*{INDEX}")]
        samples = len(np.unique(np.concatenate(digests))) if digests else 0
        size = sum(file.stat().st_size for file in path.parent.rglob("*") if file.is_file())
        cached.append(Entry(path.parent, about, samples, size))
    return cached


def clear() -> int:
    """Delete our own folders, whatever else is there, and return the bytes that were freed."""
    cached = entries()
    for entry in cached:
        shutil.rmtree(entry.folder)
    return sum(entry.size for entry in cached)
