"""Arrays as they were given, for a user's own extractor. Without one they are a table."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from crma.config.settings import ReadOptions
from crma.data.domain import Chunk
from crma.data.raw import RawDomain
from crma.errors import CrmaError
from crma.modalities.base import Choice, Preprocessor, ReadContext, Request
from crma.modalities.onnx_inputs import InputGraph, OnnxInput
from crma.nn.architecture import CUSTOM, Architecture


@dataclass(frozen=True)
class ArrayPreprocessor(Preprocessor):
    kind = "tensors"
    shape: list[int]
    dtype: str  # float32, or int64 for indices

    @classmethod
    def recognise(cls, request: Request) -> Choice | None:
        if not (request.has_extractor and request.is_only("vector")):
            return None
        request.refuse("your extractor takes the arrays as they are", "encoder", "image_size")
        columns, first = request.columns, request.sources[0]
        array = first.columns[Preprocessor(columns).key(first, columns[0])]
        dtype = "int64" if np.issubdtype(array.dtype, np.signedinteger) else "float32"
        preprocessor = cls(columns, list(array.shape[1:]), dtype)
        return Choice(request.settings, preprocessor, Architecture(CUSTOM))

    def transform(self, raw: RawDomain, context: ReadContext) -> Iterator[Chunk]:
        array = raw.columns[self.key(raw, self.columns[0])]
        if list(getattr(array, "shape", [0])[1:]) != self.shape:
            raise CrmaError(f"Each sample of {raw} must be an array of shape {self.shape}.")
        if not np.isfinite(array).all():
            raise CrmaError(f"{raw} has NaN or infinite values. Fill them in for the extractor.")
        yield Chunk(np.require(array, self.dtype, ["C", "W"]), {})

    def example(self) -> Tensor:
        return torch.from_numpy(np.zeros((2, *self.shape), self.dtype))

    def onnx_inputs(self, read_options: ReadOptions) -> InputGraph:
        how = f"{self.dtype} [{', '.join(map(str, ['N', *self.shape]))}]: the arrays as they are."
        return InputGraph([OnnxInput("arrays", self.columns, self.example(), {"how": how})])
