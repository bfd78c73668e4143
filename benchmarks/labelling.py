"""Time the labelling page's server, on made-up tables with a small target and a large one.

python benchmarks/labelling.py
"""

import contextlib
import json
import tempfile
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd

import crma
from crma.labelling.retraining import Origins
from crma.labelling.server import serving
from crma.labelling.session import Session

SOURCES, SOURCE_ROWS, COLUMNS, N_LABELS = 3, 250, 13, 48
SECONDS_A_LABEL = 0.5  # A quick person's pace. The server fits the ensemble meanwhile.


def table(seed, rows):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    x = rng.normal(2 * np.eye(COLUMNS)[y] + rng.normal(0, 0.3, COLUMNS)).round(3)
    return pd.DataFrame(x).add_prefix("x").assign(label=np.array(["a", "b", "c"])[y])


def measure(n_rows):
    sources, target = [f"{seed}.csv" for seed in range(SOURCES)], table(SOURCES, n_rows)
    for seed, name in enumerate(sources):
        table(seed, SOURCE_ROWS).to_csv(name, index=False)
    target.drop(columns="label").to_csv("target.csv", index=False)
    crma.adapt(sources, "target.csv", out="run", quiet=True)
    start, seconds, opener = time.perf_counter(), {}, build_opener(ProxyHandler({}))
    with serving(Session(crma.load("run"), Path("run"), Origins())) as link:

        def ask(action, timed_as=None, **body):
            start = time.perf_counter()
            result = json.load(opener.open(f"{link}api/{action}", json.dumps(body).encode()))
            seconds.setdefault(timed_as, []).append(time.perf_counter() - start)
            return result

        def label(timed_as, cards, pause=0):
            for card in cards:
                time.sleep(pause)
                given = {"label": target["label"][card["row"]], "purpose": card["purpose"]}
                ask("answer", timed_as, rows=[card["row"]], replaces=True, **given)

        cards = ask("next", tab="a", held=[], size=N_LABELS)
        seconds["first samples"] = [time.perf_counter() - start]
        label("a label", cards, SECONDS_A_LABEL)
        start = time.perf_counter()
        ask("retrain")
        while (status := ask("state")["retraining"])["running"]:
            time.sleep(0.1)
        assert not status["error"], status["error"]
        seconds["retraining"] = [time.perf_counter() - start]
        found = ask("browse", "browsing", kind="all", value="", order="rising", page=0)
        ask("answer", "correcting all", rows=found["rows"], label="a", purpose="correct")
        label("a label after that", found["cards"])
    for name, each in seconds.items():
        if name:
            print(f"{n_rows:>7,} rows, {name}: at most {1000 * max(each):,.0f} ms")


if __name__ == "__main__":
    for size in (300, 100_000):
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            measure(size)
