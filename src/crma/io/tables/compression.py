"""Opening a table's file through whatever compression its suffix names."""

import io
import lzma
import zipfile
import zlib
from compression import zstd
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from crma import files

ERRORS = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, zstd.ZstdError)


def opened(path: Path, mode: str = "rt", **text: Any) -> IO[Any]:
    """`text` are the encoding and newline options of `open`."""
    if not (module := files.COMPRESSIONS.get(path.suffix.lower())):
        return path.open(mode, **text)
    if module != "zipfile":
        return import_module(module).open(path, mode, **text)
    with zipfile.ZipFile(path) as archive:  # An open member keeps the file open.
        parts = [m for m in archive.infolist() if not m.is_dir()]
        members = [m for m in parts if not any(map(files.is_clutter, m.filename.split("/")))]
        if len(members) != 1 or members[0].flag_bits & 1:
            raise zipfile.BadZipFile("it must hold one file, with no password")
        member = archive.open(members[0])
    return member if mode == "rb" else io.TextIOWrapper(member, **text)
