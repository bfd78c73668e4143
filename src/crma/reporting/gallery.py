"""Choose target samples to show: the most and least confident, the changed and the unfamiliar."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from PIL import Image

from crma.data.domain import Indices, rank_in_class
from crma.io import bands
from crma.io.decode import Framing, decode_all
from crma.io.predictions import NumericPredictions
from crma.io.tables import values
from crma.modalities.signal import SignalPreprocessor
from crma.reporting.finished_run import FinishedRun
from crma.reporting.measured import SIZE

PICTURED = ("image", "signal")
IMAGES, ROWS = 12, 6  # Each gallery fills two lines of the page.
SIDE, JPEG_QUALITY = 128, 80  # A thumbnail takes a few kB, so that the page can be emailed.
CELLS, CHARACTERS = 6, 280  # No more of a row, and of a cell, fits on a card.


def chosen(run: FinishedRun, most: int) -> dict[str, Indices]:
    """Return the target's rows for each gallery."""
    if isinstance(run.predictions, NumericPredictions):
        ordered = run.shuffled[np.argsort(run.predictions.values[run.shuffled], kind="stable")]
        return {"lowest": ordered[:most], "highest": ordered[::-1][:most]}
    confidence, rows = run.predictions.confidence, run.shuffled
    rising = rows[np.argsort(confidence[rows], kind="stable")]
    ranked = {"sure": varied(rising[::-1], run.labels), "unsure": rising}
    if run.unadapted_labels is not None:
        changed = run.rows[run.unadapted_labels != run.labels[run.rows]]
        ranked["changed"] = varied(changed[np.argsort(-confidence[changed])], run.labels)
    if (flags := run.predictions.unfamiliar) is not None:
        ranked["unfamiliar"] = rows[flags[rows]]
    return {name: ranking[:most] for name, ranking in ranked.items()}


def varied(rows: Indices, labels: Indices) -> Indices:
    """Return the first row of each class, then the second of each, and so on."""
    return rows[np.argsort(rank_in_class(labels[rows]), kind="stable")]


def galleries(run: FinishedRun, first: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    """Return each gallery's cards. A card shows a row's texts, and then the columns in `first`."""
    preprocessor, target = run.preprocessor, run.data.target.raw
    classes, labels_before = run.data.task.classes, run.unadapted_labels
    has_images = any(spec.kind in PICTURED for spec in preprocessor.columns)
    rank = {name: index for index, name in enumerate(first)}
    specs = sorted(preprocessor.columns, key=lambda s: (s.kind != "text", rank.get(s.name, np.inf)))
    keys = {s.name: preprocessor.key(target, s) for s in specs[:CELLS] if s.kind not in PICTURED}
    columns = {name: target.columns[key] for name, key in keys.items()}
    series = {name: column for name, column in columns.items() if isinstance(column, pl.Series)}
    before = {} if labels_before is None else dict(zip(run.rows, labels_before, strict=True))

    def card(row: int) -> dict[str, Any]:
        label, predictions = run.labels[row], run.predictions
        if isinstance(predictions, NumericPredictions):
            value, low, high = map(SIZE, (predictions.values[row], *predictions.intervals[row]))
            answer: dict[str, Any] = {"label": value, "interval": f"({low} to {high})"}
        else:
            answer = {
                "label": classes[label],
                "confidence": float(predictions.probabilities[row, label]),
            }
        cells = {name: values.texts(column[[row]])[0] for name, column in series.items()}
        return {
            "id": target.ids[row],
            **answer,
            "was": classes[before[row]] if before.get(row, label) != label else None,
            "cells": {n: c[:CHARACTERS] + "…" * (len(c) > CHARACTERS) for n, c in cells.items()},
            "image": jpeg(pixels(run, row, Framing(SIDE))) if has_images else None,
        }

    by_gallery = chosen(run, IMAGES if has_images else ROWS)
    return {name: [*map(card, rows.tolist())] for name, rows in by_gallery.items()}


def pixels(run: FinishedRun, row: int, framing: Framing) -> NDArray[np.uint8]:
    preprocessor, target = run.preprocessor, run.data.target
    if isinstance(preprocessor, SignalPreprocessor):
        return preprocessor.plot(target.raw, row, (framing.size, framing.size))
    if preprocessor.gives_pixels:
        return target.values[row]  # as the network has it
    spec = next(spec for spec in preprocessor.columns if spec.kind == "image")
    return decode_all(preprocessor.items(target.raw.take(np.array([row])), spec), framing).values[0]


def jpeg(image: NDArray[np.uint8]) -> str:
    """Return a thumbnail in base 64. It is made from pixels, so it has no file's metadata."""
    content = io.BytesIO()
    Image.fromarray(bands.shown(image)).resize((SIDE, SIDE)).save(
        content, "JPEG", quality=JPEG_QUALITY
    )
    return base64.b64encode(content.getvalue()).decode()
