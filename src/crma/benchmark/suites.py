"""The standard benchmarks, each read in its published layouts and with its usual splits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from crma import files
from crma.benchmark import digit_five, domains, download
from crma.benchmark.domains import Split
from crma.benchmark.download import Remote
from crma.data.raw import RawDomain
from crma.errors import CrmaError, list_of
from crma.io import run_folder
from crma.io.folders import Listing
from crma.progress import Reporter

DEPTH = 3  # how far below the user's folder a domain or a list may lie
_DOMAINNET = "http://csr.bu.edu/ftp/visda/2019/multi-source/"
_BOX = "https://cornell.box.com/shared/static/"  # where pytorch-adapt keeps its copies
_ZIPS = {
    "groundtruth/clipart": "cd0d8f2d77a4e181449b78ed62bccf1e",
    "infograph": "720380b86f9e6ab4805bb38b6bd135f8",
    "groundtruth/painting": "1ae32cdb4f98fe7ab5eb0a351768abfd",
    "quickdraw": "bdc1b6f09f277da1a263389efe0c7a66",
    "real": "dcc47055e8935767784b7162e7c7cca6",
    "sketch": "658d8009644040ff7ce30bb2e820850f",
}
_LISTS = [f"{Path(path).name}_{split}.txt" for path in _ZIPS for split in ("train", "test")]


@dataclass(frozen=True)
class Suite:
    sizes: dict[str, int]  # each domain's published number of images to adapt to
    needs: str  # what to get
    remotes: tuple[Remote, ...] = ()
    aliases: dict[str, str] = field(default_factory=dict)


SUITES = {
    "digits5": Suite(
        {"mnist": 25_000, "mnist_m": 25_000, "svhn": 25_000, "syn": 25_000, "usps": 7_438},
        "Digit-Five.zip, from https://drive.google.com/open?id=1A4RJOFj4BJkmliiEL7g9WzNIDUHLxfmm",
    ),
    "pacs": Suite(
        {"art_painting": 2_048, "cartoon": 2_344, "photo": 1_670, "sketch": 3_929},
        "PACS, from https://drive.google.com/uc?id=1m4X4fROCCXMO0lRLrr6Zz9Vb3974NWhE",
    ),
    "domainnet": Suite(
        {
            "clipart": 33_525,
            "infograph": 36_023,
            "painting": 50_416,
            "quickdraw": 120_750,
            "real": 120_906,
            "sketch": 48_212,
        },
        f"the six archives of cleaned DomainNet and their twelve lists, from {_DOMAINNET}",
        (
            *(Remote(f"{_DOMAINNET}domainnet/txt/{name}", name) for name in _LISTS),
            *(
                Remote(f"{_DOMAINNET}{p}.zip", f"{Path(p).name}.zip", md5)
                for p, md5 in _ZIPS.items()
            ),
        ),
    ),
    "office31": Suite(
        {"amazon": 2_817, "dslr": 498, "webcam": 795},
        "Office-31, from https://people.eecs.berkeley.edu/~jhoffman/domainadapt/",
        (
            Remote(
                f"{_BOX}3v2ftdkdhpz1lbbr4uhu0135w7m79p7q",
                "office31.tar.gz",
                "89818e596f3cdda1d56da0f077435faa",
            ),
        ),
    ),
    "officehome": Suite(
        {"art": 2_427, "clipart": 4_365, "product": 4_439, "real_world": 4_357},
        "Office-Home, from https://drive.google.com/uc?id=1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC",
        (
            Remote(
                f"{_BOX}xwsbubtcr8flqfuds5f6okqbr3z0w82t",
                "officehome.tar.gz",
                "52d6039512434aa561d66de9c10828c3",
            ),
        ),
        {"real": "real_world"},
    ),
}


def read(name: str, folder: Path, reporter: Reporter, *, fetch: bool) -> dict[str, Split]:
    """Return a suite's domains. With `fetch`, download them first if any is missing."""
    suite = SUITES[name]
    splits = {} if (folder / download.UNPACKING).exists() else _find(name, folder)
    if fetch and len(splits) < len(suite.sizes):
        for remote in suite.remotes:
            download.fetch(remote, folder, reporter)
        splits = _find(name, folder)
    if missing := [domain for domain in suite.sizes if domain not in splits]:
        verb = "Add --download, or get" if suite.remotes and not fetch else "Get"
        raise CrmaError(
            f"{folder} does not have {list_of(missing, 6)} of {name}. {verb} {suite.needs}, and "
            f"unpack that in {folder}."
        )
    return splits


def differences(name: str, splits: Mapping[str, Split]) -> list[str]:
    """Describe each domain whose size differs from the published one."""
    sizes = ((d, len(splits[d].target), size) for d, size in SUITES[name].sizes.items())
    return [f"{domain} has {n:,}, not {size:,}" for domain, n, size in sizes if n != size]


def _find(name: str, folder: Path) -> dict[str, Split]:
    suite = SUITES[name]
    names = {_key(d): d for d in suite.sizes} | {_key(a): d for a, d in suite.aliases.items()}
    folders: dict[str, Path] = {}
    paths: dict[str, Path] = {}
    level = [folder] if folder.is_dir() else []
    for _ in range(DEPTH):
        entries = [
            p for parent in level for p in sorted(parent.iterdir()) if not files.is_clutter(p.name)
        ]
        level = []
        for path in entries:
            if not path.is_dir():
                paths.setdefault(path.name.lower(), path)
            elif _key(path.name) in names:
                folders.setdefault(names[_key(path.name)], path)
            elif not run_folder.is_benchmark(path):
                level.append(path)
    splits = {domain: _split(name, domain, folders.get(domain), paths) for domain in suite.sizes}
    return {domain: split for domain, split in splits.items() if split}


def _key(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def _split(suite: str, domain: str, folder: Path | None, paths: Mapping[str, Path]) -> Split | None:
    if suite == "digits5" and (split := digit_five.from_files(domain, paths)):
        return split
    if folder is None:
        return None
    if suite == "digits5" and (folder / "train_images").is_dir():
        return digit_five.from_dassl(folder)
    ending = "_kfold.txt" if suite == "pacs" else ".txt"
    lists = [paths.get(f"{domain}_{split}{ending}") for split in ("train", "test")]
    if suite in ("pacs", "domainnet") and lists[0] and lists[1]:
        train, test = _read_list(lists[0], folder), _read_list(lists[1], folder)
        # PACS's test list is the whole domain, which is what a target adapts to.
        return Split(train, test if suite == "pacs" else train, test)
    split = domains.folder(folder / "images" if (folder / "images").is_dir() else folder)
    unsplit = split.test.origin == split.source.origin
    return None if suite == "domainnet" and unsplit else split  # its splits are in its lists


def _read_list(path: Path, folder: Path) -> RawDomain:
    """Read lines of `domain/class/file number`. The class is named by its folder."""
    ids = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if match := re.fullmatch(r"\s*(?:.*/)?([^/]+/[^/]+?)\s+\d+\s*", line.replace("\\", "/")):
            ids.append(match[1])
        elif line.strip():
            raise CrmaError(
                f"{path}, line {number}, is not `domain/class/file label`. Get it again."
            )
    if not ids:
        raise CrmaError(f"{path} lists no images. Get it again.")
    return replace(Listing(folder, sorted(ids)).to_raw(labelled=True), origin=str(path))
