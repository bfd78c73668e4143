"""Time every command, and its twin in Python, on made-up data of each kind at three sizes.

    python benchmarks/paths.py WORK [--kinds table,embeddings,text,images,photos] [--sizes 0,1,2]

A command's time has its start-up. Python's is that of a second call in a process, with the
libraries imported. The command's `adapt` meets an empty cache of embeddings, and all else a full
one.
"""

import argparse
import os
import shutil
import time
from functools import partial
from pathlib import Path

import generated
import measure

import crma

KINDS = {  # the writer, and the samples of all domains together
    "table": (generated.table, (500, 10_000, 100_000)),
    "embeddings": (partial(generated.embeddings, domains=4, classes=10), (500, 10_000, 100_000)),
    "text": (generated.texts, (200, 2000, 20_000)),
    "images": (generated.images, (500, 5000, 50_000)),
    "photos": (partial(generated.images, side=224, domains=4), (120, 1200, 12_000)),
}


def timed(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def times(folder, sides):
    *sources, target = sorted(folder.glob("d*"))
    run, onnx, found = folder / "run", folder / "model.onnx", {}
    if "command" in sides:
        lines = {
            "adapt": [*sources, "--target", target, "--out", run, "-q"],
            "predict": [run, target, "--out", folder / "labels.csv", "-q"],
            "evaluate": [run, target, "-q"],
            "report": [run, "-q"],
            "export": [run, onnx],
        }
        found["command"] = [measure.crma(name, *line)[0] for name, line in lines.items()]
    if "python" in sides:
        found["python"] = [
            timed(crma.adapt, sources, target, out=run, overwrite=True, quiet=True),
            timed(lambda: crma.load(run).predict(target)),
            timed(lambda: crma.load(run).evaluate(target)),
            timed(crma.report, run, quiet=True),
            timed(lambda: crma.load(run).export(onnx, overwrite=True)),
        ]
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("--kinds", default=",".join(KINDS))
    parser.add_argument("--sizes", default="0,1,2")
    parser.add_argument("--sides", default="command,python")
    given = parser.parse_args()
    os.environ["CRMA_CACHE"] = str(given.work / "cache")
    shutil.rmtree(given.work / "cache", ignore_errors=True)

    def written(kind, rows):
        shutil.rmtree(folder := given.work / f"{kind}-{rows}", ignore_errors=True)
        folder.mkdir(parents=True)
        KINDS[kind][0](folder, rows)
        return folder

    times(written("table", 200), {"python"} & {*given.sides.split(",")})  # to import everything
    print("kind, samples, side: adapt, predict, evaluate, report, export")
    for kind in given.kinds.split(","):
        for rows in (KINDS[kind][1][int(at)] for at in given.sizes.split(",")):
            for side, each in times(written(kind, rows), given.sides).items():
                print(f"{kind}, {rows}, {side}: " + ", ".join(f"{s:.1f}" for s in each), flush=True)


if __name__ == "__main__":
    main()
