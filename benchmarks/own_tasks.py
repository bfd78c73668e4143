"""Write two tasks for `crma benchmark` that catch defaults which suit only the usual sets.

    python benchmarks/own_tasks.py reviews.csv tasks

tasks/colours     small images whose class is their colour, in four kinds of light
tasks/topics.csv  the reviews, with the kind of product as the label and domains split by length
"""

import argparse
import colorsys
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image, ImageDraw, ImageFilter

HUES = {"red": 0, "orange": 30, "yellow": 58, "green": 120, "cyan": 182, "blue": 235, "pink": 310}
# The background's grey, the gain of each channel, the blur and the noise.
SCENES = {
    "studio": (235, (1, 1, 1), 0, 3),
    "dusk": (110, (0.6, 0.6, 0.75), 0.6, 10),
    "lamp": (170, (1, 0.85, 0.6), 0.3, 6),
    "night": (25, (0.75, 0.9, 0.85), 1.2, 18),
}
EACH = 100


def picture(hue, scene, rng):
    grey, gains, blur, noise = scene
    image = Image.new("RGB", (32, 32), (int(grey * rng.uniform(0.8, 1.05)),) * 3)
    shade = ((hue + rng.normal(0, 7)) % 360 / 360, rng.uniform(0.45, 1), rng.uniform(0.6, 1))
    ImageDraw.Draw(image).regular_polygon(
        (*rng.uniform(10, 22, 2), rng.uniform(5, 12)),
        int(rng.integers(3, 9)),
        rng.uniform(0, 360),
        tuple(int(255 * channel) for channel in colorsys.hsv_to_rgb(*shade)),
    )
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(blur))) * np.array(gains)
    return Image.fromarray(rng.normal(pixels, noise).clip(0, 255).astype(np.uint8))


def write_colours(folder):
    rng = np.random.default_rng(0)
    for domain, scene in SCENES.items():
        for name, hue in HUES.items():
            (folder / domain / name).mkdir(parents=True, exist_ok=True)
            for number in range(EACH):
                picture(hue, scene, rng).save(folder / domain / name / f"{number}.png")


def write_topics(reviews, file):
    place = pl.col("text").str.len_chars().rank("ordinal") - 1
    quarter = (4 * place // pl.len()).replace_strict(
        range(4), ["shortest", "short", "long", "longest"]
    )
    pl.read_csv(reviews).select("text", domain=quarter, label="domain").write_csv(file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reviews", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    write_colours(given.out / "colours")
    write_topics(given.reviews, given.out / "topics.csv")
