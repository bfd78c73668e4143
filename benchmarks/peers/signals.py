"""crma with no options against aeon's MiniRocket, on signals.

    python benchmarks/peers/signals.py PEER_PYTHON hapt.npz fsdd ... [--bundled]

A set is an .npz with X, y and domain, or a folder of DOMAIN/CLASS/*.wav. Each of its first four
domains is the target in turn. --bundled adds the small sets that come with aeon, whose training
part is the one source. PEER_PYTHON has aeon, which needs an older NumPy than crma does.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

import crma

PEER = Path(__file__).with_name("minirocket.py")


def load(path):
    """Return the samples for crma, the same as an array padded with NaN, labels and domains."""
    if path.is_file():
        arrays = np.load(path)
        x = arrays["X"].astype(np.float32)
        return x, x, arrays["y"].astype(str), arrays["domain"].astype(str)
    files = sorted(path.glob("*/*/*.wav"))
    sounds = [soundfile.read(file, dtype="float32")[0] for file in files]
    padded = np.full((len(files), 1, max(map(len, sounds))), np.nan, np.float32)
    for row, sound in zip(padded, sounds, strict=True):
        row[0, : len(sound)] = sound
    y, domains = (np.array([file.parts[at] for file in files]) for at in (-2, -3))
    return np.array([*map(str, files)]), padded, y, domains


def compare(path, peer_python, scratch):
    x, padded, y, domains = load(path)
    names, rows = sorted({*domains}), []
    for target in ["test"] if "test" in names else names[:4]:
        is_target, start = domains == target, time.perf_counter()
        sources = {d: (x[domains == d], y[domains == d]) for d in names if d != target}
        model = crma.adapt(sources, x[is_target], quiet=True, report=False)
        ours = np.mean(model.predict(x[is_target]) == y[is_target]), time.perf_counter() - start
        np.savez(task := scratch / "task.npz", X=padded, y=y[~is_target], is_target=is_target)
        labels, seconds = json.loads(subprocess.check_output([peer_python, PEER, task]))
        estimate = model.summary["estimate"]
        holds = estimate["low"] <= ours[0] <= estimate["high"]
        rows.append([*ours, np.mean(labels == y[is_target]), seconds, holds])
    ours, our_time, theirs, their_time, holds = np.mean(rows, 0)
    print(
        f"{path.stem}: crma {ours:.1%} in {our_time:.0f} s, MiniRocket {theirs:.1%} in "
        f"{their_time:.0f} s; the interval holds {holds:.0%}; last on {model.spec.describe()}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peer_python")
    parser.add_argument("sets", type=Path, nargs="*")
    parser.add_argument("--bundled", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.bundled:
            subprocess.run([given.peer_python, PEER, scratch], check=True)
        for each in [*given.sets, *sorted(Path(scratch).glob("*.npz"))]:
            compare(each, given.peer_python, Path(scratch))
