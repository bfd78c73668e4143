"""One run from end to end: read, train, label the target, and write the folder."""

import hashlib
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import safetensors.torch
import torch

from crma import auto, defaults, files, loading, overview, ranks, review, runs
from crma.blueprint import Blueprint
from crma.data.domains import Domain
from crma.data.problem import Problem
from crma.data.samples import Samples
from crma.errors import CrmaError, some
from crma.fitting import Fitting
from crma.inputs import Context, Inputs, Pixels
from crma.methods import METHODS
from crma.model import Model
from crma.progress import Reporter
from crma.reporting import findings, page
from crma.reporting.evidence import Evidence
from crma.settings import Settings
from crma.summary import summarise
from crma.survey import Survey
from crma.training import checkpoint, devices

UNLIKE = (
    "The ranks have other data or options than one another. Give all the same command and files."
)


class Reader:
    """Reads domains for runs that follow one another, and keeps what the next may need again.

    That is all decoded images, and other inputs for as long as the sources stay the same.
    """

    def __init__(self) -> None:
        self._held: dict[tuple[object, ...], Domain] = {}
        self._fitted: tuple[object, Inputs] | None = None

    def fit(self, inputs: Inputs, sources: list[Samples], context: Context) -> Inputs:
        if isinstance(inputs, Pixels):
            return inputs
        key = (inputs, [_identity(samples) for samples in sources])
        if self._fitted is None or self._fitted[0] != key:
            self._held.clear()
            self._fitted = key, inputs.fit(sources, context)
        return self._fitted[1]

    def __call__(self, domains: list[Samples], inputs: Inputs, context: Context) -> list[Domain]:
        """`inputs` are those that `fit` gave last."""
        size = inputs.size if isinstance(inputs, Pixels) else None
        keys = [(*_identity(each), size, each.levels or inputs.image_levels) for each in domains]
        new = {key: s for key, s in zip(keys, domains, strict=True) if key not in self._held}
        self._held |= zip(new, inputs.read_all([*new.values()], context), strict=True)
        held = (self._held[key] for key in keys)
        return [replace(d, samples=s, known=d.digests) for s, d in zip(domains, held, strict=True)]


def _identity(samples: Samples) -> tuple[str, int]:
    """Two domains in memory may have been given one name, so their columns tell them apart."""
    own = tuple(map(id, samples.columns.values())) if samples.in_memory else tuple(samples.ids)
    return str(samples), hash(own)


def run(
    found: Survey,
    settings: Settings,
    folder: runs.RunFolder | None,
    reporter: Reporter,
    read: Reader | None = None,
    extractor: torch.nn.Module | None = None,
    started: float | None = None,
    report: bool = True,
    samples: bool | None = None,
) -> Model:
    """Train the model, or finish or load it if `folder` has this very run.

    Where there are several ranks, all call this, and all get the first one's model.
    """
    arguments = (reporter, read or Reader(), extractor, started or time.monotonic())
    trained = _run(found, settings, None if ranks.rank() else folder, *arguments, report, samples)
    if ranks.count() > 1:
        own = trained.files() if trained else {}
        contents = {name: ranks.share(own.get(name, b"")) for name in ranks.agreed([*own])}
        trained = trained or loading.from_files(contents, settings.device, extractor)
    assert trained
    return trained


