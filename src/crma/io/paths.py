"""Deciding which of the paths that the user gave are sources, and naming them."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from crma import files
from crma.errors import CrmaError, list_of
from crma.io import folders
from crma.io.folders import Listing
from crma.tasks.classes import class_key


def without_target(paths: Sequence[Path], target: Path | None, notes: list[str]) -> list[Path]:
    """Return each path once, except those in the target's domain, which a wildcard may add."""
    kept: dict[Path, Path] = {}
    real_target = target.resolve() if target else None
    for path in paths:
        real = path.resolve()
        inside = real_target and real.is_relative_to(real_target)
        sibling = real_target and len(paths) > 1 and _are_sibling_splits(real, real_target)
        if not inside and not sibling:
            kept.setdefault(real, path)
        elif real != real_target:
            notes.append(f"{path} is of the target's domain, so it is not used as a source.")
    return list(kept.values())


def list_source(path: Path, target: Path | None, notes: list[str]) -> Listing | None:
    """List a folder's labelled images without the target's. Return None for the target's domain."""
    listing: Listing | None = folders.list_files(path)
    inside = target is not None and target.resolve().is_relative_to(path.resolve())
    if listing and target and inside:
        listing = _without_subfolder(
            listing, target.resolve().relative_to(path.resolve()).as_posix()
        )
    if listing:
        listing = folders.labelled(listing)
        _must_hold_classes(listing, holds_target=inside, notes=notes)
    return listing


def _are_sibling_splits(source: Path, target: Path) -> bool:
    """Return whether two paths are splits of one domain, such as `lab/train` and `lab/test`."""
    domain = folders.domain_of_split(source.name)
    same = domain is not None and domain == folders.domain_of_split(target.name)
    return same and source.parent == target.parent


def _must_hold_classes(source: Listing, *, holds_target: bool, notes: list[str]) -> None:
    """Detect a folder of domains given as one source, whose domains would be taken as classes.

    `cat/day`, `cat/night`, `dog/day` and `dog/night` look the same, so it is an error only if the
    folder holds the target too.
    """
    parts = [path.split("/") for path in source.ids]
    flat = {path[0] for path in parts if len(path) == 2}
    pairs = {(path[0], class_key(path[1])) for path in parts if path[0] not in flat}
    tops, below = Counter(top for top, _ in pairs), Counter(name for _, name in pairs)
    shared = sorted(name for name, times in below.items() if times > 1)
    fix = f"give each domain as a source: {source.root / '*'}"
    if holds_target and any(times > 1 for times in tops.values()):
        raise CrmaError(
            f"{source.root} holds the target, so it seems that it holds domains, not classes. "
            f"Move the target out of it, or {fix}"
        )
    if len(shared) > 1:
        notes.append(
            f"The folders in {source.root} ({list_of(sorted(tops))}) are taken as classes, but "
            f"they hold the same subfolders ({list_of(shared)}). If those are the classes, {fix}"
        )


def _without_subfolder(source: Listing, target: str) -> Listing | None:
    """Return a source without the target inside it, or None if the target is one of its splits."""
    if target.partition("/")[0] in folders.splits(source).values():
        return None
    ids = [name for name in source.ids if not f"{name}/".startswith(f"{target}/")]
    note = f"{source.root}: {target} is the target, so it is not used as a class."
    return replace(source, ids=ids, notes=[*source.notes, note]) if ids else None


def source_names(roots: Sequence[Path]) -> list[str]:
    """Name each source after its folder or file, with enough parents to make the names unique."""
    full = [Path(os.path.abspath(root)) for root in roots]
    full = [files.uncompressed(path).with_suffix("") if path.is_file() else path for path in full]
    full = [f if full.count(f) == 1 else r.absolute() for f, r in zip(full, roots, strict=True)]
    short = [path.parent if class_key(path.name) in folders.SPLITS else path for path in full]
    paths = [s if short.count(s) == 1 else f for s, f in zip(short, full, strict=True)]

    def name(path: Path) -> str:
        for depth in range(1, len(path.parts)):
            tail = path.parts[-depth:]
            if sum(other.parts[-depth:] == tail for other in paths) == 1:
                return "/".join(tail)
        return path.as_posix()

    return [name(path) for path in paths]
