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
    result = vectors.fit(context.for_trial().with_method("auto", QUICK), data)
    value = round(result.assess(context, data).estimate.value, 4)
    shown = f"{min(value, HIGHEST_SHOWN):.0%}"
    text = f"{finding.text} Without it, a plain model would score an estimated {shown}."
    return replace(finding, text=text, estimate_without=value)
