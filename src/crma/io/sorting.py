"""Copying images into a folder for each predicted class."""

import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from crma import files
from crma.errors import CrmaError

NO_LABEL = "_no label"
LONGEST_NAME = 200  # bytes, of the 255 that file systems allow
_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # on Windows


def must_be_outside(folder: Path, data: Path) -> None:
    if folder.resolve().is_relative_to(data.resolve()):
        raise CrmaError(f"{folder} is inside {data}. Give --sort-into a folder outside the data.")


class Sorter:
    """No file replaces another, even where the file system ignores case."""

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        if folder.is_file() or not files.is_vacant(folder):
            raise CrmaError(f"{folder} is not an empty folder. Give --sort-into a new one.")
        files.must_be_writable(folder)
        self._taken = dict[str, int]()  # the last number that each name was given
        self._folders = {"": self._unused(folder / NO_LABEL, "")}
        for name in classes:
            safe = _FORBIDDEN.sub("_", files.encode(name)[:LONGEST_NAME].decode(errors="ignore"))
            self._folders[name] = self._unused(
                folder / ("_" * bool(_DEVICE.fullmatch(safe)) + safe), ""
            )

    def copy(self, images: Iterable[object], labels: Iterable[str]) -> None:
        for image, label in zip(images, labels, strict=True):
            if not isinstance(image, str | None):
                raise CrmaError("Only images that are files can be sorted. Give their paths.")
            if image and (path := Path(image)).is_file():
                self._folders[label].mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, self._unused(self._folders[label] / path.stem, path.suffix))

    def _unused(self, stem: Path, suffix: str) -> Path:
        name = f"{stem}{suffix}"
        first = name.casefold()
        while name.casefold() in self._taken:
            self._taken[first] += 1
            name = f"{stem} ({self._taken[first]}){suffix}"
        self._taken[name.casefold()] = 1
        return Path(name)