def _run(
    found: Survey,
    settings: Settings,
    folder: runs.RunFolder | None,
    reporter: Reporter,
    read: Reader,
    extractor: torch.nn.Module | None,
    started: float,
    report: bool,
    samples: bool | None,
) -> Model | None:
    """None on every rank but the first."""
    device, notes = devices.pick(settings.device), reporter.listen()
    if folder:
        folder.state({})  # before any download
    design = defaults.design(found, settings, device, own=extractor is not None)
    settings = design.settings
    # A run may move to another device, so how it uses one is no part of what identifies it.
    plan = {k: value for k, value in settings.flat().items() if k not in ("device", "graphs")}
    method = METHODS.get(settings.method)  # None for `auto`
    if method and (code := _own_code(method)):
        plan["code"] = code
    sizes = [len(each) for each in (*design.sources.values(), found.target)]
    ranks.must_be_alike([sizes, plan | {"code": None}], UNLIKE)
    if isinstance(extractor, torch.nn.Module):
        plan["extractor"] = _fingerprint(extractor)
    if folder:
        folder.must_be_open_to(plan)
    reporter.say(overview.describe(found, design, device))
    reporter.note(*overview.notes(found, design))

    context = Context(reporter, device)
    with devices.enough_memory():
        inputs = read.fit(design.inputs, list(design.sources.values()), context)
        domains = [*design.sources.values(), found.target]
        *sources, target = read(domains, inputs, context)
    own = review.SOURCE if found.labelled_rows else None
    problem = Problem(
        dict(zip(design.sources, sources, strict=True)), target, own, inputs.text_keys
    )
    plan["data"] = problem.digest()
    ranks.must_be_alike(plan["data"], UNLIKE)

    with folder.claim(plan) if folder else nullcontext() as state:
        if ranks.agreed(state) == "finished":
            if not folder:
                return None
            if samples is False and not (shown := page.stored(folder.path)).get("private"):
                page.rewrite(folder.path, page.without_samples(shown))
            if samples and "samples" not in page.stored(folder.path):
                reporter.note(
                    "To show samples in a finished run's report, run `crma report --samples`."
                )
            return _finished(folder.path, settings.device, extractor, reporter)
        reporter.note(*problem.notes(design.adapts))
        identities = inputs.identities(design.sources[own], context) if own else []
        blueprint = Blueprint(
            settings.method,
            design.architecture,
            inputs,
            problem.classes,
            problem.counts.tolist(),
            _label_type(found),
            settings.layout(),
            found.target_value,
            trained_on=dict(zip(map(str, found.labelled_rows), identities, strict=True)),
        )
        fitting = Fitting(blueprint, settings, device, extractor)
        saved = folder.checkpoint if folder else None
        outcome = (
            auto.Outcome(*fitting.train(problem.task, reporter, saved))
            if method
            else auto.train(fitting, problem.task, reporter, saved)
        )
        if ranks.rank() or not outcome:
            return None
        checked = [auto.with_estimate(each, fitting, problem.task) for each in design.findings]
        verdict, watch = outcome.judged(fitting, problem.task, checked)
        trained = Model(
            replace(blueprint, members=outcome.members), outcome.classifier, plan, watch
        )
        predictions = trained.classify(target.samples, reporter, target.chunks())
        if given := next((source for source in problem.task.sources if source.of_target), None):
            rows = [found.labelled_rows[at] for at in given.pool.rows]
            predictions = predictions.with_known(rows, given.truth.tolist())
        summary = summarise(problem, design, outcome, verdict, predictions, fitting)
        trained.records[runs.PREDICTIONS] = predictions.csv()
        if report:
            evidence = Evidence(trained, summary, problem, predictions, outcome.unadapted)
            told = [note for note in notes if note not in (each.text for each in design.findings)]
            shown = findings.gather(evidence, told, bool(samples))
            trained.records |= page.records(summary, shown)
        if summary["verdict"]["status"] == "unreliable" and not folder:  # nothing else will show it
            reporter.note(summary["verdict"]["text"])
        summary["seconds"] = round(outcome.earlier + time.monotonic() - started, 1)
        trained.records[runs.SUMMARY] = files.json_bytes(summary)
        if folder:
            folder.finish(trained.files())
    return trained


def _label_type(found: Survey) -> str:
    kinds = {source.label_type for source in found.sources.values()}
    return kinds.pop() if len(kinds) == 1 else "float" if kinds == {"int", "float"} else "str"


def _own_code(method: type) -> str | None:
    """A hash of a user's method, so that a run of an earlier draft does not pass for this one."""
    if method.__module__.startswith("crma.methods."):
        return None
    file = getattr(sys.modules.get(method.__module__), "__file__", None)
    # In a notebook there is no file, and nothing shows that the method is unchanged.
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else uuid4().hex


def _fingerprint(extractor: torch.nn.Module) -> str:
    ready = {k: v for k, v in extractor.state_dict().items() if not torch.nn.parameter.is_lazy(v)}
    weights = safetensors.torch.save(checkpoint.portable(ready))
    return hashlib.sha256(repr(extractor).encode() + weights).hexdigest()


def _finished(path: Path, device: str, extractor: Any, reporter: Reporter) -> Model:
    loaded = loading.load(path, device, extractor)
    if missing := sorted({runs.PREDICTIONS, runs.SUMMARY} - loaded.records.keys()):
        raise CrmaError(
            f"{path} holds this run's model, but not its {some(missing)}. Get the labels with "
            "`crma predict`, or train again in another folder."
        )
    reporter.say(f"{path} already holds this run, so it is left as it is.")
    return loaded
