"""Made-up signals, whose class is a frequency."""

from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

CLASSES = {"high": 0.23, "low": 0.05}  # cycles a sample
PLAIN = {"only": "linear", "quiet": True, "report": False}


def waves(seed, size=40, channels=3, length=64):
    rng = np.random.default_rng(seed)
    y = np.array([*CLASSES] * (size // 2))
    turns = np.outer([*map(CLASSES.get, y)], np.arange(length)) + rng.random((size, 1))
    noise = rng.normal(0, 0.5, (size, channels, length))
    return (np.sin(2 * np.pi * turns)[:, None] + noise).astype("f"), y


def recordings(seed, site="a"):
    """Return a long table of four recordings, each of five windows of 64 rows."""
    x, y = waves(seed, 4, length=320)
    table = pd.DataFrame(np.concatenate(x.swapaxes(1, 2)).round(3), columns=["ax", "ay", "az"])
    times, takes = np.tile(np.arange(320) / 50, 4), np.repeat(range(4), 320)
    return table.assign(Time=times, site=site, trial=takes, label=np.repeat(y, 320))


def write_sounds(folder, seed, rate=8000, suffix="wav", each=8):
    rng = np.random.default_rng(seed)
    for name, pitch in {"high": 1500, "low": 300}.items():
        Path(folder, name).mkdir(parents=True)
        for index in range(each):
            times = np.arange(int(rng.uniform(0.25, 0.4) * rate)) / rate
            sound = 0.3 * np.sin(2 * np.pi * pitch * times) + rng.normal(0, 0.02, len(times))
            soundfile.write(Path(folder, name, f"{index}.{suffix}"), sound, rate)
