"""What each of two ranks does for `test_ranks.py`. It writes what it found to files."""

import json
import os
import signal
import sys
from pathlib import Path

import safetensors.torch
import torch
from pictures import QUICK
from shifts import cloud

import crma
from crma import cli
from crma.encoders import frozen
from crma.methods import METHODS
from crma.modalities import image
from crma.reporting import maps
from crma.training import checkpoint, loop
from crma.training.trainer import Trainer

LABS = (["lab_a", "lab_b"], "lab_c")
# Their losses are means over samples, so without batch norm or dropout, ranks change nothing.
EXACT = ("source-only", "dann", "mcd", "crma")
VIEWED = ["adapt", "lab_a", "lab_b", "--target", "lab_c", "--steps", "6", "--image-size", "16"]


def plain(method):
    torch.manual_seed(0)
    options = {"method": method, "steps": 8, "batch_size": 8, "quiet": True, "report": False}
    return crma.adapt([cloud(0), cloud(1)], cloud(2)[0], extractor=torch.nn.Linear(8, 6), **options)


def everything(rank):
    found, train, embed = {"encoded": 0}, loop.train, frozen.Engine.encode

    def watched(trainer, *rest):
        earlier = train(trainer, *rest)
        state = safetensors.torch.save(checkpoint.portable(trainer.method.state_dict()))
        Path(f"{current}-{rank}.safetensors").write_bytes(state)
        return earlier

    def counted(engine, items):
        found["encoded"] += len(items)
        return embed(engine, items)

    loop.train, frozen.Engine.encode = watched, counted
    for method in METHODS:
        current = method
        crma.adapt(*LABS, method=method, report=False, **QUICK)
    for method in EXACT:
        current = f"plain-{method}"
        plain(method)
    current, held, image.MOST_HELD = "streamed", image.MOST_HELD, 0
    crma.adapt(*LABS, method="crma", report=False, **QUICK)
    current, image.MOST_HELD = "blend", held
    model = crma.adapt(*LABS, encoder="./encoder", out="frozen", steps=4, quiet=True)
    found["shared"], found["labels"] = found["encoded"], model.predict("lab_c").tolist()
    try:
        crma.adapt(*LABS, seed=rank, **QUICK)
    except crma.CrmaError as error:
        found["error"] = str(error)
    Path(f"rank-{rank}.json").write_text(json.dumps(found))
    current = "unbroken"
    cli.main([*VIEWED, "--out", "unbroken"])


def killed(rank):
    step, loop.checkpoint_gap = Trainer.step, lambda seconds: 0

    def dying(trainer, batch):
        if rank == 1 and trainer.done == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return step(trainer, batch)

    Trainer.step = dying
    cli.main([*VIEWED, "--out", "run"])


if __name__ == "__main__":
    maps.LEAST_POINTS = 10**9
    {"everything": everything, "killed": killed}[sys.argv[1]](int(os.environ["RANK"]))
