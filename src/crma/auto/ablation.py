"""The estimate of a model that does without some columns."""

from dataclasses import replace

import numpy as np

from crma import ranks
from crma.auto import vectors
from crma.data.batches import Pool
from crma.data.task import Task
from crma.finding import Finding
from crma.fitting import Fitting
from crma.inputs import Features
from crma.options import AutoOptions
from crma.progress import Reporter

QUICK = AutoOptions(only="kernel")  # One good candidate takes a small part of a run's time.


def with_estimate(finding: Finding, fitting: Fitting, task: Task) -> Finding:
    """If the finding is of columns that may give the label away, add the estimate without them."""
    inputs = fitting.blueprint.inputs
    if finding.check != "leak" or not isinstance(inputs, Features):
        return finding
    kept = np.ones(sum(inputs.widths), np.float32)
    for use, place in inputs.places().items():
        kept[place] = use.name not in finding.columns

    def without(pool: Pool) -> Pool:
        return Pool(pool.values * kept, pool.rows)

    sources = [replace(source, pool=without(source.pool)) for source in task.sources]
    task = replace(task, sources=sources, target=without(task.target))
    with ranks.alone():
        outcome = vectors.train(fitting.using("auto", QUICK), task, Reporter(quiet=True), None)
    value = outcome.judged(fitting, task)[0].interval()["value"]
    text = (
        f"{finding.text} Without it, a plain model would score an estimated {min(value, 0.99):.0%}."
    )
    return replace(finding, text=text, estimate_without=value)
