"""What was understood of a user's data, in words."""

from collections import Counter, defaultdict

import torch

from crma import review
from crma.blueprint import ADAPTER
from crma.data import classes, labels
from crma.data.samples import Samples
from crma.defaults import Design
from crma.errors import count, some
from crma.survey import Survey

TITLES = {
    "number": "Numbers",
    "category": "Categories",
    "date": "Dates",
    "text": "Texts",
    "image": "Images",
    "vector": "Vectors",
    "unused": "Left out",
}


def describe(found: Survey, design: Design, device: torch.device, most: int = 12) -> str:
    settings, target = design.settings, found.target
    lines = {
        "Sources": some([f"{name} ({len(rows):,})" for name, rows in found.sources.items()], most),
        "Target": f"{target} ({count(len(target), target.noun)})",
        "Classes": some(_classes(found), most),
    }
    if any(source.names for source in found.sources.values()):
        by_kind = defaultdict(list)
        for use in design.uses:
            by_kind[use.kind].append(f"{use.name} ({use.why})" if use.why else use.name)
        lines |= {
            title: some(by_kind[kind], most) for kind, title in TITLES.items() if by_kind[kind]
        }
    blends = settings.method == "auto" and design.architecture.name == ADAPTER
    lines["Method"] = f"{settings.method} on {design.architecture.describe(design.inputs)}" + (
        "" if blends else f", {count(settings.steps or 0, 'step')} on {device}"
    )
    width = max(map(len, lines)) + 2
    return "\n".join(f"{title:<{width}}{line}" for title, line in lines.items())


def notes(found: Survey, design: Design) -> list[str]:
    domains = (*found.sources.values(), found.target)
    spellings = defaultdict(set)
    for name, source in found.sources.items():
        for label in set(source.labels or ()):
            spellings[name, classes.class_key(label)].add(label)
    alike = sorted({" and ".join(sorted(each)) for each in spellings.values() if len(each) > 1})
    merged = [f"Taken as one class each: {some(alike)}. To keep them apart, rename one."]
    return [
        *(merged if alike else ()),
        *found.notes,
        *(note for samples in domains for note in samples.notes),
        *design.notes,
        *(finding.text for finding in design.findings),
    ]


def class_counts(found: Survey) -> dict[str, list[int]]:
    """For each class, its samples in each source."""

    def counted(source: Samples) -> Counter[str]:
        by_key: Counter[str] = Counter()
        for label, times in Counter(source.labels).items():
            by_key[classes.class_key(label)] += times
        return by_key

    counts = [counted(source) for source in found.sources.values()]
    return {name: [each[classes.class_key(name)] for each in counts] for name in _classes(found)}


def _classes(found: Survey) -> list[str]:
    spelt = {name: source.labels or [] for name, source in found.sources.items()}
    return labels.in_order(classes.classes(spelt, exempt=review.SOURCE))
