"""Embeddings kept between runs, in the user's cache folder.

Each encoder, revision and precision has a folder, with a SQLite table from a hash of a sample's
content to its embedding. SQLite's transactions make it safe from kills and from other runs.
"""

import hashlib
import json
import os
import shutil
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from crma import files
from crma.errors import CrmaError

VERSION = 1  # raise it when the same encoder and settings would give other embeddings
ABOUT, VECTORS = "crma-encoder.json", "vectors.sqlite"
PATIENCE = 600  # seconds to wait for another run's transaction


def root() -> Path:
    return files.as_path(os.environ.get("CRMA_CACHE") or platformdirs.user_cache_dir("crma", False))


class Store:
    """One encoder's folder. `about` is all that its embeddings depend on, besides the samples."""

    def __init__(self, about: Mapping[str, Any]) -> None:
        self._about = files.json_bytes({**about, "version": VERSION})
        self.folder = root() / hashlib.sha256(self._about).hexdigest()[:24]

    def get(self, keys: Sequence[bytes]) -> dict[bytes, NDArray[np.float32]]:
        found = {}
        with self._database() as database:
            for key in keys:
                for (blob,) in database.execute("SELECT vector FROM vectors WHERE key = ?", (key,)):
                    found[key] = np.frombuffer(blob, "<f4")
        return found

    def put(self, vectors: Mapping[bytes, NDArray[np.float32]]) -> None:
        rows = [(key, vector.astype("<f4").tobytes()) for key, vector in vectors.items()]
        with self._database() as database:
            database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            self.make()
            with closing(sqlite3.connect(self.folder / VECTORS, PATIENCE)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS vectors (key PRIMARY KEY, vector)")
                yield database
        except (OSError, sqlite3.Error) as error:
            raise CrmaError(
                f"The cache in {root()} cannot be used ({error}). Run `crma cache clear`, or set "
                "CRMA_CACHE to a folder that you can write to and that has space."
            ) from error

    def make(self) -> None:
        # Embeddings reveal much of their samples, so other users of the machine may not read them.
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (self.folder / ABOUT).exists():
            files.write(self.folder / ABOUT, self._about, shared=True)


@dataclass(frozen=True)
class Entry:
    folder: Path
    about: dict[str, Any]
    samples: int
    size: int  # in bytes


def entries() -> list[Entry]:
    found = []
    for path in sorted(root().glob(f"*/{ABOUT}")):
        about, samples = {}, 0
        with suppress(ValueError, sqlite3.Error):  # a damaged entry must still be found, to go
            about = json.loads(path.read_bytes())
            with closing(sqlite3.connect(path.with_name(VECTORS), PATIENCE)) as database:
                (samples,) = database.execute("SELECT count(*) FROM vectors").fetchone()
        size = sum(file.stat().st_size for file in path.parent.rglob("*") if file.is_file())
        found.append(Entry(path.parent, about, samples, size))
    return found


def clear() -> int:
    """Delete our own folders, whatever else is there, and return the bytes that were freed."""
    found = entries()
    for entry in found:
        shutil.rmtree(entry.folder)
    return sum(entry.size for entry in found)
