"""The inputs of an exported model, and what its user must know to fill them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor, nn

from crma.data.batches import as_inputs
from crma.data.raw import Levels
from crma.io.tables import cells
from crma.io.tables.kinds import ColumnSpec
from crma.modalities.onnx_steps import Step

NAMES = {
    "number": "numbers",
    "category": "categories",
    "date": "dates",
    "text": "texts",
    "image": "images",
    "signal": "signals",
    "vector": "vectors",
}
HOW = {
    "number": "float64 [N, columns], with NaN where empty.",
    "category": "string [N, columns]: each cell stripped, in lower case and in the form NFKC.",
    "date": "float64 [N, columns]: days since 1970-01-01 by the clock as written; NaN where empty.",
    "text": "int64 [N, columns, L]: the tokeniser's ids for each whole text, with no special "
    "tokens, filled up with -1. Strip the text, put it in the form NFC, and if `lower`, in lower "
    "case. A cell that in lower case is among `empty` is an empty text.",
    "image": "uint8 [N, size, size, 3]: RGB, turned upright, laid on white, and resized with "
    "`interpolation`. If `crop` is set, only a central square of that share of the shorter side. "
    "In an image of more than 8 bits, the two values of `black_and_white` become 0 and 255. "
    "A model of other bands takes them all, in their order, on the last axis.",
    "signal": "float32 [N, channels, length]: those `channels` in that order, with any gap bridged "
    "and with NaN after a shorter signal's end. Sound is the mean of a file's channels, at `rate`.",
    "vector": "float64 [N, D]: the columns' numbers side by side, with NaN where empty.",
}


@dataclass(frozen=True)
class OnnxInput:
    name: str
    columns: Sequence[ColumnSpec]
    example: Tensor  # two samples, as `InputGraph` takes them
    metadata: dict[str, Any]
    step: Step | None = None  # what makes those from the user's input

    @classmethod
    def of(
        cls,
        columns: Sequence[ColumnSpec],
        example: Tensor,
        metadata: dict[str, Any],
        step: Step | None = None,
    ) -> Self:
        """Return the input for columns of one kind."""
        kind = columns[0].kind
        common = {"how": HOW[kind], "columns": [column.name for column in columns]}
        common |= {"empty": cells.EMPTY} if kind == "text" else {}
        return cls(NAMES[kind], columns, example, common | metadata, step)


class InputGraph(nn.Module):
    """From a tensor for each of the `inputs` to the batch that the classifier takes."""

    def __init__(self, inputs: list[OnnxInput]) -> None:
        super().__init__()
        self.inputs = inputs

    def forward(self, *given: Tensor) -> Tensor:
        return as_inputs(given[0])


def depth_metadata(levels: Levels | None) -> dict[str, Any]:
    return {"black_and_white": levels or (0, 2**16 - 1)}
