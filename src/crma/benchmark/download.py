"""Fetching a published file: resumed after a stop, checked, and unpacked."""

import hashlib
import http.client
import shutil
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from crma.errors import CrmaError
from crma.progress import Reporter

BLOCK = 1 << 20
UNPACKING = ".download/unpacking"  # While this file exists, the folder may be incomplete.
TIMEOUT = 60  # seconds of silence from the server
NETWORK_ERRORS = (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError)


@dataclass(frozen=True)
class Remote:
    url: str
    name: str
    md5: str | None = None  # as its publishers give it, if they do


def fetch(remote: Remote, folder: Path, reporter: Reporter) -> None:
    """Put the file, or an archive's content, into `folder`, unless that was done before."""
    work = folder / ".download"
    work.mkdir(parents=True, exist_ok=True)
    part, done = work / remote.name, work / f"{remote.name}.done"
    with FileLock(work / "lock"):
        if done.exists():
            return
        _download(remote, part, reporter)
        with part.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
        if remote.md5 not in (None, digest.hexdigest()):
            part.unlink()
            raise CrmaError(
                f"{remote.url} is not the published file: its MD5 is {digest.hexdigest()}, not "
                f"{remote.md5}. The copy was deleted. Try again, or get it by hand."
            )
        if remote.name.endswith(".txt"):
            part.replace(folder / remote.name)
        else:
            reporter.info(f"Unpacking {remote.name}")
            safe_filter = {} if remote.name.endswith(".zip") else {"filter": "data"}
            (folder / UNPACKING).touch()
            shutil.unpack_archive(part, folder, **safe_filter)  # type: ignore[arg-type]
            (folder / UNPACKING).unlink()
        done.touch()
        part.unlink(missing_ok=True)


def _download(remote: Remote, part: Path, reporter: Reporter) -> None:
    offset = part.stat().st_size if part.exists() else 0
    headers = {"Range": f"bytes={offset}-"} if offset else {}
    request = urllib.request.Request(remote.url, headers=headers)
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT) as response:
            offset = offset if response.status == 206 else 0  # The server may ignore the range.
            remaining = int(response.headers.get("Content-Length", 0))
            title = f"Downloading {remote.name}"
            with (
                part.open("ab" if offset else "wb") as file,
                reporter.task(title, max(offset + remaining, 1), offset, counts=False) as advance,
            ):
                while block := response.read(BLOCK):
                    advance(file.write(block))
                if file.tell() < offset + remaining:
                    raise ConnectionError("the connection closed early")
    except NETWORK_ERRORS as error:
        if offset and getattr(error, "code", None) == 416:  # The file was complete already.
            return
        raise CrmaError(
            f"Could not download {remote.url} ({error}). The same command goes on from where it "
            f"stopped. Or get the file by hand, and put it in {part.parent.parent}, unpacked."
        ) from error
