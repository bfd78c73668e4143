"""A model as one ONNX file: its preprocessing, any frozen encoder, classifier and labels."""

import copy
import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from crma.encoders import graphs
from crma.errors import CrmaError
from crma.methods.base import Classifier
from crma.modalities import onnx_steps
from crma.modalities.onnx_inputs import InputGraph
from crma.model.decoders import Decoder
from crma.model.spec import ModelSpec
from crma.version import __version__

LARGEST = 2**31 - 1  # bytes, of any protocol buffer
BATCH = "N"
TOLERANCE = 2e-3  # of a probability, between ONNX Runtime and PyTorch


def onnx_bytes(spec: ModelSpec, classifier: Classifier, decoder: Decoder) -> bytes:
    onnx = graphs.onnx()
    input_graph = spec.preprocessor.onnx_inputs(spec.read_options)
    model = _traced(_Predictor(input_graph, classifier, decoder).eval())
    for onnx_input in input_graph.inputs:
        if onnx_input.step:
            onnx_steps.prepend(model, onnx_input.name, onnx_input.step)
    of_outputs = decoder.finish_onnx(model)
    graphs.anonymise(model)
    inputs = {onnx_input.name: onnx_input.metadata for onnx_input in input_graph.inputs}
    properties = {name: json.dumps(x) for name, x in (of_outputs | {"inputs": inputs}).items()}
    onnx.helper.set_model_props(model, properties | {"method": spec.method, "task": spec.task.name})
    model.producer_name, model.producer_version = "crma", __version__
    try:
        content = model.SerializeToString()
    except Exception:  # each implementation of protocol buffers has its own error for this
        content = b""
    if not 0 < len(content) <= LARGEST:
        raise CrmaError("The model is over ONNX's 2 GB for one file. Use a smaller --encoder.")
    return content


class _Predictor(nn.Module):
    """The part of an exported model that PyTorch can write."""

    def __init__(self, input_graph: InputGraph, classifier: Classifier, decoder: Decoder) -> None:
        super().__init__()
        self.input_graph, self.decoder = input_graph, decoder
        self.classifier = copy.deepcopy(classifier).cpu()

    def forward(self, *given: Tensor) -> Tensor:
        return self.decoder(self.classifier(self.input_graph(*given)))


def _traced(predictor: _Predictor) -> Any:
    """Return the ONNX model, once it has answered as PyTorch does at other batch sizes."""
    examples = {each.name: each.example for each in predictor.input_graph.inputs}
    try:
        shapes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in examples),)
        program = graphs.export(
            predictor, (*examples.values(),), [*examples], shapes, predictor.decoder.output_name
        )
        model = program.model_proto
        session = graphs.session(model.SerializeToString(), threads=0)
        for size in (1, 3):
            batch = {name: _varied(example, size) for name, example in examples.items()}
            (exported,) = session.run(None, {name: x.numpy() for name, x in batch.items()})
            with torch.no_grad():
                expected = predictor(*batch.values()).numpy()
                if not np.allclose(
                    exported, expected, atol=TOLERANCE * max(abs(expected).max(), 1)
                ):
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
