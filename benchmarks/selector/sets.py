"""Turn multi-domain sets of any kind into classification tables, for store.py.

    python benchmarks/selector/sets.py OUT SET... --rdatasets FOLDER

A SET is a table with the columns `domain` and `label`, or with others as FILE:DOMAIN:LABEL. Or it
is an .npz of signals `X` [N, channels, time] with `y` and `domain`, or a folder DOMAIN/CLASS/ of
images or WAV files. A measured label is cut into thirds. Signals, sound and small images become
simple features, since more kinds of shift teach the selector more. FOLDER has the tables that
public_tables.py names.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
import public_tables
from PIL import Image
from scipy.io import wavfile
from scipy.signal import spectrogram, welch

MOST_TEXTS, LONGEST_TEXT, MOST_PHOTOS, MOST_FILES = 500, 700, 250, 700  # Encoding takes time.


def table(path, domain="domain", label="label"):
    rows = pl.read_csv(path, infer_schema_length=None) if path.suffix == ".csv" else None
    rows = pl.read_parquet(path) if rows is None else rows
    rows = rows.rename({domain: "domain", label: "label"})
    if rows["label"].dtype.is_float():
        y = rows["label"].to_numpy()
        rows = rows.with_columns(label=np.digitize(y, np.quantile(y, [1 / 3, 2 / 3])))
    if "text" in rows.columns and rows["text"].str.len_chars().mean() > LONGEST_TEXT:
        rows = rows.filter(pl.col("text").str.len_chars() < LONGEST_TEXT)
        rows = rows.sample(fraction=1, shuffle=True, seed=0).group_by("domain").head(MOST_TEXTS)
    return rows


def signals(path):
    """Each channel's coarse spectrum and quantiles, and the fine spectrum of all channels."""
    arrays = np.load(path)
    x = arrays["X"].astype("f")
    coarse = np.log(welch(x, nperseg=16)[1] + 1e-9)
    fine = np.log(welch(x, nperseg=x.shape[2])[1].mean(1)[:, 1:90] + 1e-9)
    quantiles = np.quantile(x, [0.05, 0.25, 0.5, 0.75, 0.95], axis=2).swapaxes(0, 1)
    features = np.concatenate([part.reshape(len(x), -1) for part in (coarse, fine, quantiles)], 1)
    return pl.DataFrame(features).with_columns(label=arrays["y"], domain=arrays["domain"])


def sound(path):
    """Sixteen bands in six stretches of time."""
    power = spectrogram(wavfile.read(path)[1].astype("f"), nperseg=128, noverlap=96)[2]
    bands = np.log1p(power[1:].reshape(16, 4, -1).mean(1))
    return np.concatenate([part.mean(1) for part in np.array_split(bands, 6, axis=1)])


def gradients(path):
    """A histogram of oriented gradients, in 25 cells."""
    down, across = np.gradient(np.asarray(Image.open(path).convert("L").resize((20, 20)), "f"))
    directions = (np.arctan2(down, across) % np.pi / np.pi * 6).astype(int) % 6
    votes = np.eye(6)[directions] * np.hypot(across, down)[..., None]
    cells = votes.reshape(5, 4, 5, 4, 6).sum((1, 3)).ravel()
    return np.sqrt(cells / (cells.sum() + 1e-6))


def folder(path):
    rng, files, domains = np.random.default_rng(0), [], []
    first = next(file for file in path.glob("*/*/**/*") if file.is_file())
    is_photo = first.suffix != ".wav" and max(Image.open(first).size) > 64
    for domain in sorted(path.iterdir()):
        every = sorted(file for file in domain.rglob("*") if file.is_file())
        drawn = rng.permutation(len(every))[: MOST_PHOTOS if is_photo else MOST_FILES]
        files, domains = files + [every[row] for row in drawn], domains + [domain.name] * len(drawn)
    if is_photo:
        rows = pl.DataFrame({"image": [str(file.absolute()) for file in files]})
    else:
        rows = pl.DataFrame(np.array([*map(sound if first.suffix == ".wav" else gradients, files)]))
    return rows.with_columns(
        label=pl.Series([f.parent.name for f in files]), domain=pl.Series(domains)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--rdatasets", type=Path)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    for name, *columns in (each.split(":") for each in given.sets):
        path = Path(name)
        read = folder if path.is_dir() else signals if path.suffix == ".npz" else table
        rows = read(path, *columns).cast({"domain": pl.String, "label": pl.String})
        rows.write_parquet(given.out / f"{path.stem}.parquet")
        print(path.stem, rows.shape, rows["label"].n_unique(), "classes")
    for name in public_tables.FOR_FITTING if given.rdatasets else ():
        rows = public_tables.rows(given.rdatasets, name)
        rows.to_parquet(given.out / f"{Path(name).name}.parquet", index=False)


if __name__ == "__main__":
    main()
