"""The decoded sources and target of one run, with the classes that they have."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from crma.data import survey
from crma.data.batches import Pool
from crma.data.domains import Domain
from crma.data.folders import class_key
from crma.errors import count, some

LEAST_TARGET = 64


class Problem:
    def __init__(self, sources: Mapping[str, Domain], target: Domain) -> None:
        self.sources, self.target = sources, target
        spelt = {name: domain.listing.labels() for name, domain in sources.items()}
        self.classes = survey.classes(
            {
                name: [c for row, c in enumerate(labels) if row not in sources[name].unreadable]
                for name, labels in spelt.items()
            }
        )
        index = {class_key(name): at for at, name in enumerate(self.classes)}
        # A class whose every image is unreadable is no class: it gets -1, and is never drawn.
        self.labels = [np.array([index.get(class_key(c), -1) for c in s]) for s in spelt.values()]
        self.pools = [Pool(domain.pixels, domain.rows()) for domain in sources.values()]
        self.counts: NDArray[np.int64] = np.stack(  # [M, K]
            [
                np.bincount(labels[pool.rows], minlength=len(self.classes))
                for labels, pool in zip(self.labels, self.pools, strict=True)
            ]
        )

    def target_pool(self) -> Pool:
        """The target as training sees it.

        Batch norm needs many images for its statistics, and given a few it erases what they
        have in common, which may be their class. So source images, without their labels, make a
        very small target up to `LEAST_TARGET`.
        """
        rows = self.target.rows()
        if len(rows) >= LEAST_TARGET:
            return Pool(self.target.pixels, rows)
        each = -(-(LEAST_TARGET - len(rows)) // len(self.pools))
        borrowed = [pool.pixels[pool.rows[:each]] for pool in self.pools]
        pixels = np.concatenate([self.target.pixels[rows], *borrowed])
        return Pool(pixels, np.arange(len(pixels)))

    def notes(self) -> list[str]:
        lacking = {
            name: [c for c, n in zip(self.classes, counts, strict=True) if not n]
            for name, counts in zip(self.sources, self.counts, strict=True)
        }
        notes = [
            f"{name} has no images of {some(absent)}; there it follows the other sources."
            for name, absent in lacking.items()
            if absent
        ]
        target = self.target.digests[self.target.rows()]
        for name, source in self.sources.items():
            if copies := int(np.isin(target, source.digests).sum()):
                notes.append(
                    f"{name} has copies of {count(copies, 'target image')}, with their labels. "
                    "A score on those images will be too high."
                )
        if len(target) < LEAST_TARGET:
            notes.append(
                f"The target has only {count(len(target), 'image')}, so source images make it up "
                f"to {LEAST_TARGET} for adaptation. Expect little gain over source-only."
            )
        return notes

    def digest(self) -> str:
        """A hash of all in the data that a run's files depend on, wherever the folders lie."""
        names = [list(self.sources), self.classes, self.target.listing.ids]
        digest = hashlib.sha256(json.dumps(names).encode())
        for array in (*self.labels, *(d.digests for d in (*self.sources.values(), self.target))):
            digest.update(array.tobytes())
        return digest.hexdigest()
