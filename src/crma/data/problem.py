"""The sources and target of one run, with the classes that they have."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crma.data.batches import Pool
from crma.data.classes import class_key, classes
from crma.data.domains import Domain
from crma.data.task import LEAST_TARGET, Source, Task
from crma.errors import count, some


class Problem:
    def __init__(
        self,
        sources: Mapping[str, Domain],
        target: Domain,
        own: str | None = None,
        text_keys: Sequence[str] = (),
    ) -> None:
        """`own` names the source that is made of the target's samples, if there is one."""
        self.sources, self.target, self.own, self.text_keys = sources, target, own, text_keys
        spelt = {name: domain.samples.labels or [] for name, domain in sources.items()}
        self.classes = classes(
            {
                name: [c for row, c in enumerate(labels) if row not in sources[name].unreadable]
                for name, labels in spelt.items()
            },
            exempt=own,
        )
        if all(domain.samples.label_type in ("int", "float") for domain in sources.values()):
            self.classes.sort(key=float)
        index = {class_key(name): at for at, name in enumerate(self.classes)}
        # A class whose every image is unreadable is no class: it gets -1, and is never drawn.
        index = {c: index.get(class_key(c), -1) for c in set().union(*spelt.values())}
        subjects: dict[object, int] = {}
        found, alone = [], 0  # rows of sources with no groups, each a subject of its own
        for name, domain in sources.items():
            given, groups = domain.samples.groups, np.full(len(domain.values), -1)
            # Numbered in the order of content, so that the order of a file's rows plays no part.
            if given:
                for row in domain.rows.tolist():
                    key = class_key(given[row]) or (name, row)
                    groups[row] = subjects.setdefault(key, alone + len(subjects))
            else:
                groups[domain.rows] = alone + len(subjects) + np.arange(len(domain.rows))
                alone += len(domain.rows)
            labels = np.array([index[c] for c in spelt[name]])
            found.append(
                Source(name, Pool(domain.values, domain.rows), labels, groups, name == own)
            )
        self.task = Task(found, Pool(target.values, target.rows), len(self.classes))
        self.counts = self.task.counts()

    def notes(self, adapts: bool) -> list[str]:
        lacking = {
            name: [c for c, n in zip(self.classes, counts, strict=True) if not n]
            for name, counts in zip(self.sources, self.counts, strict=True)
        }
        noun = self.target.samples.noun
        notes = [
            f"{name} has no {noun}s of {some(absent)}; there it follows the other sources."
            for name, absent in lacking.items()
            if absent and name != self.own
        ]
        notes += [
            f"{name} has copies of {count(int(own.sum()), f'target {noun}')}, with their labels. "
            f"The estimate, and any score on those {noun}s, will be too high."
            for name, own in self.copies(adapts).items()
        ]
        if adapts and (size := len(self.target.rows)) < LEAST_TARGET:
            notes.append(
                f"The target has only {count(size, noun)}, so expect little gain from adaptation."
            )
        return notes

    def by_source(self, figures: list[float] | None, ignored: list[str]) -> dict[str, float] | None:
        """A network's figures by name. One that was trained without the `ignored` gives them 0."""
        if not figures:
            return None
        heard = [n for n in self.sources if len(figures) == len(self.sources) or n not in ignored]
        return dict.fromkeys(self.sources, 0.0) | dict(zip(heard, figures, strict=True))

    def copies(self, adapts: bool) -> dict[str, NDArray[np.bool_]]:
        """For each source that has copies of the target's samples, which of them."""
        target = self._identities(self.target)
        sources = {n: self._identities(s) for n, s in self.sources.items() if n != self.own}
        found = {name: np.isin(target, source) for name, source in sources.items()}
        if self._repeats_by_chance():
            found = {
                n: own for n, own in found.items() if own.sum() > _by_chance(sources[n], target)
            }
        # Without adaptation, a caller may have no target but the sources themselves.
        if not adapts and self.target.samples.in_memory and np.any([*found.values()], 0).all():
            return {}
        return {name: own for name, own in found.items() if own.any()}

    def _identities(self, domain: Domain) -> NDArray[np.uint64]:
        """Return a hash of each readable sample.

        Texts are hashed as written, since all that an encoder cannot read have one embedding.
        """
        hashes = domain.digests
        for key in self.text_keys:
            columns = domain.samples.columns
            column = columns[key] if key in columns else next(iter(columns.values()))
            hashes = (
                hashes * np.uint64(3) + column.cast(pl.String).str.strip_chars().hash().to_numpy()
            )
        return hashes[domain.rows]

    def _repeats_by_chance(self) -> bool:
        """Whether rows are so short that some of the target's would match a source's by chance."""
        values = self.target.values
        if values.ndim > 2 or values.dtype.kind != "f" or values.shape[1] > 300:
            return False
        few = values[self.target.rows[:: len(self.target.rows) // 1000 + 1]]
        kinds = 1 + np.count_nonzero(np.diff(np.sort(few, axis=0), axis=0), axis=0)
        pairs = len(self.target.rows) * sum(len(s.rows) for s in self.sources.values())
        # Columns depend on each other, so far fewer rows occur than their values would allow.
        return bool(np.count_nonzero(kinds > 20) < 3 or np.log(kinds).sum() < np.log(1000 * pairs))

    def digest(self) -> str:
        """A hash of all in the data that a run's files depend on, wherever the folders lie."""
        names = [list(self.sources), self.classes, self.target.samples.ids]
        digest = hashlib.sha256(json.dumps(names).encode())
        arrays: list[NDArray[Any]] = [source.labels for source in self.task.sources]
        arrays += [domain.digests for domain in (*self.sources.values(), self.target)]
        arrays += [s.groups for s in self.task.sources if self.sources[s.name].samples.groups]
        for array in arrays:
            digest.update(array.tobytes())
        return digest.hexdigest()


def _by_chance(source: NDArray[np.uint64], target: NDArray[np.uint64]) -> float:
    """Return the most target rows that would match a source's if the two were independent.

    Each side's own repeats say how often two rows are equal.
    """
    in_source, in_target = (np.unique(side, return_counts=True)[1] for side in (source, target))
    expected = max(
        len(target) * in_source[in_source > 1].sum() / len(source),
        len(source) * (in_target * (in_target - 1)).sum() / len(target) ** 2,
    )
    return float(5 + 3 * expected)
