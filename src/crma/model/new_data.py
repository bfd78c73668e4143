"""Reading data for a trained model, in the way that its training data was read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from crma.config.settings import ReadOptions
from crma.data.raw import ALL_ROWS, RawDomain, column_key
from crma.errors import CrmaError
from crma.io import discovery
from crma.io.tables import cells, kinds, layout, svmlight
from crma.io.tables.kinds import ColumnSpec
from crma.model.spec import ModelSpec
from crma.progress import Reporter

NUMBERS_IN_A_BLOCK, ROWS_IN_A_BLOCK = 4_000_000, (1000, 25_000)


class NewData:
    """`options` change how a table is read, and `target` among them picks one domain's rows."""

    def __init__(
        self, spec: ModelSpec, data: Any, options: Mapping[str, Any], reporter: Reporter
    ) -> None:
        self.spec, self.data, self.reporter = spec, data, reporter
        self.given = {key: value for key, value in options.items() if key != "target"}
        self.read_options: ReadOptions = spec.read_options.updated(self.given)
        self.value = None if options.get("target") is None else str(options["target"])
        if self.value is not None and not self.read_options.domain:
            raise CrmaError("--target picks a value of a column. Name it with --domain.")

    def whole(self, ids: bool) -> RawDomain:
        (raw,) = self._read(ids, ALL_ROWS)
        return raw

    def blocks(self) -> Iterator[RawDomain]:
        """The samples in order, a few thousand at a time."""
        least, most = ROWS_IN_A_BLOCK
        width = max(self.spec.task.n_outputs, self.spec.preprocessor.numbers_held)
        return self._read(True, min(max(NUMBERS_IN_A_BLOCK // width, least), most))

    def target_rows(self, table: RawDomain) -> RawDomain:
        """In the table that it was trained on, a model is scored on its target's rows only."""
        value, column = self.spec.target_value, self.read_options.domain
        if self.value is not None or not (value and column and column_key(column) in table.columns):
            return table
        parts = layout.split_by_domain(table, column)
        matched = layout.match_domain(parts, value)
        if matched is None or len(parts) == 1:
            return table
        self.reporter.note(
            f"Only the target's rows ({parts[matched].subset_name}) are scored; see --target."
        )
        return parts[matched]

    def _read(self, ids: bool, size: int) -> Iterator[RawDomain]:
        options, columns, values_seen = (
            self.read_options,
            self.spec.preprocessor.columns,
            dict[str, None](),
        )
        features = [column.key for column in columns] + [options.id or ""]
        units = defaultdict[ColumnSpec, dict[str, str]](dict)
        dated = any(column.kind == "date" for column in columns)
        for raw in discovery.blocks(self.data, replace(options, id=None), features, size, dated):
            raw = svmlight.with_width(raw, self.spec.preprocessor.numbers_held)
            for column in columns if raw.partial else ():
                content = raw.columns.get(column.key) if column.kind == "number" else None
                if isinstance(content, pl.Series) and (unit := cells.unit(content)):
                    units[column].setdefault(unit, raw.location(0))
                    kinds.must_have_one_unit(column, units[column])
            if raw.names and options.id and ids:
                if "id" in self.given or column_key(options.id) in raw.columns:
                    raw = layout.with_ids(raw, options)
                else:
                    lacks = f"{raw} has no column {options.id}, so its rows are numbered."
                    self.reporter.note(lacks)
            if self.value is None or not options.domain:
                yield raw
                continue
            parts = layout.split_by_domain(raw, options.domain)
            values_seen |= dict.fromkeys(parts)
            if (matched := layout.match_domain(parts, self.value)) is not None:
                yield parts[matched]
        if self.value is not None:
            layout.require_domain(values_seen, self.value, raw.origin)
