"""The last nodes of an exported model, which give the outputs that users read."""

from typing import Any

import numpy as np

from crma import files
from crma.encoders import graphs


def append_labels(
    model: Any,
    classes: list[str],
    positive: int | None,
    *,
    decision_weights: Any,
    least_confidence: float,
) -> None:
    """Add the label, which is empty below `least_confidence`, and any `positive` class's risk."""
    onnx = graphs.onnx()
    names = [*map(files.encode, [*classes, ""])]
    stored = onnx.helper.make_tensor("classes", onnx.TensorProto.STRING, [len(names)], names)
    model.graph.initializer.append(stored)
    _append(
        model,
        """labels (float[N, K] probabilities) => (string[N] label, float[N] confidence) {
            decision_scores = Mul (probabilities, decision_weights)
            label_column = ArgMax <axis = 1, keepdims = 1> (decision_scores)
            class_axis = Constant <value_ints = [1]> ()
            label_indices = Squeeze (label_column, class_axis)
            confidence_column = GatherElements <axis = 1> (probabilities, label_column)
            confidence = Squeeze (confidence_column, class_axis)
            abstains = Less (confidence, least_confidence)
            answer_indices = Where (abstains, no_label, label_indices)
            label = Gather (classes, answer_indices)
        }""",
        decision_weights=np.asarray(decision_weights, "f"),
        least_confidence=np.asarray(least_confidence, "f"),
        no_label=np.asarray(len(classes)),
    )
    if positive is not None:
        _append_column(model, "float", "probabilities", "risk", positive)


def append_values(model: Any) -> None:
    """Give a regression's three columns as three outputs."""
    (whole,) = (output.name for output in model.graph.output)
    del model.graph.output[:]
    for column, name in enumerate(("value", "low", "high")):
        _append_column(model, "double", whole, name, column)


def _append_column(model: Any, dtype: str, matrix: str, name: str, column: int) -> None:
    text = f"""column ({dtype}[N, K] {matrix}) => ({dtype}[N] {name}) {{
        {name} = Gather <axis = 1> ({matrix}, column_of_{name})
    }}"""
    _append(model, text, **{f"column_of_{name}": np.asarray(column)})


def _append(model: Any, text: str, **constants: Any) -> None:
    onnx = graphs.onnx()
    tail = onnx.parser.parse_graph(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in constants.items())
    model.graph.node.extend(tail.node)
    model.graph.output.extend(tail.output)
