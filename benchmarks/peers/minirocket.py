"""The peer's side of signals.py, which runs in a Python that has aeon.

python minirocket.py TASK.npz      prints the target's labels and the seconds, as JSON
python minirocket.py FOLDER        writes the small sets that come with aeon there
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier
from aeon.datasets import load_classification
from scipy.signal import resample, spectrogram

BUNDLED = ["ArrowHead", "BasicMotions", "GunPoint", "ItalyPowerDemand", "JapaneseVowels"]
BUNDLED += ["PickupGestureWiimoteZ"]
LONGEST_RAW, N_BANDS = 2048, 32


def prepared(padded):
    """Return signals of one length. Sound does far better as log-spectrogram bands."""
    signals = [x[:, ~np.isnan(x[0])] for x in padded]
    if padded.shape[2] > LONGEST_RAW:
        powers = (spectrogram(x[0], nperseg=256, noverlap=176)[2][1:] for x in signals)
        signals = [np.log(p.reshape(N_BANDS, -1, p.shape[1]).mean(1) + 1e-9) for p in powers]
        signals = [x - x.max() for x in signals]
    length = max(int(np.median([x.shape[1] for x in signals])), 9)
    return np.array([x if x.shape[1] == length else resample(x, length, axis=1) for x in signals])


def write_bundled(folder):
    for name in BUNDLED:
        parts = {split: load_classification(name, split=split) for split in ("train", "test")}
        signals = [x for each, _ in parts.values() for x in each]
        longest = max(x.shape[1] for x in signals)
        ends = [((0, 0), (0, longest - x.shape[1])) for x in signals]
        np.savez(
            folder / name,
            X=[
                np.pad(x, end, constant_values=np.nan) for x, end in zip(signals, ends, strict=True)
            ],
            y=np.concatenate([y for _, y in parts.values()]).astype(str),
            domain=[split for split, (_, y) in parts.items() for _ in y],
        )


if __name__ == "__main__":
    if (path := Path(sys.argv[1])).is_dir():
        write_bundled(path)
        sys.exit()
    task = np.load(path)
    x, y, is_target = task["X"], task["y"], task["is_target"]
    MiniRocketClassifier().fit(prepared(x[:10]), np.arange(10) % 2)  # Numba compiles it here.
    start, x = time.perf_counter(), prepared(x)
    labels = (
        MiniRocketClassifier(n_jobs=-1, random_state=0).fit(x[~is_target], y).predict(x[is_target])
    )
    print(json.dumps([labels.tolist(), time.perf_counter() - start]))
