"""Labels that are no plain class names: numbers spelt in two ways, quantities, and sets of tags."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from crma.errors import CrmaError, some
from crma.tasks.classes import class_key

FEW_VALUES = 10  # Up to so many different numbers are taken as classes, such as grades.
RARE = 3  # A value with fewer samples than this is too rare to be learnt as a class.
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?(e[-+]?\d+)?", re.IGNORECASE)
_FIGURE = re.compile(rf"[$€£¥]? ?({_NUMBER.pattern})( ?%| [^\W\d]\S{{0,5}})?", re.IGNORECASE)
_TAG_GAP = re.compile(r"\s*[;|,]\s*")


def meaning(label: str) -> str:
    """Return what labels share if they differ only as 1 and 1.0 do, or as `a;b` and `b;a` do."""
    if _NUMBER.fullmatch(label):
        return re.sub(r"^(-?\d+)(?:\.0+|,00?|(\.\d*[1-9])0+)$", r"\1\2", label)
    tags = _TAG_GAP.split(class_key(label))
    return ";".join(sorted(tags))


def respellings(counts: Iterable[Mapping[str, int]]) -> dict[str, str]:
    """Map each label that means the same as another to the spelling that stands for both.

    `counts` has each source's labels. A source that has both 1 and 1.0 tells them apart on purpose,
    as version numbers may, so they stay two classes.
    """
    spellings, apart = defaultdict[str, Counter[str]](Counter), set[str]()
    for own in counts:
        numbers = Counter(meaning(label) for label in own if _NUMBER.fullmatch(label))
        apart |= {key for key, times in numbers.items() if times > 1}
        for label, times in own.items():
            spellings[meaning(label)][label] += times
    changes: dict[str, str] = {}
    for key, spelt in spellings.items():
        kept = min(spelt, key=lambda label: (len(label), -spelt[label], label))
        # `home,away` is no set of tags unless one of its parts is a label too.
        ordered = all("," in label for label in spelt) and not spellings.keys() & {*key.split(";")}
        if key not in apart and not (ordered and ";" in key):
            changes |= {label: kept for label in spelt if class_key(label) != class_key(kept)}
    return changes


def matched(label: str, classes: Collection[str]) -> str:
    """Return the class that a label means, or the label itself if it means none."""
    for key in (class_key, meaning):
        if same := [name for name in classes if key(name) == key(label)]:
            return same[0]
    return label


def tag_sets(labels: Collection[str]) -> list[str]:
    """Return the labels that join several tags, if other labels hold those tags too."""
    split = {label: _TAG_GAP.split(class_key(label)) for label in labels}
    uses = Counter(tag for tags in split.values() for tag in set(tags))
    joined = (label for label, tags in split.items() if len(tags) > 1)
    return sorted(
        label
        for label in joined
        if all(uses[tag] > 1 for tag in split[label]) and not _NUMBER.fullmatch(label)
    )


def in_order(classes: list[str]) -> list[str]:
    """Return classes that are all numbers in the order of their values, and others as they are."""
    return sorted(classes, key=_value) if all(map(_NUMBER.fullmatch, classes)) else classes


def must_be_classes(counts: Mapping[str, int], column: str) -> None:
    """Refuse labels that are a measurement or a count."""
    figures = Counter[str]()
    for label, times in counts.items():
        if found := _FIGURE.fullmatch(label):
            figures[found[1]] += times
    if len(figures) <= max(FEW_VALUES, 0.9 * len(counts)):
        return
    counts = figures
    ordered = in_order(list(counts))
    values, sizes = np.array([*map(_value, ordered)]), np.array([counts[x] for x in ordered])
    # Classes that are merely numbered have sizes that do not follow from their numbers. A
    # quantity's thin out away from its commonest value.
    typical = np.median(np.repeat(np.arange(len(sizes)), sizes))
    distance = np.abs(np.arange(len(sizes)) - typical)
    thinning = np.ptp(sizes) > 0 and np.corrcoef(distance, np.log(sizes))[0, 1] < -0.7
    has_tail = (sizes < RARE).mean() > 0.1 and sizes.max() > 10 * sizes.min()
    fractions = (values % 1 != 0).mean() > 0.5
    mostly_rare = (sizes < RARE).mean() > 0.5 and sizes.sum() > 3 * FEW_VALUES
    if mostly_rare or (has_tail and (thinning or fractions)):
        raise CrmaError(
            f"The labels in {column} look like a measurement or a count: they are {len(counts):,} "
            f"different numbers ({some(ordered, 3)}), many of them rare. crma predicts classes, so "
            "group the numbers into ranges. If each is a class, add --task classification."
        )


def _value(label: str) -> float:
    return float(label.replace(",", "."))
