"""Small images that a network learns in a few steps, and help with reading runs."""

import csv
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image

from crma import nn
from crma.data.batches import Batches
from crma.data.domain import DomainData
from crma.training.checkpoint import portable

CLASSES = ("bar", "dot", "pole")
SHAPES = {"bar": np.s_[6:10, 2:14], "dot": np.s_[5:11, 5:11], "pole": np.s_[2:14, 6:10]}
QUICK = {"steps": 6, "batch_size": 8, "image_size": 16, "device": "cpu", "quiet": True}
QUICK_FLAGS = "--steps 6 --batch-size 8 --image-size 16 --device cpu"


def picture(name, paper, rng):
    pixels = rng.integers(paper, paper + 30, (16, 16, 3), dtype=np.uint8)
    pixels[SHAPES[name]] += 120
    return Image.fromarray(pixels)


def write_domain(folder, paper, rng, classes=CLASSES, each=12):
    for name in classes:
        (folder / name).mkdir(parents=True)
        for number in range(each):
            picture(name, paper, rng).save(folder / name / f"{name}{number:02}.png")


def rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    """Every file below a folder, with its bytes."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def weights(model):
    """The classifier's, without what the model keeps to watch its data."""
    return safetensors.torch.save(portable(model.classifier.state_dict()))


def compact(known):
    return nn.Network(nn.BUILT_IN["compact"](16), torch.as_tensor(known))


def blank_batches(device):
    """Endless batches of black images, from two sources and a target."""
    pool = DomainData(np.zeros((5, 16, 16, 3), np.uint8), np.arange(5), np.zeros(5, np.int64))
    batches = Batches([pool] * 2, pool, size=4, seed=0, augmented=True, device=device)
    return batches.starting_at(0)


def extractor_of(model):
    (member,) = model.classifier.members.values()
    return member.network.extractor
