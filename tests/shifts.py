"""Vectors whose classes are clouds, in domains that differ in a chosen way."""

import numpy as np

import crma

CENTRES = np.random.default_rng(0).normal(size=(5, 8)) * 1.5


def cloud(seed, sizes=(60, 60, 60), offset=0.0, noise=1.0):
    """A domain (X, y), with `sizes` rows of each class, all moved `offset` in its own direction."""
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(len(sizes)), sizes)
    return rng.normal(CENTRES[y], noise) + offset * rng.normal(size=8), y


def adapt(sources, target, **options):
    return crma.adapt(sources, target[0], **{"steps": 30, "quiet": True, "device": "cpu"} | options)


def accuracy(model, domain):
    return (model.predict(domain[0]) == domain[1]).mean()
