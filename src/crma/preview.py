"""A dry run: what a run would do, and how long it would take. Nothing is downloaded or trained."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from crma import auto, defaults, overview, review
from crma.blueprint import Blueprint
from crma.data.domains import Domain
from crma.data.problem import Problem
from crma.data.samples import Samples
from crma.data.task import Task
from crma.defaults import Design
from crma.encoders import hub, int8
from crma.encoders.frozen import Frozen
from crma.encoders.hub import Published
from crma.finding import Finding
from crma.fitting import Fitting
from crma.inputs import Context, Features, Inputs, Pixels
from crma.progress import Reporter
from crma.settings import Settings
from crma.survey import Survey
from crma.training import devices

# What the default encoders cost, for when they cannot be timed: operations for an image or for a
# character, and their width. With the rest of its work, int8 runs at about 1.5 times the rate of a
# plain product of matrices, and fp32 at 0.7 times.
NOMINAL = {defaults.PHOTO_ENCODER: (1.8e10, 768), defaults.TEXT_ENCODER: (1.3e7, 384)}
OF_PEAK = {"int8": 1.5, "fp32": 0.7}
CONVERSION = 4e12  # to int8 takes about as long as this many operations


@dataclass(frozen=True)
class Preview:
    """What `crma.adapt(..., dry_run=True)` returns."""

    description: str
    sources: list[str]
    classes: dict[str, list[int]]  # each class's samples in each source
    columns: dict[str, str]  # each column's kind, or `unused`
    seconds: dict[str, float]  # expected, for each stage
    untimed: list[str]  # what the run would do besides
    checks: list[Finding]  # what the checks of the data found


def preview(
    found: Survey, settings: Settings, reporter: Reporter, extractor: Any = None
) -> Preview:
    device, absent = devices.pick(settings.device), []

    def pin(model: Published) -> Published:
        if at_hand := hub.at_hand(model):
            return at_hand[0]
        absent.append(model.name)
        return model

    design = defaults.design(found, settings, device, extractor is not None, pin)
    reporter.note(*overview.notes(found, design))
    context, domains = (
        Context(Reporter(quiet=True), device),
        [*design.sources.values(), found.target],
    )
    untimed = [f"downloading {name}" for name in absent]
    inputs, seconds = design.inputs, dict[str, float]()
    if isinstance(inputs, Features):
        inputs = _time_features(inputs, domains, absent, context, seconds, untimed)
    elif isinstance(inputs, Pixels):
        few = domains[0].spread(512)
        pixels = inputs
        seconds["reading"] = (
            _timed(lambda: pixels.read(few, context)) / len(few) * sum(map(len, domains))
        )
    if design.architecture.name in absent:
        untimed.append("training, which cannot be timed until then")
    else:
        seconds["training"] = _time_training(design, inputs, found.target, device, extractor)
    return Preview(
        overview.describe(found, design, device, most=60),
        list(found.sources),
        overview.class_counts(found),
        {use.name: use.kind for use in design.uses},
        seconds,
        untimed,
        design.findings,
    )


def _time_features(
    inputs: Features,
    domains: list[Samples],
    absent: list[str],
    context: Context,
    seconds: dict[str, float],
    untimed: list[str],
) -> Features:
    """Read every plain column, so that a bad cell shows now, and time the encoders on a few."""
    encoded = [use for use in inputs.uses if use.kind in inputs.encoders]
    widths = []
    if len(encoded) < len(inputs.uses):
        start = time.monotonic()
        plain = replace(inputs, uses=tuple(use for use in inputs.uses if use not in encoded))
        plain = plain.fit(domains[:-1], context)
        for samples in domains:
            plain.read(samples, context)
        seconds["reading"], widths = time.monotonic() - start, plain.widths
    for kind, encoder in inputs.encoders.items():
        uses = [use for use in encoded if use.kind == kind]
        items = [item for use in uses for samples in domains for item in inputs.items(samples, use)]
        cost = _encoding(encoder, items, encoder.name not in absent, context)
        if cost is None:
            untimed.append(f"encoding with {encoder.name}, which cannot be timed until then")
        else:
            seconds["encoding"] = seconds.get("encoding", 0) + cost
        widths += [NOMINAL.get(encoder.name, (0, 768))[1]] * len(uses)
    return replace(inputs, widths=widths)


def _encoding(encoder: Frozen, items: list[Any], at_hand: bool, context: Context) -> float | None:
    def amount(some: list[Any]) -> int:
        return sum(map(encoder.cost, some))

    if at_hand:
        by_key = dict(zip(encoder.keys(items), items, strict=True))
        known = encoder.store.get(list(by_key))
        items = [item for key, item in by_key.items() if key and key not in known]
        if not items:
            return 0
    ready = encoder.precision != "int8" or (encoder.store.folder / int8.ABOUT).exists()
    if encoder.name in NOMINAL and not (at_hand and ready):
        work = NOMINAL[encoder.name][0] * amount(items) / OF_PEAK[encoder.precision]
        work *= ((encoder.size or 224) / defaults.PHOTO_SIZE) ** 2 if encoder.kind == "image" else 1
        device = context.device if encoder.precision == "fp32" else torch.device("cpu")
        return (work + CONVERSION * (not ready)) / _peak(device)
    if not at_hand:
        return None
    engine = encoder.engine(context.device, Reporter())
    few = items[:: -(-len(items) // (12 * torch.get_num_threads()))]
    return _timed(lambda: list(engine.encode(few))) * amount(items) / amount(few)


def _time_training(
    design: Design, inputs: Inputs, target: Samples, device: torch.device, extractor: Any
) -> float:
    """Time a few steps of a throwaway network, on made-up samples."""
    settings, rng = replace(design.settings, pretrained=False), np.random.default_rng(0)
    example = inputs.example().numpy()

    def made_up(samples: Samples) -> Domain:
        labels = samples.labels and list(dict.fromkeys(samples.labels))
        rows = len(labels) if labels else 64
        values = np.repeat(example[:1], rows, axis=0)
        if values.dtype.kind != "i":
            values = rng.integers(3, size=values.shape).astype(values.dtype)
        return Domain(Samples(samples.origin, [""] * rows, {}, labels), values, {})

    sources = {name: made_up(source) for name, source in design.sources.items()}
    problem = Problem(sources, made_up(target), review.SOURCE)
    counts = problem.counts.tolist()
    blueprint = Blueprint(settings.method, design.architecture, inputs, problem.classes, counts)
    fitting = Fitting(blueprint, settings, device, extractor)
    if settings.method != "auto":
        return _time_steps(fitting, problem.task)
    sizes = [len(source) for source in design.sources.values()]
    main, times, operations = auto.work(replace(fitting, settings=design.settings), sizes)
    main = replace(main, settings=replace(main.settings, pretrained=False))
    return times * _time_steps(main, problem.task) + operations / _peak(torch.device("cpu"))


def _time_steps(fitting: Fitting, task: Task) -> float:
    with devices.enough_memory(), devices.repeatable(fitting.device, 0), torch.enable_grad():
        trainer, batches = fitting.set_up(task)
        stream, times = batches.starting_at(0), list[float]()
        while len(times) < 2 or (sum(times) < 1 and len(times) < 20):
            trainer.done = int(0.618 * (len(times) + 1) % 1 * trainer.steps)  # all over the run
            times.append(
                _timed(lambda: [loss.item() for loss in trainer.step(next(stream)).values()])
            )
    return float(np.mean(times[1:])) * trainer.steps


def _peak(device: torch.device) -> float:
    """Operations a second in a product of matrices."""
    square = torch.ones(1024, 1024, device=device)
    return 2 * 1024**3 / min(_timed(lambda: (square @ square).sum().item()) for _ in range(5))


def _timed(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
