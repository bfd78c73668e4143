"""A sample of every domain's columns as matrices of numbers, which the checks work on."""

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

MAX_CELLS, SAMPLED_ROWS = 400_000, (200, 2000)  # of each domain, to bound the checks' time
NEARLY_ALL = 0.95
WIDEST_TABLE = 200  # A wider array is taken for an embedding, whose entries mean nothing singly.


class Variable(NamedTuple):
    """A column, or one entry of a column of arrays."""

    column: ColumnSpec
    entry: int = 0

    @property
    def name(self) -> str:
        return (
            f"{self.column.name}[{self.entry}]"
            if self.column.kind == "vector"
            else self.column.name
        )


@dataclass(frozen=True)
class Table:
    """Dates are days here, and a category's levels are numbered alike in every domain."""

    variables: list[Variable]  # in the order of the target's columns
    sources: dict[str, Matrix]
    labels: dict[str, NDArray[np.int64]]
    target: Matrix
    repairable: NDArray[np.bool_]  # False for an embedding, and for a column that --column names
    strength: NDArray[np.float64]  # how well each variable predicts the label: `leaks.strengths`
    rows_per_subject: float = 1  # on average

    @classmethod
    def of(
        cls,
        columns: Sequence[ColumnSpec],
        sources: Mapping[str, RawDomain],
        target: RawDomain,
        forced: Collection[str],
    ) -> Self:
        """Sample the domains. `forced` has the keys of the columns that --column names."""
        domains, order = [*sources.values(), target], {k: i for i, k in enumerate(target.columns)}
        variables, repairable, layouts = list[Variable](), list[bool](), []
        for column in sorted(columns, key=lambda column: order.get(column.key, 0)):
            keys = [kinds.find_column(raw, column, len(columns) == 1) or "" for raw in domains]
            width = _width(column, [d.columns.get(k) for d, k in zip(domains, keys, strict=True)])
            if entries := range(0, width, width // WIDEST_TABLE + (width > WIDEST_TABLE) or 1):
                variables += [Variable(column, entry) for entry in entries]
                repairable += [column.key not in forced and width <= WIDEST_TABLE] * len(entries)
                layouts.append((column, list(entries), keys))
        n_rows = int(np.clip(MAX_CELLS // max(len(variables), 1), *SAMPLED_ROWS))
        domains = [domain.subsampled(n_rows) for domain in domains]
        blocks = [_as_numbers(domains, *layout) for layout in layouts]
        matrix = np.hstack([np.empty((sum(map(len, domains)), 0)), *blocks])
        matrix[np.isinf(matrix)] = np.nan
        ends = np.cumsum([len(domain) for domain in domains])[:-1]
        *parts, target_part = np.split(matrix, ends)
        classes = [class_key(label) for domain in domains[:-1] for label in domain.labels or ()]
        labels = np.split(np.unique(classes, return_inverse=True)[1], ends[:-1])
        return cls(
            variables=variables,
            sources=dict(zip(sources, parts, strict=True)),
            labels=dict(zip(sources, labels, strict=True)),
            target=target_part,
            repairable=np.array(repairable, bool),
            strength=np.zeros(len(variables)),
        )

    @property
    def domains(self) -> list[Matrix]:
        return [*self.sources.values(), self.target]

    @property
    def pooled(self) -> Matrix:
        return np.concatenate([*self.sources.values()])

    @property
    def pooled_labels(self) -> NDArray[np.int64]:
        return np.concatenate([*self.labels.values()])

    def of_kind(self, *kind_names: str) -> NDArray[np.bool_]:
        return np.array([variable.column.kind in kind_names for variable in self.variables], bool)

    def correlation_columns(self) -> NDArray[np.int64]:
        """Return the indices of the variables whose correlations are tested: a bounded number."""
        return np.flatnonzero(~self.of_kind("date"))[:WIDEST_TABLE]

    def where(self, mask: NDArray[np.bool_]) -> list[Variable]:
        return [self.variables[i] for i in np.flatnonzero(mask)]

    def ranked(self, above: float = -np.inf) -> list[Variable]:
        """Return the variables whose strength is `above` a level, with the strongest first."""
        order = np.argsort(-self.strength, kind="stable")
        return [self.variables[i] for i in order if self.strength[i] > above]

    def with_target(self, source: str) -> Self:
        """Return the table with one of its sources in the place of the target."""
        others = {name: matrix for name, matrix in self.sources.items() if name != source}
        labels = {name: self.labels[name] for name in others}
        return replace(self, sources=others, labels=labels, target=self.sources[source])

    def subset(self, kept: NDArray[np.bool_]) -> Self:
        return replace(
            self,
            variables=self.where(kept),
            sources={name: matrix[:, kept] for name, matrix in self.sources.items()},
            target=self.target[:, kept],
            repairable=self.repairable[kept],
            strength=self.strength[kept],
        )

    def without(self, dropped: Collection[Variable]) -> Self:
        if not dropped:
            return self
        return self.subset(np.array([variable not in dropped for variable in self.variables], bool))


def quantiles(matrix: Matrix, *levels: float) -> Matrix:
    """Return each column's quantiles, or NaN if it is empty. `np.nanquantile` is far slower."""
    last = np.maximum(np.count_nonzero(~np.isnan(matrix), axis=0) - 1, 0)
    rows = np.rint(np.outer(levels, last)).astype(np.int64)
    return np.take_along_axis(np.sort(matrix, axis=0), rows, axis=0)


def ranks(matrix: Matrix, ordered: Matrix) -> Matrix:
    """Return each cell's rank in its column of `ordered`, from -0.5 to 0.5, and 0 if empty."""
    ranked = np.zeros_like(matrix)
    for i, (column, reference) in enumerate(zip(matrix.T, ordered.T, strict=True)):
        twice_rank = sum(reference.searchsorted(column, side) for side in ("left", "right"))
        n_filled = int(np.count_nonzero(~np.isnan(reference)))
        ranked[:, i] = twice_rank / (2 * max(n_filled, 1)) - 0.5
    return np.where(np.isnan(matrix), 0, ranked)


def differs(matrix: Matrix, usual: Matrix) -> NDArray[np.bool_]:
    """Return whether each cell is filled, and not with its column's `usual` value."""
    return np.asarray((matrix != usual) & ~np.isnan(matrix))


def varies(matrix: Matrix) -> NDArray[np.bool_]:
    """Return whether each column has more than a few cells that are filled, and not its median."""
    return np.asarray((~differs(matrix, quantiles(matrix, 0.5))).mean(0) < NEARLY_ALL)


def n_distinct(matrix: Matrix) -> NDArray[np.int64]:
    """Return how many different numbers each column has."""
    ordered = np.sort(matrix, axis=0)
    rises = np.count_nonzero(ordered[1:] > ordered[:-1], axis=0)
    return rises + ~np.isnan(matrix).all(axis=0)


def _width(column: ColumnSpec, by_domain: Sequence[Any]) -> int:
    """Return a column's number of entries, or 0 if it is not checked or reading will refuse it."""
    if column.kind == "vector":
        sizes = {c[0].size if isinstance(c, np.ndarray) else 0 for c in by_domain}
        return sizes.pop() if len(sizes) == 1 else 0
    is_scalar = all(isinstance(values, pl.Series) for values in by_domain)
    return int(is_scalar and column.kind in ("number", "date", "category"))


def _as_numbers(
    domains: Sequence[RawDomain], column: ColumnSpec, entries: list[int], keys: Sequence[str]
) -> Matrix:
    """Return one column of all the domains, end to end. `keys` has its key in each of them."""
    keyed = zip(domains, keys, strict=True)
    if column.kind == "vector":
        parts = [raw.columns[key].reshape(len(raw), -1) for raw, key in keyed]
        return np.concatenate([part[:, entries] for part in parts], dtype=np.float64)
    if column.kind == "category":
        levels = pl.concat(cells.categories(raw.columns[key]) for raw, key in keyed)
        return levels.replace("", None).rank("dense").cast(pl.Float64).to_numpy()[:, None]
    read = cells.numbers if column.kind == "number" else dates.days
    return np.concatenate([read(raw, key) for raw, key in keyed])[:, None]
