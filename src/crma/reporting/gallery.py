"""The target's samples that a reader should look at: the surest, the doubtful and the changed."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from PIL import Image

from crma.data.domain import Indices, rank_in_class
from crma.io.decode import Framing, decode_all
from crma.io.tables import values
from crma.reporting.evidence import Evidence

IMAGES, ROWS = 12, 6  # in a gallery
SIDE = 128  # pixels, of a thumbnail
CELLS, CHARACTERS = 6, 280  # shown of a row, and of a cell


def chosen(evidence: Evidence, most: int) -> dict[str, Indices]:
    """Rows of the target, for each gallery."""
    confidence, rows = evidence.predictions.confidence, evidence.shuffled
    rising = rows[np.argsort(confidence[rows], kind="stable")]
    found = {"sure": varied(rising[::-1], evidence.labels), "unsure": rising}
    if evidence.earlier is not None:
        changed = evidence.rows[evidence.earlier != evidence.labels[evidence.rows]]
        found["changed"] = varied(changed[np.argsort(-confidence[changed])], evidence.labels)
    if (flags := evidence.predictions.unfamiliar) is not None:
        found["unfamiliar"] = rows[flags[rows]]
    return {name: own[:most] for name, own in found.items()}


def varied(rows: Indices, labels: Indices) -> Indices:
    """The first row of each class, then the second of each, and so on."""
    return rows[np.argsort(rank_in_class(labels[rows]), kind="stable")]


def of(evidence: Evidence, first: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    """A row shows its texts, and then the columns that are named `first`."""
    inputs, target = evidence.model.spec.preprocessor, evidence.data.target.raw
    pictured = any(use.kind == "image" for use in inputs.columns)
    order = {name: at for at, name in enumerate(first)}
    uses = sorted(inputs.columns, key=lambda u: (u.kind != "text", order.get(u.name, len(order))))
    keys = {use.name: inputs.key(target, use) for use in uses[:CELLS] if use.kind != "image"}
    earlier = (
        {} if evidence.earlier is None else dict(zip(evidence.rows, evidence.earlier, strict=True))
    )
    classes = evidence.data.task.classes

    def card(row: int) -> dict[str, Any]:
        label, own = evidence.labels[row], {name: target.columns[key] for name, key in keys.items()}
        cells = {n: values.texts(c[[row]])[0] for n, c in own.items() if isinstance(c, pl.Series)}
        return {
            "id": target.ids[row],
            "label": classes[label],
            "confidence": float(evidence.predictions.probabilities[row, label]),
            "was": classes[earlier[row]] if earlier.get(row, label) != label else None,
            "cells": {n: c[:CHARACTERS] + "…" * (len(c) > CHARACTERS) for n, c in cells.items()},
            "image": jpeg(pixels(evidence, row, Framing(SIDE))) if pictured else None,
        }

    galleries = chosen(evidence, IMAGES if pictured else ROWS)
    return {name: [*map(card, rows.tolist())] for name, rows in galleries.items()}


def pixels(evidence: Evidence, row: int, framing: Framing) -> NDArray[np.uint8]:
    inputs, target = evidence.model.spec.preprocessor, evidence.data.target
    if inputs.gives_pixels:
        return target.values[row]  # as the network has it
    use = next(use for use in inputs.columns if use.kind == "image")
    return decode_all(inputs.items(target.raw.take(np.array([row])), use), framing).values[0]


def jpeg(image: NDArray[np.uint8]) -> str:
    """A thumbnail in base 64. It is made from pixels, so it has none of a file's metadata."""
    content = io.BytesIO()
    Image.fromarray(image).resize((SIDE, SIDE)).save(content, "JPEG", quality=80)
    return base64.b64encode(content.getvalue()).decode()
