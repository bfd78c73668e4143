"""Time `crma adapt --window` on an hour of six channels at 100 Hz for each of 20 made-up people.

python benchmarks/long_recordings.py FOLDER
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

PEOPLE, RATE, SECONDS, CHANNELS, CLASSES, BOUT = 20, 100, 3600, 6, 6, 60


def person(seed):
    """Each activity has a pace and a posture, and each person's sensor is turned a little."""
    common, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    pace, (posture, swing) = (
        common.uniform(1, 3, CLASSES),
        common.normal(size=(2, CLASSES, CHANNELS)),
    )
    y = rng.integers(CLASSES, size=SECONDS // BOUT).repeat(BOUT * RATE)
    turns = (pace[y] * rng.uniform(0.85, 1.15) / RATE).cumsum()
    x = 0.3 * posture[y] + swing[y] * np.sin(2 * np.pi * turns)[:, None]
    x = x @ (np.eye(CHANNELS) + rng.normal(0, 0.3, (CHANNELS,) * 2)) + rng.normal(size=x.shape)
    table = pl.DataFrame(x, [f"channel_{index}" for index in range(CHANNELS)])
    return table.with_columns(time=np.arange(len(y)) / RATE, person=pl.lit(f"p{seed}"), label=y)


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(exist_ok=True)
    if not (path := folder / "people.csv").exists():
        with path.open("wb") as file:
            for seed in range(PEOPLE):
                person(seed).write_csv(file, include_header=not seed, float_precision=3)
    options = ["--domain", "person", "--target", "p0", "--window", "200", "--overwrite"]
    start = time.perf_counter()
    command = [sys.executable, "-m", "crma", "adapt", path, *options, "--out", folder / "run"]
    subprocess.run(command, check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    print(f"{time.perf_counter() - start:.0f} s, {peak:.1f} GB")
