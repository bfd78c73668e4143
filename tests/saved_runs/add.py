"""Save small runs in the current format, with their targets, for later releases to open."""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import crma
from crma.io.migrate import FORMAT
from crma.io.run_folder import checksum
from crma.modalities.signal import selection

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

from pictures import QUICK, write_domain  # noqa: E402
from sheets import FAST, clinic  # noqa: E402
from tiny_encoders import reviews, save_sentences  # noqa: E402
from waves import PLAIN, recordings  # noqa: E402

saved = HERE / f"format-{FORMAT}"
saved.mkdir()
with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    rng = np.random.default_rng(0)
    write_domain(Path("lab_a"), 20, rng)
    write_domain(Path("lab_b"), 60, rng, classes=("bar", "dot"))
    write_domain(Path("target"), 100, rng, each=2)
    # So few steps that the confidences are far from 1, and would show any change in the network.
    crma.adapt(["lab_a", "lab_b"], "target", out="run", samples=True, **QUICK | {"steps": 12})
    clinic(2, rows=40).fillna(-999).to_csv(saved / "table.csv", index=False)
    shutil.copy(saved / "table.csv", ".")
    crma.adapt([clinic(0, 20), clinic(1, 20)], "table.csv", label="Result", out="table-run", **FAST)
    options = FAST | {
        "label": "Result",
        "only": "boosted",
        "threshold": 0.4,
        "abstain": 0.7,
        "report": False,
    }
    crma.adapt([clinic(0, 40), clinic(1, 40)], "table.csv", out="boosted-run", **options)
    options = {"label": "Score", "ignore": ["Income"], "quiet": True}
    crma.adapt([clinic(0, 30), clinic(1, 30)], "table.csv", out="number-run", **options)
    labels = clinic(2, rows=40)[:12].assign(id=range(1, 13))[["id", "Result"]]
    labels.assign(Result=[*labels["Result"][:9], *["other"] * 3]).to_csv("few.csv", index=False)
    options = FAST | {
        "label": "Result",
        "only": "linear",
        "target_labels": "few.csv",
        "report": False,
    }
    crma.adapt([clinic(0, 20), clinic(1, 20)], "table.csv", out="corrected-run", **options)
    crma.report("run", scores=crma.load("run").evaluate("target"), quiet=True)
    save_sentences(Path("encoder"))
    reviews(2, rows=8).to_csv(saved / "texts.csv", index=False)
    shutil.copy(saved / "texts.csv", ".")
    options = FAST | {"encoder": "./encoder", "method": "crma"}
    crma.adapt([reviews(0), reviews(1)], "texts.csv", out="text-run", **options)
    for file in Path("text-run").glob("*.json"):  # so that it names no folder of this machine
        content = json.loads(file.read_text().replace(scratch, ""))
        content |= {"sha256": checksum(content)} if "sha256" in content else {}
        file.write_text(json.dumps(content, indent=2))
    crma.report("text-run", costly=False)
    recordings(2).to_csv("recordings.csv", index=False)
    shutil.copy("recordings.csv", saved)
    sources, options = [recordings(0), recordings(1)], {"window": 64, "alignment": "both"}
    with patch.object(selection, "LEAST_SHARE", 0):  # so that it has every family of features
        crma.adapt(sources, "recordings.csv", out="signal-run", **PLAIN | options)
    options = {"window": 64, "encoder": "compact", "method": "source-only", "steps": 3}
    crma.adapt(sources, "recordings.csv", out="waveform-run", quiet=True, report=False, **options)
    for name in (
        "signal-run",
        "waveform-run",
        "run",
        "target",
        "table-run",
        "boosted-run",
        "number-run",
        "encoder",
        "text-run",
        "corrected-run",
    ):
        shutil.copytree(name, saved / name)
