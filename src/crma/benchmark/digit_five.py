"""Digits-5, from the `.mat` files of Digit-Five or from Dassl's folders of them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.benchmark.domains import Split, subsample
from crma.data.raw import RawDomain
from crma.errors import CrmaError
from crma.io import folders
from crma.io.folders import IMAGE
from crma.io.tables.values import row_ids

MAX_IMAGES = {"train": 25_000, "test": 9_000}  # as in the code of M3SDA, which the paper follows
# A domain's file for each split: any one of these names, with `{}` for the split.
FILES = {
    "mnist": ("mnist_data.mat",),
    "mnist_m": ("mnistm_with_label.mat",),
    "svhn": ("svhn_{}_32x32.mat", "{}_32x32.mat"),
    "syn": ("syn_number.mat", "synth_{}_32x32.mat"),
    "usps": ("usps_28x28.mat",),
}


def from_files(domain: str, paths: Mapping[str, Path]) -> Split | None:
    """Read a domain's `.mat` files. `paths` has the user's files, by name in lower case."""
    for name in FILES[domain]:
        if all(name.format(split) in paths for split in MAX_IMAGES):
            train, test = (_read(domain, paths[name.format(split)], split) for split in MAX_IMAGES)
            return Split(train, train, test)
    return None


def from_dassl(folder: Path) -> Split:
    """Read Dassl's layout, in which `train_images/000001_7.jpg` is a 7."""

    def read(split: str) -> RawDomain:
        listing = folders.list_files(folder / f"{split}_images")
        labels = [Path(name).stem.rpartition("_")[2] for name in listing.ids]
        raw = replace(listing.to_raw(), labels=labels, notes=[])
        return subsample(raw, MAX_IMAGES[split])

    train, test = map(read, MAX_IMAGES)
    return Split(train, train, test)


def _read(domain: str, path: Path, split: str) -> RawDomain:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        images, labels = _arrays(loadmat(path), split)
        labels = labels.argmax(1) if labels.shape[1:] == (10,) else labels.ravel().astype(int) % 10
        if len(images) != len(labels):
            raise ValueError("its images and labels differ in number")
    except (IndexError, KeyError, MatReadError, OSError, ValueError) as error:
        raise CrmaError(
            f"{path} is not Digit-Five's file of {domain} ({type(error).__name__}: {error}). "
            "Download it again."
        ) from error
    images = images * 255.0 if images.max() <= 1.001 else images  # Some files hold 0 to 1.
    images = images.clip(0, 255).round().astype(np.uint8)
    ids = row_ids(len(images))
    raw = RawDomain(f"{path} ({split})", ids, {IMAGE: images}, [*map(str, labels)], "image")
    # M3SDA draws MNIST's training images at random, and keeps all of its test images.
    if domain.startswith("mnist") and split == "train":
        return subsample(raw, MAX_IMAGES[split])
    return raw.take(np.arange(len(raw))[: None if domain == "mnist" else MAX_IMAGES[split]])


def _arrays(mat: Mapping[str, Any], split: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return images [N, H, W, C] and their labels, from any of the five layouts."""
    if "X" in mat:
        return mat["X"].transpose(3, 0, 1, 2), mat["y"]
    if "dataset" in mat:
        images, labels = mat["dataset"][list(MAX_IMAGES).index(split)][:2]
        return images.transpose(0, 2, 3, 1), labels
    if f"{split}_32" in mat:
        return mat[f"{split}_32"].reshape(-1, 32, 32, 1), mat[f"label_{split}"]
    if f"{split}_data" in mat:
        return mat[f"{split}_data"], mat[f"{split}_label"]
    return mat[split], mat[f"label_{split}"]
