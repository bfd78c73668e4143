"""The parts of an exported model that PyTorch cannot write, in ONNX's own text syntax.

A frozen encoder runs in a loop, on one sample at a time, as it does in int8 in crma itself. So no
embedding depends on the rest of its batch, and no text is padded.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from crma import files
from crma.encoders import graphs
from crma.encoders.frozen import WINDOW, EncoderGraph
from crma.encoders.tokens import PAD, Tokeniser

ML = "ai.onnx.ml"
NUMBERS = """
    zero = Constant <value_int = 0> ()
    start = Constant <value_ints = [0]> ()
"""
UNIT = """
    second = Constant <value_ints = [1]> ()
    tiny = Constant <value_float = 1e-12> ()
    lengths = ReduceL2 (vectors, second)
    floored = Max (lengths, tiny)
    units = Div (vectors, floored)
"""


@dataclass(frozen=True)
class Step:
    """A graph from `given` to `made`. Its node `Encoder` stands for the whole of `encoder`."""

    graph: Any
    encoder: Any = None


def _parsed(text: str, encoder: Any = None) -> Step:
    return Step(graphs.onnx().parser.parse_graph(text), encoder)


def _loop(over: str, to: str, kind: str, body: str) -> str:
    """Stack as `to` what `body` makes `result` of each `item` along the first axis of `over`."""
    return f"""
        sizes = Shape ({over})
        times = Gather (sizes, zero)
        {to} = Loop (times, "") <body = each (int64 at, bool going) => (bool on, {kind} result) {{
            on = Identity (going)
            item = Gather ({over}, at)
            {body}
        }}>
    """


def each_image(encoder: EncoderGraph, width: int) -> Step:
    size = encoder.preparation["size"]
    body = """
        part = Unsqueeze (item, start)
        embedded = Encoder (part)
        result = Squeeze (embedded, start)
    """
    return _parsed(
        f"""images (uint8[N, {size}, {size}, 3] given) => (float[N, {width}] made) {{
            {NUMBERS} {_loop("given", "vectors", f"float[{width}]", body)} {UNIT}
            made = Identity (units)
        }}""",
        encoder.model,
    )


def _each_ids(to: str, kind: str, tokeniser: Tokeniser, body: str) -> str:
    """The same over all texts, where `body` gets each one's `ids` and their `count`."""
    marks = [*tokeniser.before, *tokeniser.after]
    unpadded = """
        real = Greater (item, pad)
        ids = Compress (item, real)
        count = Shape (ids)
    """
    return f"""
        pad = Constant <value_int = {PAD}> ()
        marks = Constant <value_ints = {[*marks, 0]}> ()
        split = Constant <value_ints = [{len(tokeniser.before)}]> ()
        last = Constant <value_ints = [{len(marks)}]> ()
        before = Slice (marks, start, split)
        after = Slice (marks, split, last)
        margin = Constant <value_ints = [0, 0, 0, 0, 0, 1]> ()
        widened = Pad (given, margin, pad)
        rows = Flatten <axis = 2> (widened)
        {_loop("rows", to, kind, unpadded + body)}
    """


def each_text(encoder: EncoderGraph, tokeniser: Tokeniser, columns: int, width: int) -> Step:
    """`Tokeniser.windows`, and the direction of the windows' mean."""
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
    return _parsed(
        f"""texts (int64[N, {columns}, L] given) => (float[N, {columns * width}] made) {{
            {NUMBERS} {_each_ids("vectors", f"float[{width}]", tokeniser, body)} {UNIT}
            shape = Constant <value_ints = [-1, {columns * width}]> ()
            made = Reshape (units, shape)
        }}""",
        encoder.model,
    )


def ends(tokeniser: Tokeniser, length: int) -> Step:
    """`Tokeniser.ends`, filled up to `length`."""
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
    return _parsed(
        f"""texts (int64[N, 1, L] given) => (int32[N, {length}] made) {{
            {NUMBERS} {_each_ids("tokens", f"int64[{length}]", tokeniser, body)}
            made = Cast <to = 6> (tokens)
        }}"""
    )


