"""The inputs of an exported model, and what its user must know to fill them."""

from dataclasses import asdict, dataclass
from typing import Any

import polars as pl
import torch
from torch import Tensor

from crma.blueprint import Blueprint
from crma.data.decode import Framing
from crma.data.samples import column_key
from crma.encoders.tokens import Tokeniser
from crma.exporting import steps
from crma.inputs import Features, Inputs, Pixels, Tensors, Tokens
from crma.options import pairs
from crma.tables import cells
from crma.tables.kinds import Use

NAMES = {
    "number": "numbers",
    "category": "categories",
    "date": "dates",
    "text": "texts",
    "image": "images",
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
    "In an image of more than 8 bits, the two values of `black_and_white` become 0 and 255.",
    "vector": "float64 [N, D]: the columns' numbers side by side, with NaN where empty.",
}


@dataclass(frozen=True)
class Feed:
    name: str
    uses: list[Use]
    example: Tensor  # two samples, as the classifier's part of the graph takes them
    about: dict[str, Any]
    step: steps.Step | None = None  # what makes that from the user's input


def of(blueprint: Blueprint) -> list[Feed]:
    inputs = blueprint.inputs
    if isinstance(inputs, Features):
        kinds = dict.fromkeys(use.kind for use in inputs.uses)
        return [_of_features(kind, inputs, blueprint) for kind in kinds]
    uses, example = list(inputs.uses), inputs.example()
    if isinstance(inputs, Pixels):
        return [_feed(uses, example, asdict(Framing(inputs.size)) | _depth(inputs))]
    if isinstance(inputs, Tokens):
        tokeniser = inputs.tokeniser()
        length = min(inputs.length, tokeniser.longest)
        return [_feed(uses, example[:, :length], tokeniser.about, steps.ends(tokeniser, length))]
    assert isinstance(inputs, Tensors)
    how = f"{inputs.dtype} {['N', *inputs.shape]}: the arrays as they are.".replace("'", "")
    return [Feed("arrays", uses, example, {"how": how})]


def _feed(
    uses: list[Use], example: Tensor, about: dict[str, Any], step: steps.Step | None = None
) -> Feed:
    known = {"how": HOW[uses[0].kind], "columns": [use.name for use in uses]}
    known |= {"empty": cells.EMPTY} if uses[0].kind == "text" else {}
    return Feed(NAMES[uses[0].kind], uses, example, known | about, step)


def _depth(inputs: Inputs) -> dict[str, Any]:
    return {"black_and_white": inputs.image_levels or (0, 2**16 - 1)}


def _of_features(kind: str, inputs: Features, blueprint: Blueprint) -> Feed:
    places = {use: place for use, place in inputs.places().items() if use.kind == kind}
    uses, widths = list(places), [place.stop - place.start for place in places.values()]
    if kind in inputs.encoders:
        graph = inputs.encoders[kind].graph()
        if kind == "image":
            about, step = graph.preparation | _depth(inputs), steps.each_image(graph, widths[0])
        else:
            tokeniser = Tokeniser(**graph.preparation)
            about, step = tokeniser.about, steps.each_text(graph, tokeniser, len(uses), widths[0])
        return _feed(uses, torch.randn(2, sum(widths)) / widths[0] ** 0.5, about, step)
    if kind == "category":
        codes = [_codes(inputs.levels[use.key], stand_ins(blueprint, use)) for use in uses]
        about = {"levels": [inputs.levels[use.key] for use in uses]}
        return _feed(uses, torch.zeros(2, len(uses), dtype=torch.int64), about, steps.codes(codes))
    width = sum(widths) if kind == "vector" else len(uses)
    about = {"widths": widths} if kind == "vector" else {}
    return _feed(uses, torch.randn(2, width, dtype=torch.float64), about)


def stand_ins(blueprint: Blueprint, use: Use) -> list[str]:
    """The values that --missing gave for a column."""
    return [value for name, value in pairs(blueprint.layout.missing) if column_key(name) == use.key]


def _codes(levels: list[str], missing: list[str]) -> dict[str, int]:
    """Each level's number, under every usual spelling that `crma predict` would take for it."""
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
