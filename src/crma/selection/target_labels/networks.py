"""A network trains on the target's labels as one more source, but for some that then score it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from crma.data.adaptation import AdaptationData
from crma.data.purposes import CORRECT, MEASURE
from crma.diagnostics.measurement import HeldOutLabels
from crma.errors import plural
from crma.model.fit_context import FitContext
from crma.selection.result import FitResult
from crma.training.inference import probabilities

LEAST_HELD_OUT, MOST_HELD_OUT = 10, 500


def fit(
    context: FitContext,
    data: AdaptationData,
    train: Callable[[FitContext, AdaptationData], FitResult],
) -> FitResult:
    if not (labelled := data.target_labels):
        return train(context, data)
    sources, rows = data.without_target_labels(), labelled.rows
    is_new, purposes = sources.class_counts().sum(0)[labelled.y] == 0, labelled.purposes[rows]
    held_out = rows[purposes == MEASURE][::2][:MOST_HELD_OUT]
    held_out = held_out if len(held_out) >= LEAST_HELD_OUT else rows[:0]
    # As a source, corrections would teach the network that the target is made of its errors.
    is_trained_on = ~np.isin(rows, held_out) & ((purposes != CORRECT) | is_new)
    is_trained_on |= is_new & ~np.isin(labelled.y, labelled.y[is_trained_on])
    held_out, taught = np.setdiff1d(held_out, rows[is_trained_on]), rows[is_trained_on]
    with_labels = [labelled.subset(taught) if s is labelled else s for s in data.sources]
    trained_on = replace(data, sources=with_labels) if len(taught) else sources
    result = train(context, trained_on)
    result = replace(result, source_counts=trained_on.class_counts().tolist())
    if not len(held_out):
        return result
    batch_size = context.preprocessor.inference_batch_size
    outputs = probabilities(result.classifier, labelled.values[held_out], batch_size)
    remark = f"Its training left out {plural(len(held_out), 'random target label')}, to score it."
    return replace(
        result,
        remarks=[*result.remarks, remark],
        held_out_labels=HeldOutLabels(labelled.labels[held_out], outputs, held_out >= 0),
    )
