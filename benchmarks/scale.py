"""`auto` on large made-up data, against a logistic regression on all the source rows.

    python benchmarks/scale.py WORK embeddings|table|images|listing

The data and the regression's score are kept in WORK for the next time. A run is killed if its
processes together pass the case's cap on memory.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import generated
import measure
import numpy as np
import polars as pl
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from crma.io import folders

CASES = {  # the writer, the rows, the cap in GB, and options
    "embeddings": (generated.embeddings, 600_000, 6, []),
    "table": (generated.table, 1_000_000, 4, []),
    # Decoded, these would take 5.5 GB.
    "images": (
        partial(generated.images, side=96),
        200_000,
        4,
        ["--encoder", "compact", "--image-size", "96", "--steps", "200"],
    ),
}


def plain(path):
    """A domain as a matrix and its labels. An image is its 12 by 12 grey pixels."""
    if path.suffix == ".npz":
        return np.load(path)["x"], np.load(path)["y"].astype(str)
    if path.suffix == ".csv":
        table = pl.read_csv(path)
        x = table.drop("label").fill_null(strategy="mean").to_dummies(pl.selectors.string())
        return x.to_numpy().astype("f"), table["label"].to_numpy()
    listing = folders.list_files(path)

    def grey(file):
        with Image.open(file) as image:
            image.draft("L", (12, 12))
            return np.asarray(image.convert("L").resize((12, 12)), "f").ravel()

    return np.stack([*map(grey, listing.paths())]), np.array(listing.labels())


def regression(sources, target):
    x, y = map(np.concatenate, zip(*map(plain, sources), strict=True))
    scaler = StandardScaler(copy=False)
    model = LogisticRegression().fit(scaler.fit_transform(x), y)
    x, y = plain(target)
    return model.score(scaler.transform(x), y)


def listing(work):
    root = work / "listing"
    if not root.exists():
        for k in range(345):
            (root / str(k)).mkdir(parents=True)
            (first := root / f"{k}/0.jpg").touch()
            for number in range(1, 2900):
                (root / f"{k}/{number}.jpg").hardlink_to(first)
    start = time.perf_counter()
    found = folders.labelled(folders.list_files(root)).to_raw(labelled=True)
    print(f"Listed {len(found):,} files in {time.perf_counter() - start:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("case", choices=[*CASES, "listing"])
    given = parser.parse_args()
    if given.case == "listing":
        return listing(given.work)
    write, rows, cap, options = CASES[given.case]
    data, run = given.work / given.case, given.work / f"{given.case}-run"
    if not data.exists():
        data.mkdir(parents=True)
        write(data, rows)
    *sources, target = sorted(data.iterdir())
    command = ["adapt", *sources, "--target", target, "--out", run, "--overwrite", *options]
    seconds, peak = measure.crma(*command, cap=cap)
    labels = pl.read_csv(run / "predictions.csv", infer_schema=False)["label"].to_numpy()
    truth = folders.list_files(target).labels() if target.is_dir() else plain(target)[1]
    print(f"auto: {np.mean(labels == truth):.1%} in {seconds:.0f} s and {peak:.1f} GB", flush=True)
    if not (kept := given.work / f"{given.case}-regression.txt").exists():
        kept.write_text(f"{regression(sources, target):.1%}")
    print(f"logistic regression: {kept.read_text()}")


if __name__ == "__main__":
    main()
