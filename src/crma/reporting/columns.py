"""Which of a table's columns shifted most, and which the model leans on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from crma.data.raw import RawDomain
from crma.io.tables import cells
from crma.io.tables.kinds import ColumnSpec
from crma.modalities import TablePreprocessor
from crma.reporting.evidence import Evidence
from crma.training import inference

SHOWN, TRIED = 10, 24  # columns
SHUFFLED_ROWS, SHIFT_NUMBERS = 128, 500_000


class Column(NamedTuple):
    name: str
    place: slice  # in a row of the model's inputs
    use: ColumnSpec


def of(evidence: Evidence) -> dict[str, Any] | None:
    inputs = evidence.model.spec.preprocessor
    columns = _columns(inputs) if isinstance(inputs, TablePreprocessor) else []
    if len(columns) < 2:
        return None
    data, rng = evidence.data, np.random.default_rng(0)
    most = min(max(SHIFT_NUMBERS // evidence.values.shape[1], 200), 2000)
    total = sum(map(len, data.sources))
    sources = np.concatenate(
        [s.random_values(most * len(s) // total + 1, rng) for s in data.sources]
    )
    shifts = _shifts(rng.permutation(sources), evidence.values[:most], columns)
    reliance = _reliance(evidence, columns)

    def listed(order: Sequence[int]) -> list[dict[str, Any]]:
        return [
            {"name": columns[at].name, "shift": float(shifts[at]), "reliance": reliance.get(at)}
            for at in order[:SHOWN]
        ]

    return {
        "count": len(columns),
        "tried": len(reliance),
        "chance": 1.63 * (1 / len(sources) + 1 / len(evidence.values[:most])) ** 0.5,
        "shifted": listed(np.argsort(-shifts, kind="stable").tolist()),
        "leaned_on": listed(sorted(reliance, key=lambda at: -reliance[at])),
    }


def _columns(inputs: TablePreprocessor) -> list[Column]:
    """A lone array's entries count as columns. An embedding's mean nothing to a reader."""
    first, *others = inputs.columns
    if first.kind == "vector" and not others:
        entries = range(inputs.widths[0])
        return [Column(f"{first.name}[{at}]", slice(at, at + 1), first) for at in entries]
    return [Column(use.name, place, use) for use, place in inputs.places().items()]


def _shifts(sources: NDArray[Any], target: NDArray[Any], columns: list[Column]) -> NDArray[Any]:
    """Kolmogorov and Smirnov's distance, from 0 for the same values to 1 for none in common."""
    both, split = np.concatenate([sources, target]), len(sources)
    lines = both[:, [column.place.start for column in columns]]
    for at, column in enumerate(columns):
        if (wide := both[:, column.place]).shape[1] > 1 and len(target) > 1:
            # Along the gap between the means, which each half of the rows takes from the other.
            for own, other in ((0, 1), (1, 0)):
                half = np.arange(len(both))[other::2]
                gap = wide[half[half >= split]].mean(0) - wide[half[half < split]].mean(0)
                lines[own::2, at] = (wide[own::2] - wide.mean(0)) @ gap
    order = lines.argsort(0)
    gaps = np.where(order < split, 1 / split, -1 / len(target)).cumsum(0)
    rises = np.diff(np.take_along_axis(lines, order, 0), axis=0) > 0
    return np.abs(gaps[:-1] * rises).max(0)


def _reliance(evidence: Evidence, columns: list[Column]) -> dict[int, float]:
    """How much of the probability moves to other classes when a column's cells are shuffled."""
    classifier, x = evidence.model.classifier, evidence.values[:SHUFFLED_ROWS]
    p, other = inference.probabilities(classifier, x), np.roll(x, 1, axis=0)
    tried = range(len(columns)) if len(columns) <= TRIED else _shortlist(evidence, x, p, columns)
    found = {}
    for at in tried:
        changed, place = x.copy(), columns[at].place
        changed[:, place] = other[:, place]
        found[at] = float(
            np.abs(inference.probabilities(classifier, changed) - p).sum(1).mean() / 2
        )
    return found


def _shortlist(
    evidence: Evidence, x: NDArray[Any], p: NDArray[Any], columns: list[Column]
) -> list[int]:
    """The columns with the steepest slopes; and, as trees have none, those that track labels."""
    classifier = evidence.model.classifier
    signs = [np.abs((p - p.mean(0)).T @ x).sum(0)]
    with torch.inference_mode(False), torch.enable_grad():
        given = torch.tensor(x, device=inference.device_of(classifier), requires_grad=True)
        if (sure := classifier(given).amax(1).sum()).requires_grad:
            (slopes,) = torch.autograd.grad(sure, given, materialize_grads=True)
            signs.insert(0, slopes.abs().mean(0).cpu().numpy() * x.std(0))
    ranks = [np.argsort([-sign[c.place].sum() for c in columns], kind="stable") for sign in signs]
    return list(dict.fromkeys(np.column_stack(ranks)[:TRIED].ravel().tolist()))[:TRIED]


def details(evidence: Evidence, names: Sequence[str]) -> dict[str, str]:
    """How some columns shifted, in the users' own values."""
    data, found = evidence.data, {}
    sources, target = [d.raw for d in data.sources], data.target.raw
    for use in evidence.model.spec.preprocessor.columns:
        describe = {"number": _of_numbers, "category": _of_levels}.get(use.kind)
        if use.name in names and describe and use.key in target.columns:
            found[use.name] = describe(sources, target, use.key)
    return found


def _of_numbers(sources: list[RawDomain], target: RawDomain, key: str) -> str:
    sides = [np.concatenate([cells.numbers(s, key) for s in each]) for each in (sources, [target])]
    known = [side[np.isfinite(side)] for side in sides]
    coarse = all(len(np.unique(side[:1000])) < 5 for side in known)  # its median would not move
    name = "mean" if coarse else "median"
    before, after = (
        "none" if not len(k) else f"{np.mean(k):,.3g}" if coarse else f"{np.median(k):,.6g}"
        for k in known
    )
    empty = [np.isnan(side).mean() for side in sides]
    gaps = f"; empty {empty[0]:.0%} → {empty[1]:.0%}" if abs(empty[0] - empty[1]) > 0.05 else ""
    return f"{name} {before} → {after}{gaps}"


def _of_levels(sources: list[RawDomain], target: RawDomain, key: str) -> str:
    def shares(side: list[RawDomain]) -> dict[str, float]:
        levels = pl.concat(cells.categories(samples.columns[key]) for samples in side)
        return dict(levels.alias("level").value_counts(normalize=True).rows())

    before, after = shares(sources), shares([target])
    level = max(sorted(before | after), key=lambda k: after.get(k, 0) - before.get(k, 0))
    return f"{level[:40] or 'empty'}: {before.get(level, 0):.0%} → {after.get(level, 0):.0%}"
