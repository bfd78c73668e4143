"""The part of an exported model that PyTorch writes: scaling, the classifier and calibration."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from crma.blueprint import Blueprint
from crma.data.batches import as_inputs
from crma.data.samples import Samples, Spelling
from crma.encoders import graphs
from crma.errors import CrmaError
from crma.exporting.feeds import Feed, stand_ins
from crma.inputs import Features
from crma.inputs.features import calendar, one_hot
from crma.tables import cells, dates
from crma.trust.watch import Watch

BATCH = "N"
TOLERANCE = 2e-3  # of a probability


class Core(nn.Module):
    def __init__(
        self, blueprint: Blueprint, classifier: nn.Module, watch: Watch | None, feeds: list[Feed]
    ) -> None:
        super().__init__()
        self.inputs, self.feeds = blueprint.inputs, feeds
        self.classifier, self.watch = copy.deepcopy(classifier).cpu(), watch
        self.missing = {feed.name: _missing(blueprint, feed) for feed in feeds}

    def forward(self, *given: Tensor) -> Tensor:
        if isinstance(self.inputs, Features):
            p = self.classifier(self.inputs.scaled(self._row(self.inputs, given)))
        else:
            p = self.classifier(as_inputs(given[0]))
        return self.watch.calibrated(p) if self.watch else p

    def _row(self, inputs: Features, given: Sequence[Tensor]) -> Tensor:
        """All the feeds' numbers, in the order of the model's columns."""
        places, parts, order = inputs.places(), list[Tensor](), list[int]()
        for feed, values in zip(self.feeds, given, strict=True):
            kind = feed.uses[0].kind
            order += [at for use in feed.uses for at in range(places[use].start, places[use].stop)]
            for stand_in in self.missing[feed.name]:
                values = torch.where(values == values.new_tensor(stand_in), torch.nan, values)
            if kind == "category":
                each = zip(values.unbind(1), feed.uses, strict=True)
                parts += [one_hot(codes, len(inputs.levels[use.key])) for codes, use in each]
            elif kind == "date":
                parts += map(calendar, values.unbind(1))
            else:
                parts.append(values.double())
        return torch.cat(parts, dim=1).index_select(1, torch.tensor(np.argsort(order).tolist()))


def _missing(blueprint: Blueprint, feed: Feed) -> list[tuple[float, ...]]:
    """The numbers or days that stand for empty, [values, columns]. NaN fills the gaps."""
    if not (read := {"number": cells.numbers, "date": dates.days}.get(feed.uses[0].kind)):
        return []
    spelling, columns = Spelling(dates=blueprint.layout.dates), []
    for use in feed.uses:
        columns.append(own := list[float]())
        for value in stand_ins(blueprint, use):
            with suppress(CrmaError):  # a word, which never reaches the graph
                own += read(
                    Samples("", [""], {"": pl.Series([value])}, spelling=spelling), ""
                ).tolist()
    return list(zip_longest(*columns, fillvalue=np.nan))


def exported(
    blueprint: Blueprint, classifier: nn.Module, watch: Watch | None, feeds: list[Feed]
) -> Any:
    """The ONNX model, once it has been seen to answer as PyTorch does at other sizes of batch."""
    core, names = Core(blueprint, classifier, watch, feeds).eval(), [feed.name for feed in feeds]
    try:
        batch = [{0: torch.export.Dim.DYNAMIC} for _ in feeds]
        examples = tuple(feed.example for feed in feeds)
        model = graphs.traced(core, examples, names, (tuple(batch),), "probabilities").model_proto
        session = graphs.session(model.SerializeToString(), threads=0)
        for size in (1, 3):
            trial = [_varied(feed.example, size) for feed in feeds]
            (found,) = session.run(None, {n: t.numpy() for n, t in zip(names, trial, strict=True)})
            with torch.no_grad():
                if not np.allclose(found, core(*trial), atol=TOLERANCE):
                    raise ValueError("its graph gives other answers")
    except CrmaError, OSError:
        raise
    except Exception as error:  # the exporter fails in many ways on a user's own module
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise CrmaError(
            f"This model cannot be exported ({cause}). A module of your own must not branch on "
            "its inputs' values, and must take a batch's size as x.shape[0], not len(x)."
        ) from error
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = BATCH
    return model


def _varied(example: Tensor, size: int) -> Tensor:
    rows, rng = example[torch.arange(size) % 2], torch.Generator().manual_seed(size)
    if example.dtype == torch.uint8:
        return torch.randint(256, rows.shape, dtype=torch.uint8, generator=rng)
    return rows + 0.1 * torch.randn(rows.shape, generator=rng) if rows.is_floating_point() else rows
