"""One model's view of the target: its predictions, and the samples that it would like labelled."""

from collections.abc import Collection
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any

import numpy as np

from crma.data.domain import Indices
from crma.data.raw import RawDomain
from crma.diagnostics.verdict import HIGHEST_SHOWN
from crma.errors import CrmaError
from crma.io import review
from crma.io.predictions import escape_formula
from crma.model import reviewing
from crma.model.model import Model
from crma.model.pool import Pool
from crma.tasks.error_metrics import ErrorMetric

PICKED_AT_ONCE = 100
PATIENCE = 2  # seconds. If reading the samples takes longer, the page starts with random ones.


class Snapshot:
    def __init__(self, model: Model, samples: RawDomain) -> None:
        self.model, (_, stored) = model, reviewing.stored_predictions(model)
        trained = reviewing.trained_answers(model, stored)
        self.trained = {row: answer.label for row, answer in trained.items()}
        new = {answer.label for answer in trained.values() if answer.origin.is_new_class}
        self.source_classes = [name for name in model.classes if name not in new]
        self.readable = reviewing.readable_rows(stored)
        self.random_order = review.at_random(self.readable.tolist(), model.plan.get("seed", 0))
        self._columns = {column.name: column.to_numpy() for column in stored.drop("id")}
        self._names = {escape_formula(name): name for name in model.classes}
        self._picks: list[int] = []
        self._pool = Future[Pool]()
        self.reading = Thread(target=self._read, args=[samples], daemon=True)
        self.reading.start()

    def _read(self, samples: RawDomain) -> None:
        known = [*map(int, self.model.spec.trained_on)]
        others = self.random_order[~np.isin(self.random_order, known)]
        try:
            self._pool.set_result(Pool.of(self.model, samples, known, others[::-1]))
        except Exception as error:
            self._pool.set_exception(error)

    def pool(self, patience: float = 0) -> Pool | None:
        return self._pool.result() if wait([self._pool], patience).done else None

    def picks(self, taken: Collection[int], size: int) -> list[int]:
        """Return up to `size` of the rows that would teach most, besides those `taken`."""
        self._picks = [row for row in self._picks if row not in taken]
        if len(self._picks) < size and (pool := self.pool(PATIENCE)):
            self._picks = pool.picks(taken, PICKED_AT_ONCE)
        return self._picks[:size]

    def prediction(self, row: int) -> dict[str, Any]:
        cells = {name: column[row] for name, column in self._columns.items()}
        if str(row) in self.model.spec.trained_on:
            return {"text": "none, as the model was given its label", "label": None}
        if self.model.is_regression:
            value, low, high = (ErrorMetric.shown(cells[end]) for end in ("value", "low", "high"))
            return {"text": f"{value} ({low} to {high})", "label": None}
        label = self._names.get(cells["label"])
        text = (
            f"{label}, {min(cells['confidence'], HIGHEST_SHOWN):.0%} sure" if label else "no label"
        )
        return {"text": text + ", unfamiliar" * (cells.get("unfamiliar") == "yes"), "label": label}

    def matching(self, kind: str, value: str) -> Indices:
        """Return the rows of one predicted `class` or new `group`, the `unfamiliar`, or `all`."""
        rows, columns = self.readable, self._columns
        match kind:
            case "all":
                return rows
            case "class" if "label" in columns:
                return rows[columns["label"][rows] == escape_formula(value)]
            case "unfamiliar":
                return rows[columns["unfamiliar"][rows] == "yes" if kind in columns else []]
            case "group" if value.isdecimal():
                pool = self.pool(PATIENCE)
                return np.sort(pool.rows[pool.groups == int(value)]) if pool else rows[:0]
        raise CrmaError(f"The samples cannot be shown by {kind}.")

    def ordered(self, rows: Indices, order: str) -> Indices:
        """`rising` starts with the least confidence, or with a regression's lowest value."""
        if order == "random":
            return np.random.default_rng(0).permutation(rows)
        keys = self._columns["value" if self.model.is_regression else "confidence"][rows]
        return rows[np.argsort(keys if order == "rising" else -keys, kind="stable")]
