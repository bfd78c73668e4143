"""A dry run: what a run would do, and how long it would take. Nothing is downloaded or trained."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from crma.config.settings import Settings
from crma.data.adaptation import LEAST_TARGET, AdaptationData
from crma.data.domain import DomainData
from crma.data.finding import Finding
from crma.data.raw import RawDomain
from crma.encoders import defaults, hub, int8
from crma.encoders.frozen import FrozenEncoder
from crma.io.discovery import RawDomains
from crma.modalities import Preprocessor, ReadContext, TablePreprocessor
from crma.modalities.signal import SignalPreprocessor
from crma.model.fit_context import FitContext
from crma.pipeline import config, overview
from crma.pipeline.fit import cost
from crma.pipeline.prepare import adaptation_data, fit_context
from crma.progress import Reporter
from crma.training import devices

# What the default encoders cost, for when they cannot be timed: operations for an image
# or for a character, and their width. With the rest of its work, int8 runs at about 1.5
# times the rate of a plain product of matrices, and fp32 at 0.7 times.
NOMINAL = {defaults.PHOTO_ENCODER: (1.8e10, 1536), defaults.TEXT_ENCODER: (1.3e7, 768)}
OF_PEAK, USUAL_WIDTH = {"int8": 1.5, "fp32": 0.7}, 1536
CONVERSION = 4e12  # Converting to int8 takes about as long as this many operations.
TIMED_IMAGES, ENCODED_FOR_A_THREAD, MOST_TIMED_STEPS, MOST_NAMES = 512, 12, 20, 60
TIMED_SIGNALS = 100
GOLDEN_RATIO = 0.618  # Its multiples spread the timed steps over all phases of a run.


@dataclass(frozen=True)
class Preview:
    """What `crma.adapt(..., dry_run=True)` returns."""

    description: str
    task: str  # classification or regression
    sources: list[str]
    classes: dict[str, list[int]]  # each class's samples in each source, or each range's
    columns: dict[str, str]  # each column's kind, or `unused`
    seconds: dict[str, float]  # expected, for each stage
    untimed: list[str]  # what the run would do besides
    checks: list[Finding]  # what the checks of the data found


def preview(
    domains: RawDomains, settings: Settings, reporter: Reporter, extractor: Any = None
) -> Preview:
    not_downloaded = []

    def resolve_revision(model: hub.HubModel) -> hub.HubModel:
        if at_hand := hub.find_local(model):
            return at_hand[0]
        not_downloaded.append(model.name)
        return model

    resolved = config.resolve(domains, settings, extractor, resolve_revision)
    reporter.note(*overview.notes(resolved))
    context = ReadContext(Reporter(quiet=True), resolved.device)
    all_domains, preprocessor = [*resolved.sources.values(), domains.target], resolved.preprocessor
    seconds, untimed = dict[str, float](), [f"downloading {name}" for name in not_downloaded]
    if isinstance(table := preprocessor, TablePreprocessor):
        preprocessor = _time_plain_columns(table, all_domains, context, seconds)
        for kind, encoder in table.encoders.items():
            columns = [column for column in table.columns if column.kind == kind]
            items = [item for c in columns for raw in all_domains for item in table.items(raw, c)]
            taken = _time_encoding(encoder, items, encoder.name not in not_downloaded, context)
            if taken is None:
                untimed.append(f"encoding with {encoder.name}, which cannot be timed until then")
            else:
                seconds["encoding"] = seconds.get("encoding", 0) + taken
    elif isinstance(preprocessor, SignalPreprocessor):
        if not_downloaded:
            untimed.append("encoding and training, which cannot be timed until then")
        else:
            start, few = time.monotonic(), domains.target.thinned(TIMED_SIGNALS)
            preprocessor = preprocessor.fit(resolved.training_sources, context).adapted_to(few)
            seconds["choosing features"] = time.monotonic() - start
            a_signal = _timed(lambda: preprocessor.read(few, context)) / len(few)
            seconds["reading"] = a_signal * sum(map(len, all_domains))
    elif preprocessor.gives_pixels:
        few = all_domains[0].thinned(TIMED_IMAGES)
        an_image = _timed(lambda: preprocessor.read(few, context)) / len(few)
        seconds["reading"] = an_image * sum(map(len, all_domains))
    if resolved.architecture.name in not_downloaded:
        untimed.append("training, which cannot be timed until then")
    elif preprocessor.example().numel():
        seconds["training"] = _time_training(resolved, preprocessor)
    return Preview(
        description=overview.describe(resolved, MOST_NAMES),
        task=resolved.settings.task or "classification",
        sources=list(domains.sources),
        classes=overview.class_counts(domains),
        columns={column.name: column.kind for column in resolved.columns},
        seconds=seconds,
        untimed=untimed,
        checks=resolved.findings,
    )


def _time_plain_columns(
    table: TablePreprocessor,
    domains: list[RawDomain],
    context: ReadContext,
    seconds: dict[str, float],
) -> TablePreprocessor:
    """Read them all, so that a bad cell shows now. Return the table with its likely widths."""
    plain = replace(table, columns=tuple(c for c in table.columns if c.kind not in table.encoders))
    if plain.columns:
        start, plain = time.monotonic(), plain.fit(domains[:-1], context)
        for raw in domains:
            plain.read(raw, context)
        seconds["reading"] = time.monotonic() - start
    encoders = [table.encoders[c.kind] for c in table.columns if c.kind in table.encoders]
    widths = [NOMINAL.get(encoder.name, (0, USUAL_WIDTH))[1] for encoder in encoders]
    return replace(table, widths=[*plain.widths, *widths])


def _time_encoding(
    encoder: FrozenEncoder, items: list[Any], at_hand: bool, context: ReadContext
) -> float | None:
    if at_hand:
        by_key = dict(zip(encoder.keys(items), items, strict=True))
        cached = encoder.store.get(list(by_key))
        items = [item for key, item in by_key.items() if key and key not in cached]
        if not items:
            return 0
    amount = sum(map(encoder.cost, items))
    converted = encoder.precision != "int8" or (encoder.store.folder / int8.ABOUT).exists()
    if encoder.name in NOMINAL and not (at_hand and converted):
        work = NOMINAL[encoder.name][0] * amount / OF_PEAK[encoder.precision]
        work *= ((encoder.size or 224) / defaults.PHOTO_SIZE) ** 2 if encoder.kind == "image" else 1
        device = context.device if encoder.precision == "fp32" else torch.device("cpu")
        return (work + CONVERSION * (not converted)) / _operations_a_second(device)
    if not at_hand:
        return None
    engine = encoder.engine(context.device, Reporter())
    few = items[:: -(-len(items) // (ENCODED_FOR_A_THREAD * torch.get_num_threads()))]
    return _timed(lambda: list(engine.encode(few))) * amount / sum(map(encoder.cost, few))


def _time_training(resolved: config.ResolvedConfig, preprocessor: Preprocessor) -> float:
    """Time a few steps of a throwaway network, on made-up samples."""
    example, rng = preprocessor.example().numpy(), np.random.default_rng(0)

    def made_up(raw: RawDomain) -> DomainData:
        labels = raw.labels and list(dict.fromkeys(raw.labels))
        values = np.repeat(example[:1], len(labels) if labels else LEAST_TARGET, axis=0)
        if values.dtype.kind != "i":
            values = rng.integers(3, size=values.shape).astype(values.dtype)
        outcomes = None if raw.outcomes is None else raw.outcomes[: len(values)]
        made = RawDomain(raw.origin, [""] * len(values), {}, labels, outcomes=outcomes)
        return DomainData.from_raw(made, values, {})

    domains = [*map(made_up, [*resolved.sources.values(), resolved.domains.target])]
    data = adaptation_data([*resolved.sources], domains, resolved.domains)
    sizes = [*map(len, resolved.sources.values())]
    context, times, operations = cost(fit_context(resolved, preprocessor, data), sizes)
    training = _time_steps(context.with_settings(pretrained=False), data)
    return times * training + operations / _operations_a_second(torch.device("cpu"))


def _time_steps(context: FitContext, data: AdaptationData) -> float:
    with (
        devices.explain_out_of_memory(),
        devices.deterministic(context.device, 0),
        torch.enable_grad(),
    ):
        trainer, batches = context.set_up(data)
        stream, times = batches.starting_at(0), list[float]()
        while len(times) < 2 or (sum(times) < 1 and len(times) < MOST_TIMED_STEPS):
            trainer.done = int(GOLDEN_RATIO * (len(times) + 1) % 1 * trainer.steps)
            times.append(_timed(lambda: [x.item() for x in trainer.step(next(stream)).values()]))
    return float(np.mean(times[1:])) * trainer.steps


def _operations_a_second(device: torch.device) -> float:
    """Measure them in a product of matrices."""
    square = torch.ones(1024, 1024, device=device)
    return 2 * 1024**3 / min(_timed(lambda: (square @ square).sum().item()) for _ in range(5))


def _timed(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
