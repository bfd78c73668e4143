"""Working out, from the paths that a user gave, which domains there are. Nothing is decoded."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from crma.data import folders
from crma.data.folders import Listing, class_key
from crma.errors import CrmaError, some


@dataclass(frozen=True)
class Survey:
    sources: dict[str, Listing]  # by name
    target: Listing
    notes: list[str]


def survey(source_paths: Sequence[Path], target_path: Path) -> Survey:
    """List the domains. Whatever a wildcard put among the sources, the target is not one."""
    target = folders.images(target_path)
    real_target = target_path.resolve()
    notes: list[str] = []
    sources: dict[Path, Listing] = {}
    for path in source_paths:
        folders.must_exist(path)
        real = path.resolve()
        if real in sources:
            continue
        if real.is_relative_to(real_target) or (
            len(source_paths) > 1 and _twins(real, real_target)
        ):
            if real != real_target:
                notes.append(f"{path} is of the target's domain, so it is not used as a source.")
            continue
        if not path.is_dir():
            notes.append(f"{path} is not a folder, so it is not used as a source.")
            continue
        listing: Listing | None = folders.images(path)
        if listing and real_target.is_relative_to(real):
            listing = _without(listing, real_target.relative_to(real).as_posix())
        if listing:
            sources[real] = folders.labelled(listing)
            _must_hold_classes(sources[real], sure=real_target.is_relative_to(real), notes=notes)
    if not sources:
        raise CrmaError(
            f"There is no source besides the target {target_path}. Give at least one other "
            "folder that holds a folder of images for each class. To adapt within one domain, "
            "give its train folder as the only source."
        )
    named = dict(
        zip(source_names([s.root for s in sources.values()]), sources.values(), strict=True)
    )
    named = dict(sorted(named.items()))  # so that their order on the command line plays no part
    classes({name: listing.labels() for name, listing in named.items()})
    return Survey(named, target, notes)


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
    """A distinct name for each source: its folder's, with as many parents as tell them apart."""
    whole = [Path(os.path.abspath(root)) for root in roots]
    short = [path.parent if class_key(path.name) in folders.SPLITS else path for path in whole]
    paths = [s if short.count(s) == 1 else w for s, w in zip(short, whole, strict=True)]

    def name(path: Path) -> str:
        for depth in range(1, len(path.parts)):
            tail = path.parts[-depth:]
            if sum(other.parts[-depth:] == tail for other in paths) == 1:
                return "/".join(tail)
        return path.as_posix()

    return [name(path) for path in paths]


def classes(labels: Mapping[str, Sequence[str]]) -> list[str]:
    """All classes, each spelt as most sources spell it, or else as the first does."""
    spelt = {source: list(dict.fromkeys(names)) for source, names in labels.items()}
    spellings: dict[str, str] = {}
    for name, _ in Counter(name for names in spelt.values() for name in names).most_common():
        spellings.setdefault(class_key(name), name)
    if len(spellings) < 2:
        raise CrmaError(
            f"The sources ({some([*labels])}) have one class only: {some([*spellings.values()])}. "
            "Each source must be the folder that directly holds the class folders, two or more."
        )
    keys = {source: set(map(class_key, names)) for source, names in spelt.items()}
    for source, own in keys.items():
        others = set().union(*(theirs for other, theirs in keys.items() if other != source))
        if others and not own & others:
            elsewhere = some([spellings[key] for key in sorted(others)])
            raise CrmaError(
                f"The source {source} shares no class with the others: it has "
                f"{some(spelt[source])}, and they have {elsewhere}. "
                "Give a class the same folder name in every source, or leave this one out."
            )
    return [spellings[key] for key in sorted(spellings)]
