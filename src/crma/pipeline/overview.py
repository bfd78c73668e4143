"""What was understood of a user's data, in words."""

from collections import Counter, defaultdict
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from crma.data.adaptation import LEAST_TARGET, AdaptationData
from crma.data.raw import RawDomain
from crma.diagnostics.checks.copies import copies
from crma.errors import list_of, plural
from crma.io.discovery import RawDomains
from crma.modalities.signal import SignalPreprocessor
from crma.model import spec
from crma.model.spec import ModelSpec
from crma.pipeline.config import ResolvedConfig
from crma.tasks.classes import class_key

MANY_COPIES = 0.05  # of the sources
TITLES = {
    "number": "Numbers",
    "category": "Categories",
    "date": "Dates",
    "text": "Texts",
    "image": "Images",
    "signal": "Signals",
    "vector": "Vectors",
    "unused": "Left out",
}


def describe(resolved: ResolvedConfig, most: int = 12) -> str:
    """Return a few lines, each of which lists at most so many names."""
    settings, domains, target = resolved.settings, resolved.domains, resolved.domains.target
    lines = {
        "Sources": list_of(
            [f"{name} ({len(raw):,})" for name, raw in domains.sources.items()], most
        ),
        "Target": f"{target} ({plural(len(target), target.noun)})",
        **_outcome(resolved, most),
    }
    if any(source.names for source in domains.sources.values()):
        by_kind = defaultdict(list)
        for column in resolved.columns:
            by_kind[column.kind].append(
                f"{column.name} ({column.why})" if column.why else column.name
            )
        lines |= {
            title: list_of(by_kind[kind], most) for kind, title in TITLES.items() if by_kind[kind]
        }
    if isinstance(resolved.preprocessor, SignalPreprocessor):
        lines["Signals"] = resolved.preprocessor.form.describe(most)
    lines["Method"] = (
        f"{settings.method} on {spec.describe(resolved.architecture, resolved.preprocessor)}"
    )
    if not resolved.fits_an_ensemble:
        lines["Method"] += f", {plural(settings.steps or 0, 'step')} on {resolved.device}"
    width = max(map(len, lines)) + 2
    return "\n".join(f"{title:<{width}}{line}" for title, line in lines.items())


def _outcome(resolved: ResolvedConfig, most: int) -> dict[str, str]:
    if resolved.domains.regression:
        return {"Task": f"regression, to predict {resolved.settings.label or 'label'} as a number"}
    return {"Classes": list_of(resolved.domains.classes, most)}


def notes(resolved: ResolvedConfig) -> list[str]:
    """Return what a user should know of the data, before it is read."""
    domains, spellings = resolved.domains, defaultdict(set)
    for name, source in domains.sources.items():
        for label in set(source.labels or ()):
            spellings[name, class_key(label)].add(label)
    alike = sorted({" and ".join(sorted(each)) for each in spellings.values() if len(each) > 1})
    merged = [f"Taken as one class each: {list_of(alike)}. To keep them apart, rename one."]
    return [
        *(merged if alike else ()),
        *domains.notes,
        *(note for raw in (*domains.sources.values(), domains.target) for note in raw.notes),
        *resolved.notes,
        *(finding.text for finding in resolved.findings),
    ]


def data_notes(data: AdaptationData, model: ModelSpec, *, adapts: bool) -> list[str]:
    """Return what a user should know of the data, once it is read."""
    noun, said = data.target.raw.noun, []
    is_taught = data.without_target_labels().class_counts().any(0)
    for source, counts in zip(data.sources, data.class_counts(), strict=True):
        absent = [*compress(data.task.classes, is_taught & (counts == 0))]
        if absent and not (source.from_target or model.regression):
            said.append(
                f"{source.name} has no {noun}s of {list_of(absent)}, so only the other sources "
                f"teach {'those classes' if absent[1:] else 'that class'}."
            )
    said += [
        f"{name} has copies of {plural(int(is_copied.sum()), f'target {noun}')}, with their "
        f"labels. The estimate, and any score on those {noun}s, will be too high."
        for name, is_copied in copied(data, model, adapts=adapts).items()
    ]
    subjects = np.concatenate([source.subjects for source in data.sources])
    n_copies = len(subjects) - len(np.unique(subjects))
    if n_copies > MANY_COPIES * len(subjects) and not any(s.raw.groups for s in data.sources):
        said.append(
            f"The sources repeat {plural(n_copies, noun)} exactly. Cross-validation keeps each "
            "with its copies."
        )
    if adapts and len(data.target) < LEAST_TARGET:
        size = plural(len(data.target), noun)
        said.append(f"The target has only {size}, so expect little gain from adaptation.")
    return said


def copied(data: AdaptationData, model: ModelSpec, *, adapts: bool) -> dict[str, NDArray[np.bool_]]:
    """Return, for each source that has copies of the target's samples, which of them it has."""
    text_keys = [column.key for column in model.preprocessor.columns if column.kind == "text"]
    by_source = copies(data, text_keys)
    # Without adaptation, a caller may have no target but the sources themselves.
    is_the_sources = data.target.raw.in_memory and np.any([*by_source.values()], 0).all()
    return {} if is_the_sources and not adapts else by_source


def class_counts(domains: RawDomains) -> dict[str, list[int]]:
    """Return each class's samples in each source."""

    def by_key(source: RawDomain) -> Counter[str]:
        counts: Counter[str] = Counter()
        for label, times in Counter(source.labels).items():
            counts[class_key(label)] += times
        return counts

    counts = [*map(by_key, domains.sources.values())]
    return {name: [each[class_key(name)] for each in counts] for name in domains.classes}
