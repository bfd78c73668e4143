"""A run in four steps: prepare the data, fit a model, assess it, and write the folder."""

import time
from contextlib import nullcontext
from dataclasses import replace

from torch import nn

from crma import ranks
from crma.config.settings import Settings
from crma.io.discovery import RawDomains
from crma.io.run_folder import RunFolder
from crma.model import loading
from crma.model.model import Model
from crma.pipeline import assess, config, fit, overview, plans, prepare, write
from crma.pipeline.prepare import DataCache
from crma.progress import Reporter

__all__ = ["DataCache", "run"]


def run(
    domains: RawDomains,
    settings: Settings,
    *,
    reporter: Reporter,
    folder: RunFolder | None = None,
    cache: DataCache | None = None,
    extractor: nn.Module | None = None,
    started: float | None = None,
    report: bool = True,
    samples: bool | None = None,
) -> Model:
    """Train the model, or finish or load it if `folder` has this very run.

    Where there are several ranks, all call this, and all get the first one's model.
    """
    started, notes = started or time.monotonic(), reporter.collect_notes()
    folder = None if ranks.rank() else folder
    if folder:
        folder.state({})  # A folder that holds other files is refused before any download.
    resolved = config.resolve(domains, settings, extractor)
    plan = plans.of_settings(resolved)
    if folder:
        folder.check_available(plan)
    reporter.info(overview.describe(resolved))
    reporter.note(*overview.notes(resolved))

    context, data = prepare.prepare(resolved, reporter, cache or DataCache())
    plan, model = plans.with_data(plan, data), None
    with folder.claim(plan) if folder else nullcontext() as state:
        if ranks.broadcast(state) == "finished":
            model = write.reopen(folder.path, context, samples=samples) if folder else None
        else:
            reporter.note(*overview.data_notes(data, context.spec, adapts=resolved.adapts))
            result = fit.fit(
                replace(context, checkpoint=folder.checkpoint if folder else None), data
            )
            if result and not ranks.rank():
                finished = assess.assess(
                    result, data, context=context, resolved=resolved, plan=plan
                )
                model = write.write(
                    finished,
                    folder,
                    reporter,
                    notes=notes,
                    started=started,
                    report=report,
                    samples=samples,
                )
    if ranks.world_size() > 1:
        files = model.files() if model else {}
        shared = {
            name: ranks.broadcast_bytes(files.get(name, b"")) for name in ranks.broadcast([*files])
        }
        model = model or loading.from_files(shared, settings.device, extractor)
    assert model
    return model
