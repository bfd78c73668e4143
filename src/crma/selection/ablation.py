"""The estimate of a model that does without some columns."""

from dataclasses import replace

import numpy as np

from crma.config.method_options import AutoOptions
from crma.data.adaptation import AdaptationData
from crma.data.finding import Finding
from crma.diagnostics.verdict import HIGHEST_SHOWN
from crma.modalities import TablePreprocessor
from crma.model.fit_context import FitContext
from crma.selection import vectors
from crma.selection.regression import fit as regression

QUICK = AutoOptions(only="kernel")  # One good candidate takes a small part of a run's time.


def with_estimate(finding: Finding, context: FitContext, data: AdaptationData) -> Finding:
    """If the finding is of columns that may give the label away, add the estimate without them."""
    table = context.preprocessor
    if finding.check != "leak" or not isinstance(table, TablePreprocessor):
        return finding
    mask = np.ones(sum(table.widths), np.float32)
    for column, place in table.column_slices().items():
        mask[place] = column.name not in finding.columns
    *sources, target = (replace(d, values=d.values * mask) for d in (*data.sources, data.target))
    data = replace(data, sources=sources, target=target)
    trial = context.for_trial().with_method("auto", QUICK)
    if context.spec.regression:
        result = regression.fit(trial.with_method("auto", AutoOptions(only="ridge")), data)
        value = result.assess(context, data).estimate.value
        shown = context.metric.shown(value)
    else:
        value = round(vectors.fit(trial, data).assess(context, data).estimate.value, 4)
        shown = context.metric.shown(min(value, HIGHEST_SHOWN))
    text = f"{finding.text} Without it, a plain model would score an estimated {shown}."
    return replace(finding, text=text, estimate_without=value)
