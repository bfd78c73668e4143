"""Measure which of a table's columns shifted most, and which matter most to the model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from crma.data.raw import RawDomain
from crma.io.tables import cells
from crma.modalities import TablePreprocessor
from crma.reporting.finished_run import FinishedRun
from crma.training import inference

SHOWN = 10  # columns in each list, which fit a screen
TRIED, SHUFFLED_ROWS = 24, 128  # Each column that is shuffled costs a prediction of these rows.
SHIFT_CELLS, SHIFT_ROWS = 500_000, (200, 2000)  # Wider tables get fewer rows, to sort quickly.
KS_CRITICAL = 1.63  # Chance exceeds this scaled Kolmogorov-Smirnov distance 1 time in 100.
FEW_VALUES = 5  # The median of a column with fewer distinct values would hide its shift.
NOTABLE_GAP = 0.05  # A smaller change in the share of empty cells is not worth a mention.


class Column(NamedTuple):
    name: str
    place: slice  # in a row of the model's inputs


def shift_and_importance(run: FinishedRun) -> dict[str, Any] | None:
    preprocessor = run.preprocessor
    columns = _columns(preprocessor) if isinstance(preprocessor, TablePreprocessor) else []
    if len(columns) < 2:
        return None
    data, rng = run.data, np.random.default_rng(0)
    most = int(np.clip(SHIFT_CELLS // run.values.shape[1], *SHIFT_ROWS))
    total = sum(map(len, data.sources))
    drawn = [source.random_values(most * len(source) // total + 1, rng) for source in data.sources]
    sources = np.concatenate(drawn)
    shifts = _shifts(rng.permutation(sources), run.values[:most], columns)
    importance = _importance(run, columns)

    def listed(order: Sequence[int]) -> list[dict[str, Any]]:
        return [
            {"name": columns[j].name, "shift": float(shifts[j]), "reliance": importance.get(j)}
            for j in order[:SHOWN]
        ]

    return {
        "count": len(columns),
        "tried": len(importance),
        "chance": KS_CRITICAL * (1 / len(sources) + 1 / len(run.values[:most])) ** 0.5,
        "shifted": listed(np.argsort(-shifts, kind="stable").tolist()),
        "leaned_on": listed(sorted(importance, key=lambda j: -importance[j])),
    }


def _columns(preprocessor: TablePreprocessor) -> list[Column]:
    """Return the columns. A lone array's entries count as columns, but an embedding's do not."""
    (first, *others), width = preprocessor.columns, preprocessor.widths[0]
    if first.kind == "vector" and not others:
        return [Column(f"{first.name}[{j}]", slice(j, j + 1)) for j in range(width)]
    return [Column(spec.name, place) for spec, place in preprocessor.column_slices().items()]


def _shifts(sources: NDArray[Any], target: NDArray[Any], columns: list[Column]) -> NDArray[Any]:
    """Return each column's Kolmogorov-Smirnov distance, from 0 (the same) to 1 (no overlap)."""
    both, split = np.concatenate([sources, target]), len(sources)
    lines = both[:, [column.place.start for column in columns]]
    for j, column in enumerate(columns):
        if (wide := both[:, column.place]).shape[1] > 1 and len(target) > 1:
            # Project each half of the rows on the gap between the means of the other half.
            for parity, other in ((0, 1), (1, 0)):
                half = np.arange(len(both))[other::2]
                gap = wide[half[half >= split]].mean(0) - wide[half[half < split]].mean(0)
                lines[parity::2, j] = (wide[parity::2] - wide.mean(0)) @ gap
    order = lines.argsort(0)
    gaps = np.where(order < split, 1 / split, -1 / len(target)).cumsum(0)
    rises = np.diff(np.take_along_axis(lines, order, 0), axis=0) > 0
    return np.abs(gaps[:-1] * rises).max(0)


def _importance(run: FinishedRun, columns: list[Column]) -> dict[int, float]:
    """Return how much probability moves to other classes when each column is shuffled.

    For a regression, it is how many of the outcome's standard deviations a prediction moves.
    """
    classifier, x = run.model.classifier, run.values[:SHUFFLED_ROWS]
    n_outputs = run.data.task.n_outputs
    p, other = inference.probabilities(classifier, x)[:, :n_outputs], np.roll(x, 1, axis=0)
    tried = range(len(columns)) if len(columns) <= TRIED else _shortlist(run, x, p, columns)
    importance = {}
    for j in tried:
        changed, place = x.copy(), columns[j].place
        changed[:, place] = other[:, place]
        moved = np.abs(inference.probabilities(classifier, changed)[:, :n_outputs] - p)
        importance[j] = float(moved.sum(1).mean() / min(n_outputs, 2))
    return importance


def _shortlist(
    run: FinishedRun, x: NDArray[Any], p: NDArray[Any], columns: list[Column]
) -> list[int]:
    """Return the columns with the largest gradients or, for trees, correlations with the labels."""
    classifier = run.model.classifier
    signs = [np.abs((p - p.mean(0)).T @ x).sum(0)]
    with torch.inference_mode(False), torch.enable_grad():
        given = torch.tensor(x, device=inference.device_of(classifier), requires_grad=True)
        if (sure := classifier(given)[:, : p.shape[1]].amax(1).sum()).requires_grad:
            (slopes,) = torch.autograd.grad(sure, given, materialize_grads=True)
            signs.insert(0, slopes.abs().mean(0).cpu().numpy() * x.std(0))
    ranks = [np.argsort([-sign[c.place].sum() for c in columns], kind="stable") for sign in signs]
    return list(dict.fromkeys(np.column_stack(ranks)[:TRIED].ravel().tolist()))[:TRIED]


def details(run: FinishedRun, names: Sequence[str]) -> dict[str, str]:
    """Describe how the named columns shifted, in their original units."""
    sources, target = [source.raw for source in run.data.sources], run.data.target.raw
    describers = {"number": _number_shift, "category": _category_shift}
    return {
        spec.name: describers[spec.kind](sources, target, spec.key)
        for spec in run.preprocessor.columns
        if spec.name in names and spec.kind in describers and spec.key in target.columns
    }


def _number_shift(sources: list[RawDomain], target: RawDomain, key: str) -> str:
    sides = [np.concatenate([cells.numbers(s, key) for s in raw]) for raw in (sources, [target])]
    known = [side[np.isfinite(side)] for side in sides]
    coarse = all(len(np.unique(side[:1000])) < FEW_VALUES for side in known)
    before, after = (
        "none" if not len(k) else f"{np.mean(k):,.3g}" if coarse else f"{np.median(k):,.6g}"
        for k in known
    )
    was_empty, empty = (np.isnan(side).mean() for side in sides)
    gaps = f"; empty {was_empty:.0%} → {empty:.0%}" if abs(empty - was_empty) > NOTABLE_GAP else ""
    return f"{'mean' if coarse else 'median'} {before} → {after}{gaps}"


def _category_shift(sources: list[RawDomain], target: RawDomain, key: str) -> str:
    def shares(side: list[RawDomain]) -> dict[str, float]:
        levels = pl.concat(cells.categories(samples.columns[key]) for samples in side)
        return dict(levels.alias("level").value_counts(normalize=True).rows())

    before, after = shares(sources), shares([target])
    level = max(sorted(before | after), key=lambda k: after.get(k, 0) - before.get(k, 0))
    return f"{level[:40] or 'empty'}: {before.get(level, 0):.0%} → {after.get(level, 0):.0%}"
