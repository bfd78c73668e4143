"""Save small runs in the current format, with their targets, for later releases to open."""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import crma
from crma.model import FORMAT

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

from pictures import QUICK, write_domain  # noqa: E402
from sheets import FAST, clinic  # noqa: E402

saved = HERE / f"format-{FORMAT}"
saved.mkdir()
with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    rng = np.random.default_rng(0)
    write_domain(Path("lab_a"), 20, rng)
    write_domain(Path("lab_b"), 60, rng, classes=("bar", "dot"))
    write_domain(Path("target"), 100, rng, each=2)
    # So few steps that the confidences are far from 1, and would show any change in the network.
    crma.adapt(["lab_a", "lab_b"], "target", out="run", **QUICK | {"steps": 12})
    clinic(2, rows=40).to_csv(saved / "table.csv", index=False)
    shutil.copy(saved / "table.csv", ".")
    crma.adapt([clinic(0, 20), clinic(1, 20)], "table.csv", label="Result", out="table-run", **FAST)
    for name in ("run", "target", "table-run"):
        shutil.copytree(name, saved / name)
