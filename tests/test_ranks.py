"""Two CPU ranks under torchrun. Starting them is slow, so they do all their runs in one go."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import ranked
import torch
from pictures import rows, write_domain
from safetensors.torch import load_file
from tiny_encoders import save_timm

from crma.methods import METHODS


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    local = ["--standalone", "--local-addr", "127.0.0.1"]
    env = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run([*launcher, *local, *arguments], capture_output=True, text=True, env=env)


def test_two_ranks(tmp_path):
    with contextlib.chdir(tmp_path):
        rng = np.random.default_rng(0)
        for name, paper in (("lab_a", 20), ("lab_b", 60), ("lab_c", 100)):
            write_domain(Path(name), paper, rng)
        Path("lab_c/dot/dot01.png").write_bytes(b"damaged")
        save_timm(Path("encoder"))
        done = torchrun(ranked.__file__, "everything")
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("The run is in") == 1
        they_stay_in_step()
        they_match_one_rank_where_the_mathematics_says_so()
        they_share_the_encoding_and_get_one_model()
        they_resume_after_one_is_killed()


def they_stay_in_step():
    for name in (*METHODS, "unbroken"):
        first, second = (Path(f"{name}-{rank}.safetensors").read_bytes() for rank in (0, 1))
        assert first == second, name
    assert Path("streamed-1.safetensors").read_bytes() == Path("crma-0.safetensors").read_bytes()


def they_match_one_rank_where_the_mathematics_says_so():
    for method in ranked.EXACT:
        alone, two = (
            ranked.plain(method).classifier.state_dict(),
            load_file(f"plain-{method}-0.safetensors"),
        )
        for name in alone.keys() - {"seen"}:  # which counts a rank's own samples
            torch.testing.assert_close(two[name], alone[name].cpu(), atol=2e-5, rtol=1e-4)


def they_share_the_encoding_and_get_one_model():
    first, second = (json.loads(Path(f"rank-{rank}.json").read_text()) for rank in (0, 1))
    assert first["shared"] == second["shared"] == 108 / 2
    labels = [row["label"] for row in rows("frozen/predictions.csv")]
    assert first["labels"] == second["labels"] == labels and labels.count("") == 1
    assert "other data or options" in first["error"] == second["error"]


def they_resume_after_one_is_killed():
    assert torchrun(ranked.__file__, "killed").returncode
    done = torchrun("-m", "crma", *ranked.VIEWED, "--out", "run")
    assert done.returncode == 0 and done.stderr.count("Resuming at step") == 1, done.stderr
    for name in ("model.safetensors", "predictions.csv"):
        assert Path("run", name).read_bytes() == Path("unbroken", name).read_bytes()
    assert json.loads(Path("run/summary.json").read_text())["environment"]["ranks"] == 2
