"""Self-training's weight, from 2 classes to 100, on generated vectors.

    python benchmarks/class_counts.py

Each class is a cloud around its own centre. Each domain shears the space and moves it, and the
target is moved furthest. The noise is set so that every number of classes leaves room to gain.
"""

import argparse
from statistics import fmean

import numpy as np

import crma

WIDTH = 64
NOISE = {2: 2.6, 10: 1.6, 100: 1.1}


def domains(classes, seed):
    rng = np.random.default_rng(seed)
    centres, rows = rng.normal(size=(classes, WIDTH)), max(1500, 15 * classes)
    for shift in (0.5, 0.5, 0.5, 0.9):
        y = np.arange(rows) % classes
        shear = np.eye(WIDTH) + shift * rng.normal(size=(WIDTH, WIDTH)) / WIDTH**0.5
        X = centres[y] + NOISE[classes] * rng.normal(size=(rows, WIDTH))
        yield X @ shear + 1.5 * shift * rng.normal(size=WIDTH), y


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--classes", nargs="+", type=int, choices=NOISE, default=list(NOISE))
    parser.add_argument("--seeds", type=int, default=2)
    given = parser.parse_args()
    for classes in given.classes:
        variants = {
            "source-only": {"method": "source-only"},
            "no AST": {"ast": False},
            "printed": {"ast_scale": 1},
            "printed over K": {"ast_scale": 1 / classes},
            "default": {},
            **{f"weight {weight:g}": {"ast_weight": weight} for weight in (0.15, 1)},
        }
        scores = {name: [] for name in variants}
        for seed in range(given.seeds):
            *sources, (X, y) = domains(classes, seed)
            for name, options in variants.items():
                model = crma.adapt(
                    sources, X, seed=seed, quiet=True, **{"method": "crma"} | options
                )
                scores[name].append(100 * np.mean(model.predict(X) == y))
        figures = (f"{name} {fmean(each):.1f}" for name, each in scores.items())
        print(f"K = {classes}:", ", ".join(figures), flush=True)


if __name__ == "__main__":
    main()
