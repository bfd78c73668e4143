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
UNPACKING = ".download/unpacking"  # while this is there, the folder may look whole and not be
PATIENCE = 60  # seconds of silence from the server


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
        _continue(remote, part, reporter)
        with part.open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
        if remote.md5 not in (None, found.hexdigest()):
            part.unlink()
            raise CrmaError(
                f"{remote.url} is not the published file: its MD5 is {found.hexdigest()}, not "
                f"{remote.md5}. The copy was deleted. Try again, or get it by hand."
            )
        if remote.name.endswith(".txt"):
            part.replace(folder / remote.name)
        else:
            reporter.say(f"Unpacking {remote.name}")
            safely = {} if remote.name.endswith(".zip") else {"filter": "data"}
            (folder / UNPACKING).touch()
            shutil.unpack_archive(part, folder, **safely)  # type: ignore[arg-type]
            (folder / UNPACKING).unlink()
        done.touch()
        part.unlink(missing_ok=True)


def _continue(remote: Remote, part: Path, reporter: Reporter) -> None:
    have = part.stat().st_size if part.exists() else 0
    request = urllib.request.Request(
        remote.url, headers={"Range": f"bytes={have}-"} if have else {}
    )
    try:
        with urllib.request.urlopen(request, timeout=PATIENCE) as response:
            have = have if response.status == 206 else 0  # a server may start from the beginning
            rest = int(response.headers.get("Content-Length", 0))
            title = f"Downloading {remote.name}"
            with (
                part.open("ab" if have else "wb") as file,
                reporter.task(title, max(have + rest, 1), have, counts=False) as advance,
            ):
                while block := response.read(BLOCK):
                    advance(file.write(block))
                if file.tell() < have + rest:
                    raise ConnectionError("the connection closed early")
    except (
        urllib.error.URLError,
        http.client.HTTPException,
        ConnectionError,
        TimeoutError,
    ) as error:
        if have and getattr(error, "code", None) == 416:  # nothing lies past what we have
            return
        raise CrmaError(
            f"Could not download {remote.url} ({error}). The same command goes on from where it "
            f"stopped. Or get the file by hand, and put it in {part.parent.parent}, unpacked."
        ) from error
