"""Exporting PyTorch modules to ONNX graphs, and running those graphs."""

import contextlib
import io
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from crma.errors import import_extra

OPSET = 20


def onnx() -> Any:
    import_extra("onnxscript", "onnx")  # which PyTorch's exporter needs
    return import_extra("onnx", "onnx")


def runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # its builds report to Microsoft otherwise
    return import_extra("onnxruntime", "onnx")


def options(threads: int) -> Any:
    """Return the options for a session on `threads` threads, or on all if that is 0."""
    settings = runtime().SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 4
    return settings


def session(model: Path | bytes, threads: int) -> Any:
    return runtime().InferenceSession(model, options(threads), providers=["CPUExecutionProvider"])


def export(
    module: nn.Module,
    examples: tuple[Tensor, ...],
    names: Sequence[str],
    dynamic: Any,
    output: str = "output",
) -> Any:
    """Export a module, and return PyTorch's `ONNXProgram`."""
    onnx()
    with silence(), torch.no_grad():
        return torch.onnx.export(
            module.eval(),
            examples,
            input_names=names,
            output_names=[output],
            dynamic_shapes=dynamic,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )


def export_unbatched(module: nn.Module, example: Tensor) -> Any:
    """Export an encoder of one image or, if `example` has two axes, of one row of tokens."""
    dynamic = ({1: torch.export.Dim.AUTO},) if example.ndim == 2 else None
    return export(module, (example,), ["input"], dynamic)


def nested(graph: Any) -> Iterator[Any]:
    """Yield a graph, and the subgraphs of its loops and branches."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nested(attribute.g)


def anonymise(model: Any) -> None:
    """Drop the exporter's stack traces, which name folders on this machine."""
    for graph in nested(model.graph):
        for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
            part.ClearField("metadata_props")
            part.ClearField("doc_string")


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """Hide the exporter's and the quantiser's warnings, which no user can act on."""
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(sink),
            contextlib.redirect_stderr(sink),
        ):
            yield
    finally:
        logging.disable(level)
