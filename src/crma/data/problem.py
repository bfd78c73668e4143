"""The sources and target of one run, with the classes that they have."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from crma.data.batches import Pool
from crma.data.classes import class_key, classes
from crma.data.domains import Domain
from crma.errors import count, some

LEAST_TARGET = 64


class Problem:
    def __init__(self, sources: Mapping[str, Domain], target: Domain) -> None:
        self.sources, self.target = sources, target
        spelt = {name: domain.samples.labels or [] for name, domain in sources.items()}
        self.classes = classes(
            {
                name: [c for row, c in enumerate(labels) if row not in sources[name].unreadable]
                for name, labels in spelt.items()
            }
        )
        if all(domain.samples.label_type in ("int", "float") for domain in sources.values()):
            self.classes.sort(key=float)
        index = {class_key(name): at for at, name in enumerate(self.classes)}
        # A class whose every image is unreadable is no class: it gets -1, and is never drawn.
        index = {c: index.get(class_key(c), -1) for c in set().union(*spelt.values())}
        self.labels = [np.array([index[c] for c in labels]) for labels in spelt.values()]
        self.pools = [Pool(domain.values, domain.rows) for domain in sources.values()]
        self.counts: NDArray[np.int64] = np.stack(  # [M, K]
            [
                np.bincount(labels[pool.rows], minlength=len(self.classes))
                for labels, pool in zip(self.labels, self.pools, strict=True)
            ]
        )

    def target_pool(self) -> Pool:
        """The target as training sees it.

        Batch norm needs many images for its statistics, and given a few it erases what they
        have in common, which may be their class; and self-training on a few only repeats its first
        guesses. So source samples, without their labels, make a small target up to `LEAST_TARGET`.
        """
        rows = self.target.rows
        if len(rows) >= LEAST_TARGET:
            return Pool(self.target.values, rows)
        each = -(-(LEAST_TARGET - len(rows)) // len(self.pools))
        borrowed = [pool.values[pool.rows[:each]] for pool in self.pools]
        values = np.concatenate([self.target.values[rows], *borrowed])
        return Pool(values, np.arange(len(values)))

    def notes(self, adapts: bool) -> list[str]:
        lacking = {
            name: [c for c, n in zip(self.classes, counts, strict=True) if not n]
            for name, counts in zip(self.sources, self.counts, strict=True)
        }
        noun = self.target.samples.noun
        notes = [
            f"{name} has no {noun}s of {some(absent)}; there it follows the other sources."
            for name, absent in lacking.items()
            if absent
        ]
        target = self.target.digests[self.target.rows]
        # Where rows often repeat within the target, a match in a source is chance too.
        # Without adaptation, a caller may have no target but the sources themselves.
        if len(np.unique(target)) > 0.9 * len(target) and (
            adapts or not self.target.samples.in_memory
        ):
            for name, source in self.sources.items():
                if copies := int(np.isin(target, source.digests).sum()):
                    notes.append(
                        f"{name} has copies of {count(copies, f'target {noun}')}, with their "
                        f"labels. A score on those {noun}s will be too high."
                    )
        if adapts and len(target) < LEAST_TARGET:
            notes.append(
                f"The target has only {count(len(target), noun)}, so source {noun}s make it up "
                f"to {LEAST_TARGET} for adaptation. Expect little gain over source-only."
            )
        return notes

    def digest(self) -> str:
        """A hash of all in the data that a run's files depend on, wherever the folders lie."""
        names = [list(self.sources), self.classes, self.target.samples.ids]
        digest = hashlib.sha256(json.dumps(names).encode())
        for array in (*self.labels, *(d.digests for d in (*self.sources.values(), self.target))):
            digest.update(array.tobytes())
        return digest.hexdigest()
