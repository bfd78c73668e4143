"""The report's costly views, for which a finished run's data is read again."""

from dataclasses import replace
from typing import Any

from torch import nn

from crma import auto, defaults, files, review
from crma.blueprint import ADAPTER
from crma.checks import columns, images
from crma.data.problem import Problem
from crma.errors import CrmaError
from crma.finding import Finding
from crma.fitting import Fitting
from crma.methods import METHODS
from crma.model import Model
from crma.options import Options, ViewOptions, names
from crma.progress import Reporter
from crma.reporting import cam, findings, words
from crma.reporting.evidence import Evidence
from crma.settings import Settings
from crma.survey import survey
from crma.training import devices
from crma.training.inference import device_of


def problem(model: Model, sources: Any, target: Any, reporter: Reporter) -> Problem:
    """The run's data, from where it was unless `sources` or `target` give it."""
    made, known = model.blueprint, model.summary["data"]
    if sources is None:
        paths = {n: d["path"] for n, d in known["sources"].items() if n != review.SOURCE}
        sources = list(dict.fromkeys(paths.values())) if made.layout.domain else paths
    if target is None:
        target = made.target_value or known["target"]["path"]
    found = survey(sources, target, made.layout)
    if labels := model.plan.get("target_labels"):
        found = found.with_labels(files.as_path(labels), made.layout)
    changed = "has other samples than the run had"
    if known["target"].get("fingerprint") not in (None, review.fingerprint(found.target)):
        raise CrmaError(f"{found.target} {changed}.")
    if len(found.sources) != len(known["sources"]):
        raise CrmaError(f"The run had {len(known['sources'])} sources, not {len(found.sources)}.")
    context, uses = model.context(reporter), made.inputs.uses
    with devices.enough_memory():
        each = zip(known["sources"], found.sources.values(), strict=True)
        whole = {name: defaults.with_all(source, uses, []) for name, source in each}
        whole = columns.mended(whole, (Finding(**f) for f in model.summary.get("checks", ())))
        domains = [*whole.values(), found.target]
        if made.inputs.image_levels:
            domains, _ = images.levelled(uses, domains)
        read = made.inputs.read_all(domains, context)
    own = review.SOURCE if found.labelled_rows else None
    again = Problem(
        dict(zip(known["sources"], read, strict=False)), read[-1], own, made.inputs.text_keys
    )
    if (again.classes, again.counts.tolist()) != (made.classes, made.source_counts):
        raise CrmaError(f"A source {changed}.")
    return again


def gather(
    model: Model,
    data: Problem,
    earlier: dict[str, Any],
    reporter: Reporter,
    extractor: nn.Module | None,
) -> dict[str, Any]:
    """All findings afresh, with those that only the run itself could make kept from `earlier`."""
    predictions = model.classify(data.target.samples, reporter, data.target.chunks())
    twin = _unadapted(model, data, reporter, extractor)
    evidence = Evidence(model, model.summary, data, predictions, twin)
    samples = not earlier.get("private", True)
    notes = earlier.get("samples", {}).get("notes") or data.notes(words.adapted(model.summary))
    found = earlier | findings.gather(evidence, notes, samples)
    found["more"] = ""
    found["notes"] = max(found["notes"], earlier.get("notes", 0))
    if samples and (cams := cam.of(evidence)):
        found["samples"]["cams"] = cams
    return found


def _unadapted(
    model: Model, data: Problem, reporter: Reporter, extractor: nn.Module | None
) -> nn.Module | None:
    """The same model as far as can be, trained without the target; none if that is the model."""
    made, shared = model.blueprint, {k: v for k, v in model.plan.items() if k in names(Settings)}
    settings = Settings.of(shared | {"method": "source-only"})
    fitting = Fitting(replace(made, members={}), settings, device_of(model.method), extractor)
    if made.members and made.architecture.name == ADAPTER:
        return auto.unadapted(fitting, data.task, model.summary["auto"], reporter)
    if not words.adapted(model.summary):
        return None
    kind, options = next(
        ((m.kind, m.options) for m in made.members.values()), (made.method, model.plan)
    )
    if METHODS[kind].own_views:
        views = ViewOptions(options.get("views", "shape")).completed(settings.steps or 1)
        fitting = fitting.using("source-views", views)
    elif METHODS[kind].pools_heads():
        fitting = fitting.using("pooled", Options())
    reporter.say("Training the same network without the target, to compare with.")
    return fitting.train(data.task, reporter)[0]
