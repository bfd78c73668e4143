"""A sample of every domain's columns as one matrix of numbers, which the checks look at."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crma.data.raw import RawDomain
from crma.io.tables import cells, dates, kinds
from crma.io.tables.kinds import ColumnSpec
from crma.tasks.classes import class_key

Matrix = NDArray[np.float64]  # [rows, variables], with NaN where a cell is empty

NUMBERS_LOOKED_AT, ROWS_LOOKED_AT = 400_000, (200, 2000)  # of each domain
# A wider array is taken for an embedding, whose entries mean nothing one by one.
WIDEST_TABLE = 200


class Variable(NamedTuple):
    """A column, or one entry of a column of arrays."""

    use: ColumnSpec
    entry: int = 0

    @property
    def name(self) -> str:
        return f"{self.use.name}[{self.entry}]" if self.use.kind == "vector" else self.use.name


@dataclass(frozen=True)
class Table:
    """Dates are days here, and a category's levels are numbered alike in every domain."""

    variables: list[Variable]  # in the order of the target's columns
    sources: dict[str, Matrix]
    labels: dict[str, NDArray[np.int64]]
    target: Matrix
    repairable: NDArray[np.bool_]  # the variables that the user has left to the checks
    rows_of_a_subject: float = 1  # on average

    @classmethod
    def of(
        cls,
        uses: Sequence[ColumnSpec],
        sources: Mapping[str, RawDomain],
        target: RawDomain,
        given: Collection[str],
    ) -> Self:
        """`given` are the keys of the columns that --column names."""
        domains, order = [*sources.values(), target], {k: at for at, k in enumerate(target.columns)}
        variables, repairable = list[Variable](), list[bool]()
        keys = {}
        for use in sorted(uses, key=lambda use: order.get(use.key, 0)):
            keys[use] = [kinds.find(domain, use, len(uses) == 1) for domain in domains]
            width = _width(
                use, [d.columns.get(k or "") for d, k in zip(domains, keys[use], strict=True)]
            )
            entries = range(0, width, width // WIDEST_TABLE + (width > WIDEST_TABLE) or 1)
            variables += [Variable(use, entry) for entry in entries]
            repairable += [use.key not in given and width <= WIDEST_TABLE] * len(entries)
        rows = int(np.clip(NUMBERS_LOOKED_AT // max(len(variables), 1), *ROWS_LOOKED_AT))
        domains = [_drawn(domain, rows) for domain in domains]
        blocks = [np.empty((sum(map(len, domains)), 0))]
        for use in dict.fromkeys(variable.use for variable in variables):
            entries_of = (
                [v.entry for v in variables if v.use == use] if use.kind == "vector" else []
            )
            blocks.append(_numbers(use, entries_of, zip(domains, map(str, keys[use]), strict=True)))
        matrix = np.hstack(blocks)
        matrix[np.isinf(matrix)] = np.nan
        ends = np.cumsum([len(domain) for domain in domains])[:-1]
        *parts, target_part = np.split(matrix, ends)
        spelt = [class_key(label) for domain in domains[:-1] for label in domain.labels or ()]
        labels = np.split(np.unique(spelt, return_inverse=True)[1], ends[:-1])
        return cls(
            variables,
            dict(zip(sources, parts, strict=True)),
            dict(zip(sources, labels, strict=True)),
            target_part,
            np.array(repairable, bool),
        )

    @property
    def pooled(self) -> Matrix:
        return np.concatenate([*self.sources.values()])

    @property
    def pooled_labels(self) -> NDArray[np.int64]:
        return np.concatenate([*self.labels.values()])

    def of_kind(self, *wanted: str) -> NDArray[np.bool_]:
        return np.array([variable.use.kind in wanted for variable in self.variables], bool)

    def with_target(self, source: str) -> Self:
        """Return the table with one of its sources in the place of the target."""
        others = {name: matrix for name, matrix in self.sources.items() if name != source}
        labels = {name: self.labels[name] for name in others}
        return replace(self, sources=others, labels=labels, target=self.sources[source])

    def only(self, kept: NDArray[np.bool_]) -> Self:
        return replace(
            self,
            variables=[self.variables[at] for at in np.flatnonzero(kept)],
            sources={name: matrix[:, kept] for name, matrix in self.sources.items()},
            target=self.target[:, kept],
            repairable=self.repairable[kept],
        )

    def without(self, gone: Collection[Variable]) -> Self:
        if not gone:
            return self
        return self.only(np.array([variable not in gone for variable in self.variables], bool))


def quantiles(matrix: Matrix, *shares: float) -> Matrix:
    """Return those quantiles of each column, as NaN for an empty one. NumPy's own is far slower."""
    last = np.maximum(np.count_nonzero(~np.isnan(matrix), axis=0) - 1, 0)
    places = np.rint(np.outer(shares, last)).astype(np.int64)
    return np.take_along_axis(np.sort(matrix, axis=0), places, axis=0)


def distinct(matrix: Matrix) -> NDArray[np.int64]:
    """Return how many different numbers each column has."""
    ordered = np.sort(matrix, axis=0)
    rises = np.count_nonzero(ordered[1:] > ordered[:-1], axis=0)
    return rises + ~np.isnan(matrix).all(axis=0)


def _drawn(samples: RawDomain, rows: int) -> RawDomain:
    """Return at most so many rows, in their order. Every n-th row might all be of one class."""
    if len(samples) <= rows:
        return samples
    return samples.take(np.sort(np.random.default_rng(0).choice(len(samples), rows, False)))


def _width(use: ColumnSpec, columns: Sequence[Any]) -> int:
    """Return 0 for a column that is not looked at, or that reading will refuse."""
    if use.kind == "vector":
        sizes = {c[0].size if isinstance(c, np.ndarray) else 0 for c in columns}
        return sizes.pop() if len(sizes) == 1 else 0
    plain = all(isinstance(column, pl.Series) for column in columns)
    return int(plain and use.kind in ("number", "date", "category"))


def _numbers(use: ColumnSpec, entries: list[int], domains: Any) -> Matrix:
    """Return a column of all the `domains`, which are pairs of samples and the column's key."""
    if use.kind == "vector":
        parts = [samples.columns[key].reshape(len(samples), -1) for samples, key in domains]
        return np.concatenate([part[:, entries] for part in parts], dtype=np.float64)
    if use.kind == "category":
        levels = pl.concat(cells.categories(samples.columns[key]) for samples, key in domains)
        return levels.replace("", None).rank("dense").cast(pl.Float64).to_numpy()[:, None]
    read = cells.numbers if use.kind == "number" else dates.days
    return np.concatenate([read(samples, key) for samples, key in domains])[:, None]
