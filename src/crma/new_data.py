"""Reading data for a trained model, in the way that its training data was read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from crma import survey
from crma.blueprint import Blueprint
from crma.data.samples import WHOLE, Samples, column_key
from crma.errors import CrmaError
from crma.inputs import Features
from crma.progress import Reporter
from crma.settings import Layout
from crma.tables import cells, kinds, layout
from crma.tables.kinds import Use

NUMBERS_IN_A_BLOCK, ROWS_IN_A_BLOCK = 4_000_000, (1000, 25_000)


class NewData:
    """`options` change the model's layout, and `target` among them picks one domain's rows."""

    def __init__(
        self, blueprint: Blueprint, data: Any, options: Mapping[str, Any], reporter: Reporter
    ) -> None:
        self.blueprint, self.data, self.reporter = blueprint, data, reporter
        self.given = {key: value for key, value in options.items() if key != "target"}
        self.layout: Layout = blueprint.layout.updated(self.given)
        self.value = None if options.get("target") is None else str(options["target"])
        if self.value is not None and not self.layout.domain:
            raise CrmaError("--target picks a value of a column. Name it with --domain.")

    def whole(self, ids: bool) -> Samples:
        (samples,) = self._read(ids, WHOLE)
        return samples

    def blocks(self) -> Iterator[Samples]:
        """The samples in order, a few thousand at a time."""
        made, (least, most) = self.blueprint, ROWS_IN_A_BLOCK
        held = sum(made.inputs.widths) if isinstance(made.inputs, Features) else 0
        width = max(len(made.classes), held)  # other inputs are made a few at a time
        return self._read(True, min(max(NUMBERS_IN_A_BLOCK // width, least), most))

    def target_rows(self, table: Samples) -> Samples:
        """In the table that it was trained on, a model is scored on its target's rows only."""
        value, column = self.blueprint.target_value, self.layout.domain
        if self.value is not None or not (value and column and column_key(column) in table.columns):
            return table
        parts = layout.domains(table, column)
        own = layout.match(parts, value)
        if own is None or len(parts) == 1:
            return table
        self.reporter.note(f"Only the target's rows ({parts[own].part}) are scored; see --target.")
        return parts[own]

    def _read(self, ids: bool, size: int) -> Iterator[Samples]:
        read_as, uses, met = self.layout, self.blueprint.inputs.uses, dict[str, None]()
        features = [use.key for use in uses] + [read_as.id or ""]
        units = defaultdict[Use, dict[str, str]](dict)
        dated = any(use.kind == "date" for use in uses)
        for samples in survey.blocks(self.data, replace(read_as, id=None), features, size, dated):
            for use in uses if samples.partial else ():
                column = samples.columns.get(use.key) if use.kind == "number" else None
                if isinstance(column, pl.Series) and (unit := cells.unit(column)):
                    units[use].setdefault(unit, samples.place(0))
                    kinds.must_have_one_unit(use, units[use])
            if samples.names and read_as.id and ids:
                if "id" in self.given or column_key(read_as.id) in samples.columns:
                    samples = layout.identified(samples, read_as)
                else:
                    lacks = f"{samples} has no column {read_as.id}, so its rows are numbered."
                    self.reporter.note(lacks)
            if self.value is None or not read_as.domain:
                yield samples
                continue
            parts = layout.domains(samples, read_as.domain)
            met |= dict.fromkeys(parts)
            if (own := layout.match(parts, self.value)) is not None:
                yield parts[own]
        if self.value is not None:
            layout.choose(met, self.value, samples.origin)