def codes(columns: Sequence[Mapping[str, int]]) -> Step:
    """From each column's words to its levels' numbers, with -1 for any other word."""
    width, helper = len(columns), graphs.onnx().helper
    step = _parsed(
        f"""categories (string[N, {width}] given) => (int64[N, {width}] made) {{
            {", ".join(f"words{at}" for at in range(width))} =
                Split <axis = 1, num_outputs = {width}> (given)
        }}"""
    )
    for at, known in enumerate(columns):
        table = {"keys_strings": [*known], "values_int64s": [*known.values()], "default_int64": -1}
        step.graph.node.append(
            helper.make_node("LabelEncoder", [f"words{at}"], [f"codes{at}"], domain=ML, **table)
        )
    joined = helper.make_node("Concat", [f"codes{at}" for at in range(width)], ["made"], axis=1)
    step.graph.node.append(joined)
    return step


def prepend(model: Any, name: str, step: Step) -> None:
    """Make the input `name` of `model` the one that `step` takes."""
    onnx, graph = graphs.onnx(), model.graph
    if step.encoder:
        _splice(step.graph, step.encoder.graph)
    made = f"{name}/made"
    _rename(graph, lambda value: made if value == name else value)
    _rename(step.graph, lambda value: name if value == "given" else f"{name}/{value}")
    next(value for value in graph.input if value.name == made).CopyFrom(step.graph.input[0])
    nodes = [*step.graph.node, *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    domains = {node.domain for each in graphs.nested(graph) for node in each.node}
    known = [onnx.helper.make_opsetid(ML, 3), *(step.encoder.opset_import if step.encoder else ())]
    missing = domains - {opset.domain for opset in model.opset_import}
    model.opset_import.extend(opset for opset in known if opset.domain in missing)


def append_labels(model: Any, classes: list[str]) -> None:
    onnx = graphs.onnx()
    tail = onnx.parser.parse_graph(
        """labels (float[N, K] probabilities) => (string[N] label, float[N] confidence) {
            likeliest = ArgMax <axis = 1, keepdims = 0> (probabilities)
            label = Gather (classes, likeliest)
            class_axis = Constant <value_ints = [1]> ()
            confidence = ReduceMax <keepdims = 0> (probabilities, class_axis)
        }"""
    )
    names = [*map(files.encode, classes)]
    stored = onnx.helper.make_tensor("classes", onnx.TensorProto.STRING, [len(names)], names)
    model.graph.initializer.append(stored)
    model.graph.node.extend(tail.node)
    model.graph.output.extend(tail.output)


def _splice(graph: Any, encoder: Any) -> None:
    for each in graphs.nested(graph):
        for at, node in enumerate(each.node):
            if node.op_type == "Encoder":
                ours = {
                    encoder.input[0].name: node.input[0],
                    encoder.output[0].name: node.output[0],
                }
                _rename(encoder, lambda value, ours=ours: ours.get(value, f"encoder/{value}"))
                nodes = [*each.node[:at], *encoder.node, *each.node[at + 1 :]]
                each.ClearField("node")
                each.node.extend(nodes)
                each.initializer.extend(encoder.initializer)
                # Without the shapes, ONNX Runtime fuses other operations than it does in crma, and
                # in int8, the difference in rounding grows from layer to layer.
                each.value_info.extend([*encoder.input, *encoder.value_info])
                return


def _rename(graph: Any, new: Callable[..., str]) -> None:
    for each in graphs.nested(graph):
        for value in (*each.input, *each.output, *each.initializer, *each.value_info):
            value.name = new(value.name)
        for node in each.node:
            node.name = ""
            for values in (node.input, node.output):
                values[:] = [value and new(value) for value in values]
