"""Time a CRMA step: the product against the transcription with an ordinary DataLoader.

    python benchmarks/step_speed.py DATA --target mnist_m

DATA is a folder of domains with `train` folders. Both sides get the same network, starting
weights and batch size, and take turns, so that they meet the same machine. The transcription's
augmentation is torchvision's nearest, which has no uneven light. It runs in fp32, and crma in bf16
where the device has it, with the repeatable kernels of a real run.
The transcription is timed with its loaders in the main process, with a worker each, and with its
batches already in memory, which shows how much of the gain is the step's own.
"""

import argparse
import itertools
import statistics
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from transcription import Transcription
from twin import plain_extractor, plain_heads

from crma.config.settings import Settings
from crma.data import augment
from crma.io.discovery import find_domains
from crma.pipeline import config
from crma.pipeline.prepare import DataCache, prepare
from crma.progress import Reporter
from crma.training import devices


def loader(folder, settings, workers, augmented):
    size = settings.image_size
    changes = [
        transforms.RandomAffine(
            degrees=augment.TURN,
            translate=(augment.SHIFT, augment.SHIFT),
            scale=(1 / augment.ZOOM, augment.ZOOM),
            interpolation=transforms.InterpolationMode.BILINEAR,
        ),
        transforms.ColorJitter(contrast=augment.CONTRAST - 1),
    ]
    to_tensor = [transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
    transform = transforms.Compose(
        [transforms.Resize((size, size)), *(changes if augmented else []), *to_tensor]
    )
    batches = DataLoader(
        ImageFolder(folder, transform),
        settings.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    while True:
        yield from batches


def transcribed_step(network, loaders, device):
    algorithm = Transcription(plain_extractor(network), plain_heads(network))

    def step():
        *sources, (target, _) = ([part.to(device) for part in next(each)] for each in loaders)
        algorithm.iteration(sources, target)

    return step


def our_step(trainer, batches):
    trainer.step(next(batches))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--target", required=True)
    parser.add_argument("--encoder")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--steps", type=int, default=20, help="in each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--most", type=int, default=10**9, help="images of each domain, to hold")
    given = parser.parse_args()

    device, reporter = devices.select(), Reporter(quiet=True)
    settings = Settings.of(
        {"encoder": given.encoder, "batch_size": given.batch_size, "warmup": 0, "steps": 10**5}
        | {"pretrained": not given.encoder}  # random weights take as long, and no download
    )
    found = find_domains(
        sorted(given.data.glob("*/train")), given.data / given.target / "train", settings
    )
    sources = {name: source.thinned(given.most) for name, source in found.sources.items()}
    few = replace(found, sources=sources, target=found.target.thinned(given.most))
    context, data = prepare(config.resolve(few, settings), reporter, DataCache())
    settings = context.settings
    changes = {"crma": {}, "crma --precision fp32": {"precision": "fp32"}}
    if device.type == "cuda":
        changes["crma --graphs"] = {"graphs": True}
    sides = {}
    for name, change in changes.items():
        trainer, batches = context.with_settings(**change).set_up(data)
        sides[name] = partial(our_step, trainer, batches.starting_at(0))
    method = trainer.method

    def loaders(workers):
        sources = [loader(each.origin, settings, workers, True) for each in found.sources.values()]
        return [*sources, loader(found.target.origin, settings, workers, False)]

    feeds = {
        "DataLoader": loaders(0),
        "DataLoader with workers": loaders(1),
        "batches in memory": [itertools.cycle(itertools.islice(each, 10)) for each in loaders(0)],
    }
    for name, feed in feeds.items():
        step = transcribed_step(method.network, feed, device)
        sides[f"transcription, {name}"] = step

    times = {name: [] for name in sides}
    for _ in range(given.rounds + 1):
        for name, step in sides.items():
            start = time.perf_counter()
            with devices.deterministic(device, 0) if name in changes else nullcontext():
                for _ in range(given.steps):
                    step()
            if device.type == "cuda":
                torch.cuda.synchronize()
            times[name].append((time.perf_counter() - start) / given.steps)

    print(
        f"{settings.encoder}, {len(data.sources)} sources, batch {settings.batch_size}, "
        f"{device}, {torch.get_num_threads()} threads; the median of {given.rounds} rounds"
    )
    medians = {name: statistics.median(rounds[1:]) for name, rounds in times.items()}
    for name, seconds in medians.items():
        print(f"{name:<42}{1000 * seconds:7.1f} ms a step{seconds / medians['crma']:7.2f}x")


if __name__ == "__main__":
    main()
