"""Working out, from the folders that a user gave, which domains there are. Nothing is decoded."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from crma.errors import CrmaError, some
from crma.io import folders
from crma.io.folders import Listing
from crma.tasks.classes import class_key


def besides_target(paths: Sequence[Path], target: Path | None, notes: list[str]) -> list[Path]:
    """Each path once. Whatever a wildcard put among them, none is of the target's domain."""
    kept: dict[Path, Path] = {}
    real_target = target.resolve() if target else None
    for path in paths:
        real = path.resolve()
        if not real_target or not (
            real.is_relative_to(real_target) or (len(paths) > 1 and _twins(real, real_target))
        ):
            kept.setdefault(real, path)
        elif real != real_target:
            notes.append(f"{path} is of the target's domain, so it is not used as a source.")
    return list(kept.values())


def source(path: Path, target: Path | None, notes: list[str]) -> Listing | None:
    """A folder's labelled images, less any of the target's; None if it is the target's domain."""
    listing: Listing | None = folders.images(path)
    inside = target is not None and target.resolve().is_relative_to(path.resolve())
    if listing and target and inside:
        listing = _without(listing, target.resolve().relative_to(path.resolve()).as_posix())
    if listing:
        listing = folders.labelled(listing)
        _must_hold_classes(listing, sure=inside, notes=notes)
    return listing


def _twins(source: Path, target: Path) -> bool:
    """Whether two paths are splits of one domain: `lab/train` and `lab/test`, or `lab_train`
    and `lab_test`."""
    domain = folders.domain_of_split(source.name)
    same = domain is not None and domain == folders.domain_of_split(target.name)
    return same and source.parent == target.parent


def _must_hold_classes(source: Listing, sure: bool, notes: list[str]) -> None:
    """Catch a folder of domains given as one source, whose domains would pass for classes.

    `cat/day`, `cat/night`, `dog/day` and `dog/night` look the same, so it is an error only when
    the caller is `sure`, having found the target in there too.
    """
    parts = [each.split("/") for each in source.ids]
    flat = {each[0] for each in parts if len(each) == 2}
    pairs = {(each[0], class_key(each[1])) for each in parts if each[0] not in flat}
    tops, below = Counter(top for top, _ in pairs), Counter(name for _, name in pairs)
    shared = sorted(name for name, times in below.items() if times > 1)
    fix = f"give each domain as a source: {source.root / '*'}"
    if sure and any(times > 1 for times in tops.values()):
        raise CrmaError(
            f"{source.root} holds the target, so it seems that it holds domains, not classes. "
            f"Move the target out of it, or {fix}"
        )
    if len(shared) > 1:
        notes.append(
            f"The folders in {source.root} ({some(sorted(tops))}) are taken as classes, but they "
            f"hold the same subfolders ({some(shared)}). If those are the classes, {fix}"
        )


def _without(source: Listing, target: str) -> Listing | None:
    """A source without the target that lies inside it; None if they are one domain."""
    if target.partition("/")[0] in folders.splits(source).values():
        return None
    ids = [each for each in source.ids if not f"{each}/".startswith(f"{target}/")]
    note = f"{source.root}: {target} is the target, so it is not used as a class."
    return replace(source, ids=ids, notes=[*source.notes, note]) if ids else None


def source_names(roots: Sequence[Path]) -> list[str]:
    """A name for each source: its folder's or file's, with as many parents as tell them apart."""
    whole = [Path(os.path.abspath(root)) for root in roots]
    whole = [path.with_suffix("") if path.is_file() else path for path in whole]
    whole = [w if whole.count(w) == 1 else r.absolute() for w, r in zip(whole, roots, strict=True)]
    short = [path.parent if class_key(path.name) in folders.SPLITS else path for path in whole]
    paths = [s if short.count(s) == 1 else w for s, w in zip(short, whole, strict=True)]

    def name(path: Path) -> str:
        for depth in range(1, len(path.parts)):
            tail = path.parts[-depth:]
            if sum(other.parts[-depth:] == tail for other in paths) == 1:
                return "/".join(tail)
        return path.as_posix()

    return [name(path) for path in paths]
