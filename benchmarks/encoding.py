"""Encoding as crma does it, beside the same model in plain fp32 PyTorch.

    python benchmarks/encoding.py pacs
    python benchmarks/encoding.py reviews.csv --column text

The two take turns on the same samples, from their files or strings, and no cache is involved.
Plain PyTorch decodes and runs batches of 32 as the model's own library does it.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
import torch
from PIL import Image
from torchvision import transforms

from crma.encoders import defaults, hub
from crma.io import folders
from crma.progress import Reporter


def plain_images(encoder):
    backbone = encoder.backbone()
    size = backbone.preparation["size"]
    prepare = transforms.Compose(
        [
            transforms.Resize((size, size), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(backbone.mean, backbone.std),
        ]
    )

    @torch.inference_mode()
    def encode(paths):
        images = torch.stack([prepare(Image.open(path).convert("RGB")) for path in paths])
        vectors = torch.cat([backbone.module(batch) for batch in images.split(32)])
        return torch.nn.functional.normalize(vectors).numpy()

    return encode


def plain_texts(encoder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(hub.fetch(encoder.hub_model)[1]), device="cpu")
    return lambda texts: model.encode(texts, prompt=encoder.prompt, normalize_embeddings=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder of images, or a CSV file")
    parser.add_argument("--column", help="the column of texts")
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()

    if given.column:
        kind, items = "text", pl.read_csv(given.data)[given.column].to_list()
    else:
        kind, items = "image", folders.list_files(given.data).paths()
    items = items[:: max(1, len(items) // given.samples)][: given.samples]
    encoder = replace(defaults.frozen_encoder(kind, None, "int8"), has_early_features=False)
    engine = encoder.engine(torch.device("cpu"), Reporter())
    sides = {
        "plain fp32": plain_texts(encoder) if given.column else plain_images(encoder),
        "crma": lambda some: np.array([v for block in engine.encode(some) for v in block]),
    }
    times, vectors = {name: [] for name in sides}, {}
    for encode in sides.values():
        encode(items[:4])
    for _ in range(given.rounds):
        for name, encode in sides.items():
            start = time.perf_counter()
            vectors[name] = encode(items)
            times[name].append(time.perf_counter() - start)
    for name, seconds in times.items():
        ratio = median(times["plain fp32"]) / median(seconds)
        print(f"{name:<12}{len(items) / median(seconds):7.1f} {kind}s a second{ratio:7.2f}x")
    print(f"mean cosine {np.mean(np.sum(np.multiply(*vectors.values()), axis=1)):.3f}")


if __name__ == "__main__":
    main()
