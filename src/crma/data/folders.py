"""Finding the images in a folder, and the classes that its subfolders name."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crma.errors import CrmaError, count, some, suggestion
from crma.files import is_clutter

# The last row cannot be decoded. It is listed so that such images are reported, and get a row.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".jp2", ".pbm", ".pgm", ".ppm"),
    *(".heic", ".heif", ".jxl", ".dcm", ".dng", ".cr2", ".nef", ".arw"),
)
TRAIN = ("train", "training")
HELD_OUT = ("test", "testing", "val", "valid", "validation", "dev", "eval", "holdout")
SPLITS = (*TRAIN, *HELD_OUT, "unlabelled", "unlabeled", "extra")


@dataclass(frozen=True, eq=False)
class Listing:
    """The images under `root`. An id is a path from there; ids are in alphabetical order."""

    root: Path
    ids: list[str]
    notes: list[str] = field(default_factory=list)

    def paths(self) -> list[str]:
        root = os.path.abspath(self.root)
        return [os.path.join(root, each) for each in self.ids]

    def labels(self) -> list[str]:
        """Each image's top folder, which is its class if `labelled` made this listing."""
        return [each.partition("/")[0] for each in self.ids]


def class_key(name: str) -> str:
    """What two spellings of one class share: all but case, outer spaces and Unicode form."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def must_exist(path: Path) -> None:
    if not path.exists():
        beside = [str(p) for p in path.parent.iterdir()] if path.parent.is_dir() else []
        names = {Path(p).name: p for p in beside}
        raise CrmaError(f"{path} does not exist.{suggestion(path.name, names)}")


def images(path: Path) -> Listing:
    """Every image in a folder, at any depth; or one image file."""
    must_exist(path)
    if not path.is_dir():
        if not _is_image(path.name):
            raise CrmaError(f"{path} is neither a folder nor an image. Give a folder of images.")
        return Listing(path.parent, [path.name])
    found = sorted(_walk(path, "", frozenset()))
    ids = [each for each in found if _is_image(each)]
    others = [each for each in found if not _is_image(each)]
    if not ids:
        holds = f"only {some(others)}" if others else "nothing"
        raise CrmaError(
            f"{path} has no images: it holds {holds}. "
            "Give a folder of JPEG, PNG, WebP, TIFF or BMP files."
        )
    note = f"{path}: passed over {count(len(others), 'file')} with no image suffix: {some(others)}."
    return Listing(path, ids, [note] if others else [])


def splits(listing: Listing) -> dict[str, str]:
    """The folders, by lower-case name, that split a domain; none if its folders are classes.

    `train` beside `bus` and `car` is a class. It is a split beside `test`, or on its own.
    """
    tops = {each.partition("/")[0] for each in listing.ids if "/" in each}
    found = {class_key(top): top for top in sorted(tops) if class_key(top) in SPLITS}
    paired = len(found) > 1 and any(name in found for name in TRAIN)
    return found if paired or len(found) == len(tops) else {}


def labelled(listing: Listing, prefer: Sequence[str] = TRAIN) -> Listing:
    """The images that are in class folders. Of a split domain, those of one split."""
    root, ids, notes = listing.root, listing.ids, list(listing.notes)
    if found := splits(listing):
        chosen = next(found[name] for name in (*prefer, *SPLITS) if name in found)
        ids = [each.removeprefix(f"{chosen}/") for each in ids if each.startswith(f"{chosen}/")]
        root = root / chosen
        if class_key(chosen) not in prefer and prefer is TRAIN:
            notes.append(f"{listing.root} has no train folder, so {chosen} is used.")
    loose = [each for each in ids if "/" not in each]
    if len(loose) == len(ids):
        raise CrmaError(
            f"{root} has no class folders, so its images have no labels. "
            f"Put each image in a folder named after its class, such as {root / 'cat'}."
        )
    if loose:
        notes.append(
            f"{root}: left out {count(len(loose), 'image')} in no class folder: {some(loose)}."
        )
    return Listing(root, [each for each in ids if "/" in each], notes)


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _walk(folder: str | Path, prefix: str, above: frozenset[str]) -> Iterator[str]:
    """Files below a folder. Links are followed, unless they lead back to a folder above."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not is_clutter(entry.name)]
    for entry in visible:
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name
