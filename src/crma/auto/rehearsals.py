"""Hiding some of the sources' labels, to get a task like the real one whose answers are known."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma import ranks
from crma.auto.outcome import SPLIT
from crma.data.batches import Pool
from crma.data.task import Indices, Source, Task
from crma.trust import distances
from crma.trust.estimate import Check, score

LEAST_HIDDEN, LEAST_SPLIT = 10, 3  # rows to score, of a source and of a random split
AMPLE = 100  # rows. A source with fewer is hidden only for want of others.
BALANCE = 0.1  # of a candidate's merit, so that ignoring a rare class does not pay


@dataclass(frozen=True)
class Rehearsal:
    task: Task  # its target is some of the hidden rows, no more than the real target has
    hidden: Source

    @property
    def weight(self) -> float:
        """Few rows tell little, and the target's own tell most."""
        return len(self.hidden) / (len(self.hidden) + 50) * (4 if self.hidden.of_target else 1)

    def score(self, p: NDArray[Any], balanced: bool) -> float:
        return score(p.argmax(1), self.hidden.truth, balanced)

    def merit(self, p: NDArray[Any], balanced: bool) -> float:
        return (1 - BALANCE) * self.score(p, balanced) + BALANCE * self.score(p, True)

    def check(self, p: NDArray[Any], signal: float, balanced: bool) -> Check:
        distance = distances.to_sources(replace(self.task, target=self.hidden.pool))
        whole = self.hidden.name != SPLIT
        return Check(
            self.hidden.name, whole, self.weight, self.score(p, balanced), signal, distance
        )


def plan(
    task: Task,
    rng: np.random.Generator,
    times: tuple[int, int],
    rows: tuple[int, int],
    tilt: NDArray[np.float64] | None = None,
) -> list[Rehearsal]:
    """The least and the most `times`, with at most so many `rows` to train on and to score.

    The sources that look most like the target are hidden first. Where they are too few, random
    splits make up the number. `tilt` [K] is how much commoner each class seems to be in the
    target than in the sources: hidden rows are drawn to differ in the same way.
    """
    far = ranks.agreed([distances.to_sources(replace(task, sources=[s])) for s in task.sources])
    order = sorted(
        range(len(task.sources)),
        key=lambda at: (not task.sources[at].of_target, len(task.sources[at]) < AMPLE, far[at]),
    )
    found: list[Rehearsal] = []

    def add(hidden: Source, others: list[Source], least: int) -> None:
        others = [source for source in others if len(source)]
        if not others:
            return
        others = [source.sample(rows[0] // len(others), rng) for source in others]
        known = replace(task, sources=others).counts().sum(0) > 0
        hidden = hidden.only(hidden.pool.rows[known[hidden.truth]])
        if known.sum() > 1 and len(hidden) >= least:
            hidden = _drawn(hidden, None if hidden.of_target else tilt, rows[1], least, rng)
            seen = Pool(hidden.pool.values, hidden.pool.rows[: len(task.target.rows)])
            found.append(Rehearsal(Task(others, seen, task.classes), hidden))

    for at in order:
        if len(found) < times[1]:
            others = [source for other, source in enumerate(task.sources) if other != at]
            add(*_apart(task.sources[at], others, rng), LEAST_HIDDEN)
    groups = rng.permutation(np.unique(np.concatenate([s.subjects for s in task.sources])))
    for part in range(min(times[0] - len(found), 3)):
        held = [_with(source, groups[part::3]).sample(rows[1], rng) for source in task.sources]
        add(_joined(held), [_with(s, groups[part::3], False) for s in task.sources], LEAST_SPLIT)
    return found


def _with(source: Source, groups: Indices, keep: bool = True) -> Source:
    return source.only(source.pool.rows[np.isin(source.subjects, groups) == keep])


def _apart(
    hidden: Source, others: list[Source], rng: np.random.Generator
) -> tuple[Source, list[Source]]:
    """Subjects that are on both sides are shared out between them."""
    elsewhere = np.concatenate([[], *(source.subjects for source in others)])
    shared = rng.permutation(np.intersect1d(hidden.subjects, elsewhere))
    return _with(hidden, shared[::2], False), [_with(s, shared[1::2], False) for s in others]


def _joined(parts: list[Source]) -> Source:
    values = np.concatenate([part.pool.taken() for part in parts])
    labels = np.concatenate([part.truth for part in parts])
    groups = np.concatenate([part.subjects for part in parts])
    return Source(SPLIT, Pool(values, np.arange(len(values))), labels, groups)


def _drawn(
    hidden: Source, tilt: NDArray[Any] | None, most: int, least: int, rng: np.random.Generator
) -> Source:
    odds = np.ones(len(hidden)) if tilt is None else tilt[hidden.truth]
    # More rows than this would use up the favoured classes, and so undo the tilt.
    size = min(max(int(1.2 * odds.sum() / odds.max()), least), most, len(hidden))
    drawn = rng.choice(hidden.pool.rows, size, replace=False, p=odds / odds.sum())
    return hidden.only(rng.permutation(drawn))
