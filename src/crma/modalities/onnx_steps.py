"""The parts of an exported model that PyTorch cannot write, in ONNX's own text syntax.

A frozen encoder runs in a loop, on one sample at a time, as it does in int8 in crma itself. So no
embedding depends on the rest of its batch, and no text is padded.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from crma.encoders import graphs
from crma.encoders.frozen import WINDOW, EncoderGraph
from crma.encoders.tokens import PAD, Tokeniser

ML = "ai.onnx.ml"
CONSTANTS = """
    zero = Constant <value_int = 0> ()
    start = Constant <value_ints = [0]> ()
"""
NORMALISE = """
    second = Constant <value_ints = [1]> ()
    tiny = Constant <value_float = 1e-12> ()
    lengths = ReduceL2 (vectors, second)
    floored = Max (lengths, tiny)
    units = Div (vectors, floored)
"""


@dataclass(frozen=True)
class Step:
    """A graph with the input `given` and the output `made`. Its `Encoder` node runs `encoder`."""

    graph: Any
    encoder: Any = None


def _parse_step(text: str, encoder: Any = None) -> Step:
    return Step(graphs.onnx().parser.parse_graph(text), encoder)


def _loop(over: str, out: str, dtype: str, body: str) -> str:
    """Return a loop whose `body` maps each `item` of `over` to a `result`, stacked as `out`."""
    return f"""
        sizes = Shape ({over})
        times = Gather (sizes, zero)
        {out} = Loop (times, "") <body = each (int64 at, bool going) => (bool on, {dtype} result) {{
            on = Identity (going)
            item = Gather ({over}, at)
            {body}
        }}>
    """


def embed_images(encoder: EncoderGraph, width: int) -> Step:
    size = encoder.preparation["size"]
    body = """
        part = Unsqueeze (item, start)
        embedded = Encoder (part)
        result = Squeeze (embedded, start)
    """
    return _parse_step(
        f"""images (uint8[N, {size}, {size}, 3] given) => (float[N, {width}] made) {{
            {CONSTANTS} {_loop("given", "vectors", f"float[{width}]", body)} {NORMALISE}
            made = Identity (units)
        }}""",
        encoder.model,
    )


def _text_loop(out: str, dtype: str, tokeniser: Tokeniser, body: str) -> str:
    """Return a loop over all texts, whose `body` gets the unpadded `ids` and their `count`."""
    special = [*tokeniser.before, *tokeniser.after]
    unpadded = """
        real = Greater (item, pad)
        ids = Compress (item, real)
        count = Shape (ids)
    """
    return f"""
        pad = Constant <value_int = {PAD}> ()
        marks = Constant <value_ints = {[*special, 0]}> ()
        split = Constant <value_ints = [{len(tokeniser.before)}]> ()
        last = Constant <value_ints = [{len(special)}]> ()
        before = Slice (marks, start, split)
        after = Slice (marks, split, last)
        margin = Constant <value_ints = [0, 0, 0, 0, 0, 1]> ()
        widened = Pad (given, margin, pad)
        rows = Flatten <axis = 2> (widened)
        {_loop("rows", out, dtype, unpadded + body)}
    """


def embed_texts(encoder: EncoderGraph, tokeniser: Tokeniser, columns: int, width: int) -> Step:
    """Return a step that splits texts as `Tokeniser.windows` does, and averages the embeddings."""
    body = f"""
        one = Constant <value_ints = [1]> ()
        room = Constant <value_ints = [{tokeniser.room(WINDOW)}]> ()
        short = Sub (room, one)
        rounded = Add (count, short)
        needed = Div (rounded, room)
        windows = Max (needed, one)
        least = Div (count, windows)
        longer = Mod (count, windows)
        turns = Squeeze (windows, start)
        parts = Loop (turns, "") <body = window (int64 w, bool more) => (bool still, float[1, {width}] embedded) {{
            still = Identity (more)
            next = Add (w, one)
            even_from = Mul (w, least)
            even_to = Mul (next, least)
            extra_from = Min (w, longer)
            extra_to = Min (next, longer)
            from = Add (even_from, extra_from)
            to = Add (even_to, extra_to)
            inside = Slice (ids, from, to)
            framed = Concat <axis = 0> (before, inside, after)
            part = Unsqueeze (framed, start)
            embedded = Encoder (part)
        }}>
        axes = Constant <value_ints = [0, 1]> ()
        result = ReduceMean <keepdims = 0> (parts, axes)
    """  # noqa: E501
    return _parse_step(
        f"""texts (int64[N, {columns}, L] given) => (float[N, {columns * width}] made) {{
            {CONSTANTS} {_text_loop("vectors", f"float[{width}]", tokeniser, body)} {NORMALISE}
            shape = Constant <value_ints = [-1, {columns * width}]> ()
            made = Reshape (units, shape)
        }}""",
        encoder.model,
    )


def truncate_texts(tokeniser: Tokeniser, length: int) -> Step:
    """Return a step that shortens texts as `Tokeniser.ends` does, and pads them to `length`."""
    room = tokeniser.room(length)
    body = f"""
        half = Constant <value_ints = [{room // 2}]> ()
        rest = Constant <value_ints = [{room - room // 2}]> ()
        head = Slice (ids, start, half)
        late = Sub (count, rest)
        from = Max (late, half)
        tail = Slice (ids, from, count)
        filler = Constant <value_ints = {[PAD] * length}> ()
        framed = Concat <axis = 0> (before, head, tail, after, filler)
        length = Constant <value_ints = [{length}]> ()
        result = Slice (framed, start, length)
    """
    return _parse_step(
        f"""texts (int64[N, 1, L] given) => (int32[N, {length}] made) {{
            {CONSTANTS} {_text_loop("tokens", f"int64[{length}]", tokeniser, body)}
            made = Cast <to = 6> (tokens)
        }}"""
    )


def encode_categories(columns: Sequence[Mapping[str, int]]) -> Step:
    """Return a step that maps each column's categories to their codes, and unknown ones to -1."""
    width, helper = len(columns), graphs.onnx().helper
    step = _parse_step(
        f"""categories (string[N, {width}] given) => (int64[N, {width}] made) {{
            {", ".join(f"words{i}" for i in range(width))} =
                Split <axis = 1, num_outputs = {width}> (given)
        }}"""
    )
    for i, levels in enumerate(columns):
        table = {
            "keys_strings": [*levels],
            "values_int64s": [*levels.values()],
            "default_int64": -1,
        }
        step.graph.node.append(
            helper.make_node("LabelEncoder", [f"words{i}"], [f"codes{i}"], domain=ML, **table)
        )
    joined = helper.make_node("Concat", [f"codes{i}" for i in range(width)], ["made"], axis=1)
    step.graph.node.append(joined)
    return step


def prepend(model: Any, name: str, step: Step) -> None:
    """Insert `step` before the input `name` of `model`, so that the step's input replaces it."""
    onnx, graph = graphs.onnx(), model.graph
    if step.encoder:
        _splice(step.graph, step.encoder.graph)
    step_output = f"{name}/made"
    _rename(graph, lambda value: step_output if value == name else value)
    _rename(step.graph, lambda value: name if value == "given" else f"{name}/{value}")
    next(value for value in graph.input if value.name == step_output).CopyFrom(step.graph.input[0])
    nodes = [*step.graph.node, *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    domains = {node.domain for subgraph in graphs.nested(graph) for node in subgraph.node}
    encoder_opsets = step.encoder.opset_import if step.encoder else ()
    opsets = [onnx.helper.make_opsetid(ML, 3), *encoder_opsets]
    missing = domains - {opset.domain for opset in model.opset_import}
    model.opset_import.extend(opset for opset in opsets if opset.domain in missing)


def _splice(graph: Any, encoder: Any) -> None:
    for subgraph in graphs.nested(graph):
        for i, node in enumerate(subgraph.node):
            if node.op_type == "Encoder":
                wired = {encoder.input[0].name: node.input[0]}
                wired[encoder.output[0].name] = node.output[0]
                _rename(encoder, lambda value, wired=wired: wired.get(value, f"encoder/{value}"))
                nodes = [*subgraph.node[:i], *encoder.node, *subgraph.node[i + 1 :]]
                subgraph.ClearField("node")
                subgraph.node.extend(nodes)
                subgraph.initializer.extend(encoder.initializer)
                # Without the shapes, ONNX Runtime fuses other operations than it does in crma, and
                # in int8, the difference in rounding grows from layer to layer.
                subgraph.value_info.extend([*encoder.input, *encoder.value_info])
                return


def _rename(graph: Any, rename: Callable[..., str]) -> None:
    for subgraph in graphs.nested(graph):
        for value in (
            *subgraph.input,
            *subgraph.output,
            *subgraph.initializer,
            *subgraph.value_info,
        ):
            value.name = rename(value.name)
        for node in subgraph.node:
            node.name = ""
            for values in (node.input, node.output):
                values[:] = [value and rename(value) for value in values]
