"""Finding the images in a folder, and the classes that its subfolders name."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crma.data.raw import RawDomain
from crma.errors import CrmaError, count, some, suggestion
from crma.files import is_clutter
from crma.tasks.classes import class_key

# The last row cannot be decoded. It is listed so that such images are reported, and get a row.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".jp2", ".pbm", ".pgm", ".ppm"),
    *(".heic", ".heif", ".jxl", ".dcm", ".dng", ".cr2", ".nef", ".arw"),
)
IMAGE = "image"  # the name of a folder's one column
TRAIN = ("train", "training")
HELD_OUT = ("test", "testing", "val", "valid", "validation", "dev", "eval", "holdout")
UNLABELLED = ("unlabelled", "unlabeled")
SPLITS = (*TRAIN, *HELD_OUT, *UNLABELLED, "extra")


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

    def samples(self, labelled: bool = False) -> RawDomain:
        labels = self.labels() if labelled else None
        columns = {IMAGE: self.paths()}
        return RawDomain(str(self.root), self.ids, columns, labels, "image", notes=self.notes)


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
            raise CrmaError(
                f"{path} is neither a folder nor an image, nor a table. Give a folder of images, "
                "or a CSV, TSV, Parquet, Excel, JSON Lines or .npz file."
            )
        return Listing(path.parent, [path.name])
    found = sorted(_walk(path, "", frozenset()))
    ids = [each for each in found if _is_image(each)]
    others = [each for each in found if not _is_image(each)]
    if not ids:
        holds = f"only {some(others)}" if others else "nothing"
        raise CrmaError(
            f"{path} has no images: it holds {holds}. "
            "Give a folder of JPEG, PNG, WebP, TIFF or BMP files, or give tables as files."
        )
    note = f"{path}: passed over {count(len(others), 'file')} with no image suffix: {some(others)}."
    return Listing(path, ids, [note] if others else [])


def domain_of_split(name: str) -> str | None:
    """What is left of a split's name without the word that marks it; None if it has no such word.

    It is the same for the splits of one domain: `seg_` for `seg_train` and `seg_test`.
    """
    parts = re.split("([a-z]+)", class_key(name))
    rest = [part for part in parts if part not in SPLITS]
    return "".join(rest) if len(rest) < len(parts) else None


def splits(listing: Listing) -> dict[str, str]:
    """The folders that split a domain, by the word that marks them; none if they are classes.

    `train` beside `bus` and `car` is a class. It is a split on its own, or if it holds folders
    and has the likes of `test` beside it. The same goes for `seg_train` and `val2017`.
    """
    tops = sorted({each.partition("/")[0] for each in listing.ids if "/" in each})
    if all(class_key(top) in SPLITS for top in tops):
        return {class_key(top): top for top in tops}
    words = [(word, top) for top in tops for word in re.findall("[a-z]+", class_key(top))]
    found = {word: top for word, top in words if word in SPLITS}
    trains = [top for word, top in words if word in TRAIN]
    nested = {each.partition("/")[0] for each in listing.ids if each.count("/") > 1}
    return found if len(trains) == 1 and trains[0] in nested and len(found) > 1 else {}


def labelled(listing: Listing, prefer: Sequence[str] = TRAIN) -> Listing:
    """The images that are in class folders. Of a split domain, those of one split."""
    root, ids, notes = listing.root, listing.ids, list(listing.notes)
    if found := splits(listing):
        word = next(word for word in (*prefer, *SPLITS) if word in found)
        chosen = found[word]
        if word not in prefer:
            notes.append(f"{root} has no {prefer[0]} folder with images, so {chosen} is used.")
        ids = [each.removeprefix(f"{chosen}/") for each in ids if each.startswith(f"{chosen}/")]
        root = root / chosen
    loose = [e for e in ids if "/" not in e or class_key(e.partition("/")[0]) in UNLABELLED]
    if len(loose) == len(ids):
        raise CrmaError(
            f"{root} has no class folders, so its images have no labels. Give a folder that has a "
            "subfolder of images for each class; if this is one class, give the folder above it."
        )
    if loose:
        notes.append(
            f"{root}: left out {count(len(loose), 'image')} in no class folder: {some(loose)}."
        )
    return Listing(root, sorted(set(ids).difference(loose)), notes)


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
