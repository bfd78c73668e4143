"""Time to accuracy: crma and three peers, one after another on the same data and cores.

    python benchmarks/peers/race.py DIGITS PACS --out race [--python PEERS_PYTHON]

Each finished entry is kept in --out, so the command can be stopped and repeated. A peer's entry is
one training, scored along the way. Each of crma's is a whole `crma adapt`, from start-up to report,
with an empty cache. Scoring is on nobody's clock.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import crma
from crma.encoders import defaults
from crma.io import folders
from crma.progress import Reporter
from crma.training.devices import select

PEERS = {"pykale": "PyKale M3SDA", "skada": "skada DANN", "pytorch-adapt": "pytorch-adapt MCD"}
# Options, and how many of each domain's images are given. Like the peers, these are cut to a time.
OURS = {
    "mnist_m": {
        "100 steps": (["--steps", "100"], None),
        "200 steps": (["--steps", "200"], None),
        "450 steps": (["--steps", "450"], None),
        "default": ([], None),
    },
    "sketch": {
        "35 images a domain": ([], 35),
        "default": ([], None),
    },
}
NEAR = 0.01  # of its final accuracy, for a peer to count as there


def ours(data, target, options, most):
    with tempfile.TemporaryDirectory() as scratch:
        work, rng = Path(scratch), np.random.default_rng(0)
        domains = {d.name: d / "train" if (d / "train").is_dir() else d for d in data.iterdir()}
        for name, root in sorted(domains.items()) if most else ():
            domains[name] = work / name
            for each in rng.permutation(folders.list_files(root).ids)[:most]:
                (work / name / each).parent.mkdir(parents=True, exist_ok=True)
                (work / name / each).symlink_to((root / each).resolve())
        command = ["adapt", *domains.values(), "--target", domains[target], "--out", work / "run"]
        shutil.rmtree(os.environ["CRMA_CACHE"], ignore_errors=True)
        start = time.time()
        subprocess.run([sys.executable, "-m", "crma", *command, *options], check=True)
        seconds = time.time() - start
        return {"curve": [[seconds, crma.load(work / "run").evaluate(data / target).accuracy]]}


def write_embeddings(data, folder):
    encoder, found = defaults.frozen_encoder("image", None, "int8"), {}
    for domain in data.iterdir():
        listing = folders.list_files(domain)
        x = encoder.embed(listing.paths(), select(), Reporter(), domain.name).values
        y = np.unique(listing.labels(), return_inverse=True)[1]
        found[domain.name] = {"x": x * x.shape[1] ** 0.5, "y": y}
    folder.mkdir()
    for name, arrays in found.items():
        np.savez(folder / f"{name}.npz", **arrays)


def on_embeddings(folder, target):
    with tempfile.TemporaryDirectory() as run:
        own, start = folder / f"{target}.npz", time.time()
        command = ["adapt", *folder.glob("*.npz"), "--target", own, "--out", run]
        subprocess.run([sys.executable, "-m", "crma", *command], check=True)
        return {"curve": [[time.time() - start, crma.load(run).evaluate(own).accuracy]]}


def plot(curves, path):
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    styles = zip(("#e69f00", "#009e73", "#cc79a7"), "s^D", strict=True)
    styles = dict(zip(PEERS, styles, strict=True))
    for axes, (target, own) in zip(figure.subplots(1, 2, sharey=True), curves.items(), strict=True):
        mine = np.array(sorted(own[name][0] for name in OURS[target] if name in own))
        axes.plot(mine[:, 0], 100 * mine[:, 1], "o", color="#0072b2", label="crma, whole runs")
        for peer, (colour, marker) in styles.items():
            seconds, accuracy = np.array(own[peer]).T
            axes.plot(seconds, 100 * accuracy, color=colour, marker=marker, ms=4, label=PEERS[peer])
        axes.set(title=target, xscale="log", xlabel="Seconds", ylim=(0, 100))
        axes.set_xticks([30, 60, 120, 300, 600, 1200], labels=[30, 60, 120, 300, 600, 1200])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Accuracy on the target, %")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("digits", type=Path)
    parser.add_argument("pacs", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--python", default=sys.executable, help="of the peers' environment")
    parser.add_argument("--seconds", type=int, default=1200, help="for each peer")
    parser.add_argument("--skip", nargs="*", default=[], help="entries, such as sketch-default")
    given = parser.parse_args()
    given.out.mkdir(exist_ok=True)
    os.environ["CRMA_CACHE"] = str(given.out / "cache")
    curves = {"mnist_m": {}, "sketch": {}}

    def entry(target, name, work, *arguments):
        file = given.out / f"{target}-{name}.json"
        if file.stem not in given.skip and not file.exists():
            file.write_text(json.dumps(work(*arguments)))
        if file.exists():
            curves[target][name] = json.loads(file.read_text())["curve"]

    def peer(*arguments):
        script, file = Path(__file__).with_name("contestant.py"), given.out / "latest.json"
        subprocess.run([given.python, script, *map(str, arguments), file], check=True)
        return json.loads(file.read_text())

    for target, kind, data in (
        ("mnist_m", "digits", given.digits),
        ("sketch", "photos", given.pacs),
    ):
        for name in PEERS:
            entry(target, name, peer, name, kind, data, target, given.seconds)
        for name, how in OURS[target].items():
            entry(target, name, ours, data, target, *how)
    if not (vectors := given.out / "embeddings").exists():
        write_embeddings(given.pacs, vectors)
    entry("sketch", "MCD on embeddings", peer, "pytorch-adapt", "embeddings", vectors, "sketch", 60)
    entry("sketch", "crma on embeddings", on_embeddings, vectors, "sketch")

    for target, own in curves.items():
        for name, curve in own.items():
            (seconds, final), line = curve[-1], ""
            if name in PEERS:
                near = next(s for s, accuracy in curve if accuracy >= final - NEAR)
                mine = [own[n][0] for n in OURS[target] if n in own]
                first = min((s for s, accuracy in mine if accuracy >= final), default=np.inf)
                line = f", near it at {near:.0f} s; crma at {first:.0f} s"
                line += f": {seconds / first:.1f}x and {near / first:.1f}x"
            print(f"{target}, {name}: {final:.1%} at {seconds:.0f} s{line}")
    if all(PEERS.keys() <= own.keys() for own in curves.values()):
        plot(curves, given.out / "race.png")


if __name__ == "__main__":
    main()
