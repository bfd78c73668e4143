"""Finding the images or sound files in a folder, and the classes that its subfolders name."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import polars as pl

from crma.data.raw import RawDomain
from crma.errors import CrmaError, list_of, plural, suggestion
from crma.files import TABLES, is_clutter
from crma.io.audio import AUDIO_SUFFIXES
from crma.tasks.classes import class_key

# The last line's formats cannot be decoded. They are listed so that such images are reported.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".jp2", ".pbm", ".pgm", ".ppm", ".dcm", ".dicom"),
    *(".heic", ".heif", ".jxl", ".dng", ".cr2", ".nef", ".arw"),
)
IMAGE, RECORDING = "image", "recording"  # the names of a folder's one column
TRAIN = ("train", "training")
HELD_OUT = ("test", "testing", "val", "valid", "validation", "dev", "eval", "holdout")
UNLABELLED = ("unlabelled", "unlabeled")
MOST_SEARCHED, MOST_LISTED = 30, 1000  # entries of a folder, and files below one
SPLITS = (*TRAIN, *HELD_OUT, *UNLABELLED, "extra")


@dataclass(frozen=True, eq=False)
class Listing:
    """The images, or else the sound files, under `root`. The ids are sorted paths from there."""

    root: Path
    ids: list[str]
    notes: list[str] = field(default_factory=list)

    @property
    def noun(self) -> str:
        return RECORDING if self.ids and _is_audio(self.ids[0]) else IMAGE

    def paths(self) -> list[str]:
        root = os.path.abspath(self.root)
        return [os.path.join(root, name) for name in self.ids]

    def labels(self) -> list[str]:
        """Return each image's top folder, which is its class if `labelled` made this listing."""
        return [name.partition("/")[0] for name in self.ids]

    def to_raw(self, labelled: bool = False) -> RawDomain:
        labels = self.labels() if labelled else None
        column = pl.Series(self.paths()) if self.noun == RECORDING else self.paths()
        origin, columns = str(self.root), {self.noun: column}
        return RawDomain(origin, self.ids, columns, labels, self.noun, notes=self.notes)


def must_exist(path: Path) -> None:
    if not path.exists():
        names = {p.name: str(p) for p in path.parent.iterdir()} if path.parent.is_dir() else {}
        raise CrmaError(f"{path} does not exist.{suggestion(path.name, names)}")


def list_files(path: Path) -> Listing:
    """List every image in a folder, at any depth, or a single image file."""
    must_exist(path)
    if not path.is_dir():
        if not (_is_image(path.name) or _is_audio(path.name)):
            raise CrmaError(
                f"{path} is neither a folder nor an image, a sound or a table. Give one of those, "
                f"or {TABLES}."
            )
        return Listing(path.parent, [path.name])
    names = sorted(_walk(path, "", frozenset()))
    ids = max(([*filter(test, names)] for test in (_is_image, _is_audio)), key=len)
    others = sorted({*names} - {*ids})
    if not ids:
        holds = f"only {list_of(others)}" if others else "nothing"
        raise CrmaError(
            f"{path} has no images or sounds: it holds {holds}. "
            "Give a folder of JPEG, PNG, WebP, TIFF, BMP, WAV, FLAC, OGG or MP3 files, or give "
            "tables as files."
        )
    skipped = plural(len(others), "file")
    kind = "sound" if _is_audio(ids[0]) else IMAGE
    note = f"{path}: passed over {skipped} with no {kind} suffix: {list_of(others)}."
    return Listing(path, ids, [note] if others else [])


def holding_images(folder: Path, count: int) -> Path | None:
    """Return a subfolder that has about so many images, if a brief look finds one."""
    with suppress(OSError):
        for path in islice((p for p in folder.iterdir() if not is_clutter(p.name)), MOST_SEARCHED):
            names = islice(_walk(path, "", frozenset()), MOST_LISTED) if path.is_dir() else ()
            if min(count, MOST_LISTED) * 0.9 <= sum(map(_is_image, names)) <= 10 * count:
                return path
    return None


def domain_of_split(name: str) -> str | None:
    """Return a folder's name without its split word, or None if it has no such word.

    The result is the same for all splits of one domain: `seg_` for `seg_train` and `seg_test`.
    """
    parts = re.split("([a-z]+)", class_key(name))
    rest = [part for part in parts if part not in SPLITS]
    return "".join(rest) if len(rest) < len(parts) else None


def splits(listing: Listing) -> dict[str, str]:
    """Return the top folders by split word, such as `train`, or {} if they are classes.

    `train` beside `bus` and `car` is a class. It is a split if it is alone, or if it holds folders
    and has a folder like `test` beside it. The same goes for `seg_train` and `val2017`.
    """
    tops = sorted({name.partition("/")[0] for name in listing.ids if "/" in name})
    if all(class_key(top) in SPLITS for top in tops):
        return {class_key(top): top for top in tops}
    words = [(word, top) for top in tops for word in re.findall("[a-z]+", class_key(top))]
    by_word = {word: top for word, top in words if word in SPLITS}
    trains = [top for word, top in words if word in TRAIN]
    nested = {name.partition("/")[0] for name in listing.ids if name.count("/") > 1}
    return by_word if len(trains) == 1 and trains[0] in nested and len(by_word) > 1 else {}


def labelled(listing: Listing, prefer: Sequence[str] = TRAIN) -> Listing:
    """List the images that are in class folders. If the domain has splits, use only one."""
    root, ids, notes = listing.root, listing.ids, list(listing.notes)
    if by_word := splits(listing):
        word = next(word for word in (*prefer, *SPLITS) if word in by_word)
        chosen = by_word[word]
        if word not in prefer:
            notes.append(f"{root} has no {prefer[0]} folder with images, so {chosen} is used.")
        ids = [name.removeprefix(f"{chosen}/") for name in ids if name.startswith(f"{chosen}/")]
        root = root / chosen
    loose = [e for e in ids if "/" not in e or class_key(e.partition("/")[0]) in UNLABELLED]
    if len(loose) == len(ids):
        raise CrmaError(
            f"{root} has no class folders, so its {listing.noun}s have no labels. Give a folder "
            f"that has a subfolder of {listing.noun}s for each class; if this is one class, give "
            "the folder above it."
        )
    if loose:
        notes.append(
            f"{root}: left out {plural(len(loose), listing.noun)} in no class folder: "
            f"{list_of(loose)}."
        )
    return Listing(root, sorted(set(ids).difference(loose)), notes)


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def _walk(folder: str | Path, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    """Yield the files below a folder. Links are followed, unless they lead to an ancestor."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not is_clutter(entry.name)]
    for entry in visible:
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
        else:
            yield prefix + entry.name
