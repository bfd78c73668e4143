"""Deciding how each column is used, and filling in the settings that a user left open.

Only the kinds, sizes and counts of the data decide.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
import torch

from crma import modalities, ranks
from crma.config.method_options import CrmaOptions, ViewOptions
from crma.config.options import Options, flag
from crma.config.registry import AUTO, METHODS
from crma.config.settings import Settings
from crma.data.finding import Finding
from crma.data.raw import RawDomain
from crma.diagnostics.checks import columns as column_checks
from crma.diagnostics.checks import images, language, outcomes, signals
from crma.encoders import defaults
from crma.errors import CrmaError, list_of
from crma.io import review
from crma.io.discovery import RawDomains
from crma.io.tables import kinds
from crma.io.tables.kinds import ColumnSpec
from crma.methods import crma
from crma.modalities import Preprocessor, Request
from crma.modalities.base import Schedule
from crma.nn.architecture import Architecture
from crma.selection.target_labels.vectors import MOST_LABELS, is_correctable
from crma.tasks import labels
from crma.tasks.classes import class_key
from crma.training import devices

WARM_STARTED = Schedule(200, 40, 1000, 1.5e-3, 64)  # `auto` starts its network from a linear model.
ALL_SOURCES_BATCH, LEAST_BATCH = 448, 16  # so that its steps do not slow down with many sources
RARE_SHARE = 0.1  # Below this, never predicting one of two classes is already 90% accurate.


@dataclass(frozen=True, kw_only=True)
class ResolvedConfig:
    """What a run will do with its data."""

    domains: RawDomains  # as they were given
    sources: dict[str, RawDomain]  # repaired, and each with all the columns that are used
    training_sources: list[RawDomain]  # those, less any target labels that only correct a model
    settings: Settings  # with nothing left open
    device: torch.device
    extractor: torch.nn.Module | None  # the user's own
    columns: list[ColumnSpec]  # used or not
    preprocessor: Preprocessor  # not fitted yet
    architecture: Architecture
    notes: list[str]
    findings: list[Finding]  # of the checks of the data

    @property
    def fits_an_ensemble(self) -> bool:
        return self.settings.method == AUTO and self.architecture.takes_vectors

    @property
    def adapts(self) -> bool:
        return _adapts(self.settings)


def resolve(
    domains: RawDomains,
    settings: Settings,
    extractor: torch.nn.Module | None = None,
    resolve_revision: defaults.ResolveRevision = defaults.downloaded,
) -> ResolvedConfig:
    device, has_extractor = devices.select(settings.device), extractor is not None
    columns = kinds.infer_columns(
        domains.sources, domains.target, settings, images=not has_extractor
    )
    notes = kinds.check_target_columns(columns, list(domains.sources.values()), domains.target)
    sources = {
        n: with_missing_columns(s, _used(columns), notes) for n, s in domains.sources.items()
    }
    checked = column_checks.CheckResult(columns)
    if not (has_extractor and len(_used(columns)) == 1):  # An extractor gets a lone array as it is.
        # Labelled rows of the target share its faults, and would hide them.
        true_sources = {
            name: each for name, each in sources.items() if name != review.TARGET_LABELS
        }
        checked = column_checks.check(columns, true_sources, domains.target, settings)
    used, sources = (
        _used(checked.columns),
        column_checks.repaired_sources(sources, checked.findings),
    )
    (*ready, target), of_images = images.with_levels(used, [*sources.values(), domains.target])
    settings, of_text = _for_language(settings, used, [*ready, target])
    if domains.regression:
        settings = replace(settings, task=domains.regression.name)
        named = {name for finding in checked.findings for name in finding.columns}
        own = {name: each for name, each in sources.items() if name != review.TARGET_LABELS}
        of_labels = outcomes.check(own, used, named)
    else:
        _must_fit_the_classes(settings, domains.classes)
        # Labels that the user chose say nothing of which class is rare.
        by_name = zip(sources, ready, strict=True)
        fair = [each for name, each in by_name if name != review.TARGET_LABELS]
        settings, of_labels = _for_rare_class(settings, fair)
        of_labels += _of_tags(ready)

    adapts = _adapts(settings)
    request = Request(
        settings, used, ready, target, adapts, device, has_extractor, resolve_revision
    )
    settings, preprocessor, architecture = modalities.choose(request)
    preprocessor, of_signals = signals.check(
        preprocessor,
        [s for s in ready if s.is_source],
        target,
        may_align=adapts and not settings.alignment,
    )
    preprocessor = replace(checked.applied_to(preprocessor), image_levels=target.levels)
    sources = dict(zip(sources, ready, strict=True))
    only_correct = (
        is_correctable(settings.method, architecture, domains.regression)
        and len(domains.labelled_rows) <= MOST_LABELS
    )
    training = [s for n, s in sources.items() if not (only_correct and n == review.TARGET_LABELS)]
    return ResolvedConfig(
        domains=domains,
        sources=sources,
        training_sources=training,
        settings=with_schedule(settings, preprocessor, architecture, [*map(len, training)]),
        device=device,
        extractor=extractor,
        columns=checked.columns,
        preprocessor=preprocessor,
        architecture=architecture,
        notes=notes,
        findings=[*checked.findings, *of_images, *of_text, *of_signals, *of_labels],
    )


def with_missing_columns(
    source: RawDomain, used: Sequence[ColumnSpec], notes: list[str]
) -> RawDomain:
    """Return the source with an empty column for each that it lacks."""
    lacking = [
        column
        for column in used
        if column.kind not in ("image", "signal", "vector")
        and kinds.find_column(source, column, len(used) == 1) is None
    ]
    if len(lacking) == len(used):
        raise CrmaError(
            f"{source} has none of the columns {list_of([column.name for column in used])}. Give "
            "its columns the names that the other tables have, or leave it out."
        )
    if lacking:
        notes.append(
            f"{source} has no column {list_of([c.name for c in lacking])}: taken as empty."
        )
    empty = pl.repeat(None, len(source), dtype=pl.String, eager=True)
    return replace(source, columns=source.columns | {column.key: empty for column in lacking})


def with_schedule(
    settings: Settings, preprocessor: Preprocessor, architecture: Architecture, sizes: list[int]
) -> Settings:
    """Fill in how a network is trained. `sizes` are the sources'."""
    schedule = preprocessor.schedule(settings, len(sizes))
    if settings.method == AUTO and architecture.takes_vectors:
        shared = max(ALL_SOURCES_BATCH // len(sizes), LEAST_BATCH)
        schedule = WARM_STARTED._replace(batch_size=min(WARM_STARTED.batch_size, shared))
    batch_size = _shared_by_ranks(settings, schedule.batch_size)
    steps = settings.steps or schedule.steps(sum(sizes))
    if settings.epochs and not settings.steps:
        steps = math.ceil(round(settings.epochs * max(sizes) / batch_size, 6)) or 1
    if settings.frozen_batch_norm and not settings.fine_tunes:
        raise CrmaError(
            "--frozen-batch-norm is for a pretrained network that is trained. Add --finetune, "
            "or leave it out."
        )
    if settings.fine_tunes and settings.frozen_batch_norm is None:
        settings = replace(settings, frozen_batch_norm=preprocessor.default_frozen_batch_norm)
    return replace(
        settings,
        method_options=_method_options(settings, preprocessor, steps),
        steps=steps,
        learning_rate=settings.learning_rate or schedule.learning_rate,
        batch_size=batch_size,
    )


def _shared_by_ranks(settings: Settings, usual: int) -> int:
    """Return a batch size that gives each rank an equal part, of two samples or more."""
    n_ranks, given = ranks.world_size(), settings.batch_size
    if given and (given % n_ranks or given < 2 * n_ranks):
        raise CrmaError(
            f"{n_ranks} ranks share each batch, so --batch-size must be a multiple of {n_ranks}, "
            f"and at least {2 * n_ranks}."
        )
    if settings.graphs and n_ranks > 1:
        raise CrmaError("--graphs is for one process. Leave it out under torchrun.")
    return given or max(usual + -usual % n_ranks, 2 * n_ranks)


def _method_options(settings: Settings, preprocessor: Preprocessor, steps: int) -> Options:
    options = settings.method_options
    if isinstance(options, ViewOptions):
        return options.completed(steps, settings.augment)
    if not isinstance(options, CrmaOptions):
        return options
    return crma.completed(options, settings, preprocessor.warmup(settings, steps))


def _adapts(settings: Settings) -> bool:
    return settings.method not in METHODS or METHODS[settings.method].sees_target


def _used(columns: Sequence[ColumnSpec]) -> tuple[ColumnSpec, ...]:
    return tuple(column for column in columns if column.kind != "unused")


def _for_language(
    settings: Settings, columns: Sequence[ColumnSpec], domains: Sequence[RawDomain]
) -> tuple[Settings, list[Finding]]:
    """Choose a multilingual encoder for texts that are not in English, unless one is named."""
    present = {column.kind for column in columns}
    option = "text_encoder" if "image" in present or settings.text_encoder else "encoder"
    name = (getattr(settings, option) or defaults.TEXT_ENCODER).partition("@")[0]
    if "text" not in present or name != defaults.ENGLISH_ENCODER:
        return settings, []
    if not (languages := language.non_english_languages(columns, domains)):
        return settings, []
    text, better = f"There are texts in {list_of(languages)}", defaults.MULTILINGUAL_ENCODER
    if getattr(settings, option):
        text += f", and {name} reads only English. Leave out {flag(option)}."
        return settings, [Finding("language", text, "doubtful")]
    text += f", so the multilingual encoder {better} is used. {flag(option)} names another."
    changed: dict[str, Any] = {option: better}
    return replace(settings, **changed), [Finding("language", text)]


def _must_fit_the_classes(settings: Settings, classes: Sequence[str]) -> None:
    for name in ("positive", "threshold", "sensitivity"):
        if getattr(settings, name) is not None and len(classes) != 2:
            raise CrmaError(
                f"{flag(name)} is for two classes, and there are {len(classes):,}: "
                f"{list_of(classes)}. Leave it out, or join all but one class into one."
            )
    if (
        settings.positive is not None
        and labels.match_class(settings.positive, classes) not in classes
    ):
        raise CrmaError(f"--positive must be {' or '.join(classes)}, not {settings.positive!r}.")


def _for_rare_class(
    settings: Settings, sources: Sequence[RawDomain]
) -> tuple[Settings, list[Finding]]:
    """Choose balanced accuracy for two classes of which one is rare, unless a metric is named.

    Only `auto` acts on the metric, so the other methods keep accuracy.
    """
    if settings.metric or settings.method != AUTO:
        return settings, []
    counts = sum((Counter(source.labels) for source in sources), Counter[str]())
    by_class = Counter[str]()
    for label, times in counts.items():
        by_class[class_key(label)] += times
    rarest = min(counts, key=lambda label: (by_class[class_key(label)], -counts[label]))
    share = by_class[class_key(rarest)] / by_class.total()
    if len(by_class) != 2 or share >= RARE_SHARE:
        return settings, []
    text = (
        f"Only {share:.1%} of the sources are {rarest}, so a model could be accurate and never "
        "predict it. The run uses balanced accuracy instead, which counts both classes alike. "
        "For the fewest errors in all, add --metric accuracy."
    )
    return replace(settings, metric="balanced"), [Finding("rare class", text)]


def _of_tags(sources: Sequence[RawDomain]) -> list[Finding]:
    joined = labels.tag_sets(set().union(*(source.labels or () for source in sources)))
    text = (
        f"Labels such as {list_of(joined, 2)} seem to list several tags. There is one label a "
        "sample, so each combination is a class. To predict tags apart, run once for each, with a "
        "column of yes and no."
    )
    return [Finding("tags", text)] if joined else []
