"""A table's preprocessing as the first part of an exported model."""

from contextlib import suppress
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import torch
from torch import Tensor

from crma.config.options import split_entries
from crma.config.settings import ReadOptions
from crma.data.raw import CellFormat, RawDomain, column_key
from crma.encoders.tokens import Tokeniser
from crma.errors import CrmaError
from crma.io.tables import cells, dates
from crma.io.tables.kinds import ColumnSpec
from crma.modalities import onnx_steps
from crma.modalities.onnx_inputs import InputGraph, OnnxInput, depth_metadata
from crma.modalities.scaling import calendar, one_hot

if TYPE_CHECKING:
    from crma.modalities.table import TablePreprocessor


class TableGraph(InputGraph):
    """It has one input for each kind of column."""

    def __init__(self, table: TablePreprocessor, options: ReadOptions) -> None:
        kinds = dict.fromkeys(column.kind for column in table.columns)
        super().__init__([_input(kind, table, options) for kind in kinds])
        self.table = table
        self.missing = [_missing_numbers(each, options) for each in self.inputs]

    def forward(self, *given: Tensor) -> Tensor:
        places, parts, order = self.table.column_slices(), list[Tensor](), list[int]()
        for onnx_input, values, missing in zip(self.inputs, given, self.missing, strict=True):
            columns, kind = onnx_input.columns, onnx_input.columns[0].kind
            for column in columns:
                order += range(places[column].start, places[column].stop)
            for code in missing:
                values = torch.where(values == values.new_tensor(code), torch.nan, values)
            if kind == "category":
                by_column = zip(values.unbind(1), columns, strict=True)
                parts += [one_hot(codes, len(self.table.levels[c.key])) for codes, c in by_column]
            elif kind == "date":
                parts += map(calendar, values.unbind(1))
            else:
                parts.append(values.double())
        in_table_order = torch.tensor(np.argsort(order).tolist())
        return self.table.scaled(torch.cat(parts, dim=1).index_select(1, in_table_order))


def _input(kind: str, table: TablePreprocessor, options: ReadOptions) -> OnnxInput:
    places = {
        column: place for column, place in table.column_slices().items() if column.kind == kind
    }
    columns, widths = list(places), [place.stop - place.start for place in places.values()]
    if kind in table.encoders:
        graph = table.encoders[kind].graph()
        if kind == "image":
            metadata = graph.preparation | depth_metadata(table.image_levels)
            step = onnx_steps.embed_images(graph, widths[0])
        else:
            tokeniser = Tokeniser(**graph.preparation)
            metadata = tokeniser.about
            step = onnx_steps.embed_texts(graph, tokeniser, len(columns), widths[0])
        return OnnxInput.of(columns, torch.randn(2, sum(widths)) / widths[0] ** 0.5, metadata, step)
    if kind == "category":
        levels = [table.levels[column.key] for column in columns]
        codes = [_codes(table.levels[c.key], _missing_values(c, options)) for c in columns]
        example = torch.zeros(2, len(columns), dtype=torch.int64)
        return OnnxInput.of(
            columns, example, {"levels": levels}, onnx_steps.encode_categories(codes)
        )
    width = sum(widths) if kind == "vector" else len(columns)
    example = torch.randn(2, width, dtype=torch.float64)
    return OnnxInput.of(columns, example, {"widths": widths} if kind == "vector" else {})


def _missing_values(column: ColumnSpec, options: ReadOptions) -> list[str]:
    """Return the values that --missing gave for a column."""
    return [
        value for name, value in split_entries(options.missing) if column_key(name) == column.key
    ]


def _missing_numbers(onnx_input: OnnxInput, options: ReadOptions) -> list[tuple[float, ...]]:
    """Return the numbers or days that stand for empty, [values, columns]. NaN fills the gaps."""
    if not (parse := {"number": cells.numbers, "date": dates.days}.get(onnx_input.columns[0].kind)):
        return []
    spelling, by_column = CellFormat(dates=options.dates), []
    for column in onnx_input.columns:
        by_column.append(numbers := list[float]())
        for value in _missing_values(column, options):
            with suppress(CrmaError):  # a word, which never reaches the graph
                cell = RawDomain("", [""], {"": pl.Series([value])}, cell_format=spelling)
                numbers += parse(cell, "").tolist()
    return list(zip_longest(*by_column, fillvalue=np.nan))


def _codes(levels: list[str], missing: list[str]) -> dict[str, int]:
    """Return each level's number, under every usual spelling that `crma predict` takes."""
    empty = cells.categories(pl.Series(missing, dtype=pl.String)).to_list()
    plain = {*levels, *missing, *empty, *cells.EMPTY, *cells.TRUTHS}
    for key in [*levels, *empty]:
        if key.lstrip("-").isdigit():
            padded = [key.zfill(width) for width in range(len(key), 13)]
            plain |= {*padded, *(key + tail for tail in (".0", ".00", ",0", ",00"))}
        plain.add(key.replace(".", ","))
    spelt = sorted(
        {s for each in plain for s in (each, each.upper(), each.title(), each.capitalize())}
    )
    keys = ("" if key in empty else key for key in cells.categories(pl.Series(spelt)))
    places = {level: at for at, level in enumerate(levels)}
    return {word: places[key] for word, key in zip(spelt, keys, strict=True) if key in places}
