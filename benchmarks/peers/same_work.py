"""Samples a second with the same method, network and batch: crma beside each peer.

    PEERS_PYTHON benchmarks/peers/same_work.py DIGITS [--seconds 20]

Both sides train the peer's own digit network, with their data in memory and no augmentation. crma
keeps its own heads, which are a small part of the work. The last figure is crma's arithmetic as a
share of what a large product of matrices reaches in the same run and precision. The peers keep to
fp32, as their examples do.
"""

import argparse
import contextlib
import time
import warnings
from dataclasses import replace
from pathlib import Path

import contestant
import numpy as np
import torch
from kale.embed.image_cnn import SmallCNNFeature
from pytorch_adapt.models import MNISTFeatures
from skada.deep.modules import MNISTtoUSPSNet
from torch.utils.flop_counter import FlopCounterMode

from crma.config.settings import Settings
from crma.data.adaptation import AdaptationData
from crma.data.domain import DomainData
from crma.modalities.image import ImagePreprocessor
from crma.model.fit_context import FitContext
from crma.model.spec import ModelSpec
from crma.nn.architecture import CUSTOM, Architecture
from crma.tasks.classification import Classification
from crma.training.devices import has_bf16


def skadas():
    trunk = MNISTtoUSPSNet()
    trunk.conv1, trunk.fc2 = torch.nn.Conv2d(3, 32, 3), torch.nn.Identity()
    return trunk


# The method, the network, the images' side, each domain's batch, and whether sources are pooled
WORK = {
    "pykale": ("m3sda", SmallCNNFeature, 32, 20, False),
    "skada": ("dann", skadas, 28, 128, True),
    "pytorch-adapt": ("mcd", MNISTFeatures, 32, 32, True),
}


def pool(x):
    return DomainData(x.permute(0, 2, 3, 1).contiguous().numpy(), np.arange(len(x)))


def ours(sources, target, seconds, precision, method, network, side, batch, pooled):
    """Samples and operations a second."""
    sources = [map(torch.cat, zip(*sources, strict=True))] if pooled else sources
    data = AdaptationData(
        [replace(pool(x), labels=y.numpy()) for x, y in sources],
        pool(target),
        Classification([*"0123456789"]),
    )
    options = {"steps": 10**6, "batch_size": batch, "learning_rate": 1e-4, "augment": False}
    spec = ModelSpec(
        method=method,
        task=data.task,
        preprocessor=ImagePreprocessor((), side),
        architecture=Architecture(CUSTOM),
        source_counts=[],
    )
    settings = Settings.of(options | {"method": method, "precision": precision})
    trainer, batches = FitContext(spec, settings, torch.device("cpu"), network()).set_up(data)
    stream = batches.starting_at(0)
    with FlopCounterMode(display=False) as counter:
        trainer.step(next(stream))
    start = time.perf_counter()
    while (spent := time.perf_counter() - start) < seconds:
        trainer.step(next(stream))
    steps = (trainer.done - 1) / spent
    return steps * batch * (len(sources) + 1), steps * counter.get_total_flops()


def theirs(sources, target, seconds, peer):
    clock = contestant.Clock(seconds, (sources[0][0][:10], sources[0][1][:10]))
    clock.start, clock.due = time.time(), []
    with contextlib.suppress(contestant.TimeUp):
        contestant.PEERS[peer](sources, target, 10, "digits", clock)
    return clock.result()["samples_a_second"]


def peak(dtype):
    """The better of PyTorch's and NumPy's, whose libraries suit different processors."""
    square, times = torch.randn(2048, 2048, dtype=dtype), []
    for each in 5 * [square, square.numpy() if dtype == torch.float32 else square]:
        start = time.perf_counter()
        each @ each
        times.append(time.perf_counter() - start)
    return 2 * 2048**3 / min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("digits", type=Path)
    parser.add_argument("--seconds", type=float, default=20)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.empty(31 << 20, dtype=torch.uint8)  # for both sides, what crma's loop does for malloc
    data = {side: contestant.read(given.digits, "mnist_m", side)[:2] for side in (28, 32)}
    peaks = {"fp32": peak(torch.float32)}
    if has_bf16(torch.device("cpu")):
        peaks["bf16"] = peak(torch.bfloat16)
    print("A product of matrices, GFLOPS:", {name: round(p / 1e9) for name, p in peaks.items()})
    for peer, work in WORK.items():
        slow = theirs(*data[work[2]], given.seconds, peer)
        print(f"{peer}, {work[0]}: {slow:.0f} a second")
        for precision, most in peaks.items():
            fast, operations = ours(*data[work[2]], given.seconds, precision, *work)
            print(f"  crma in {precision}: {fast:.0f}, {fast / slow:.2f}x; {operations / most:.0%}")


if __name__ == "__main__":
    main()
