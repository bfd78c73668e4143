"""The report's costly views, for which a finished run's data is prepared again."""

from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import nn

from crma.config.method_options import ViewOptions
from crma.config.options import Options, names
from crma.config.registry import METHODS
from crma.config.settings import Settings
from crma.data.adaptation import AdaptationData
from crma.data.finding import Finding
from crma.diagnostics.checks import columns, images
from crma.errors import CrmaError
from crma.io import review
from crma.io.discovery import RawDomains, find_domains
from crma.io.label_store import LabelStore
from crma.model import reviewing
from crma.model.fit_context import FitContext
from crma.model.model import Model
from crma.pipeline import overview
from crma.pipeline.config import with_missing_columns
from crma.pipeline.prepare import adaptation_data
from crma.progress import Reporter
from crma.reporting import cam, findings, words
from crma.reporting.finished_run import FinishedRun
from crma.selection import vectors
from crma.training import devices
from crma.training.inference import device_of

CHANGED = "has other samples than the run had"


def prepare_again(model: Model, sources: Any, target: Any, reporter: Reporter) -> AdaptationData:
    """Return the run's data, from where it was unless `sources` or `target` give it."""
    summary, preprocessor = model.summary, model.spec.preprocessor
    domains = _with_its_labels(model, find_again(model, sources, target))
    by_name = zip(summary["data"]["sources"], domains.sources.values(), strict=True)
    repaired = {
        name: with_missing_columns(source, preprocessor.columns, []) for name, source in by_name
    }
    repaired = columns.repaired_sources(repaired, (Finding(**check) for check in summary["checks"]))
    raw = [*repaired.values(), domains.target]
    if preprocessor.image_levels:
        raw, _ = images.with_levels(preprocessor.columns, raw)
    with devices.explain_out_of_memory():
        read = preprocessor.read_all(raw, model.read_context(reporter))
    data = adaptation_data([*repaired], read, domains)
    if (data.task.classes, data.class_counts().tolist()) != (
        model.spec.task.classes,
        model.spec.source_counts,
    ):
        raise CrmaError(f"A source {CHANGED}.")
    return data


def gather(
    model: Model,
    data: AdaptationData,
    earlier: dict[str, Any],
    reporter: Reporter,
    extractor: nn.Module | None,
) -> dict[str, Any]:
    """Return all findings afresh, keeping from `earlier` what only the run itself could make."""
    predictions = model.classify(data.target.raw, reporter, data.target.chunks())
    unadapted = _unadapted(model, data, reporter, extractor)
    run = FinishedRun(model, model.summary, data, predictions, unadapted)
    shows_samples = not earlier.get("private", True)
    notes = earlier.get("samples", {}).get("notes")
    notes = notes or overview.data_notes(data, model.spec, adapts=words.is_adapted(model.summary))
    report = earlier | findings.gather(run, notes, shows_samples)
    report["more"] = ""
    report["notes"] = max(report["notes"], earlier.get("notes", 0))
    if shows_samples and not model.is_regression and (cams := cam.heat_maps(run)):
        report["samples"]["cams"] = cams
    return report


def source_paths(model: Model) -> dict[str, str]:
    sources = model.summary["data"]["sources"].items()
    return {name: model.located(s["path"]) for name, s in sources if name != review.TARGET_LABELS}


def find_again(model: Model, sources: Any, target: Any) -> RawDomains:
    """Return the run's sources and its target, without any labels of the target."""
    recorded, options = model.summary["data"], model.spec.read_options
    if sources is None:
        paths = source_paths(model)
        sources = list(dict.fromkeys(paths.values())) if options.domain else paths
    if target is None:
        target = model.spec.target_value or model.located(recorded["target"]["path"])
    domains = find_domains(sources, target, Settings(**asdict(options), task=model.spec.task.name))
    if recorded["target"].get("fingerprint") not in (None, review.fingerprint(domains.target)):
        raise CrmaError(f"{domains.target} {CHANGED}.")
    if len(domains.sources) != (
        n_sources := len(recorded["sources"].keys() - {review.TARGET_LABELS})
    ):
        raise CrmaError(f"The run had {n_sources} sources, not {len(domains.sources)}.")
    return domains


def _with_its_labels(model: Model, domains: RawDomains) -> RawDomains:
    """They are taken from the run itself, since their file may have grown."""
    if not model.spec.trained_on:
        return domains
    target = review.Target(domains.target.ids, review.fingerprint(domains.target), model.classes)
    with TemporaryDirectory() as scratch:
        store = LabelStore(Path(scratch), target, model.spec.read_options)
        store.add(reviewing.trained_answers(model, reviewing.stored_predictions(model)[1]))
        return domains.with_labels(store.path, model.spec.read_options)


def _unadapted(
    model: Model, data: AdaptationData, reporter: Reporter, extractor: nn.Module | None
) -> nn.Module | None:
    """Return the same model as far as can be, trained without the target, unless it was so."""
    spec, summary = model.spec, model.summary
    if spec.regression or spec.is_corrected:
        return None
    shared = {key: value for key, value in model.plan.items() if key in names(Settings)}
    settings = Settings.of(shared | {"method": "source-only", "metric": None})
    context = FitContext(
        replace(spec, members={}), settings, device_of(model.classifier), extractor, reporter
    )
    if summary["auto"] and spec.architecture.takes_vectors:
        return vectors.refit_unadapted(context, data, summary["auto"])
    if not words.is_adapted(summary):
        return None
    members = ((member.kind, member.options) for member in spec.members.values())
    method, options = next(members, (spec.method, model.plan))
    if METHODS[method].augments_itself:
        views = ViewOptions(options.get("views", "shape")).completed(settings.steps or 1)
        context = context.with_method("source-views", views)
    elif METHODS[method].pools_heads():
        context = context.with_method("pooled", Options())
    reporter.info("Training the same network without the target, to compare with.")
    return context.train(data)
