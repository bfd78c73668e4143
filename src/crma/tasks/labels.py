"""Labels that are not plain class names: numbers in two spellings, quantities, and tag sets."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from unicodedata import normalize

import numpy as np

from crma.tasks.classes import class_key

FEW_VALUES = 10  # Up to so many different numbers are taken as classes, such as grades.
MANY_VALUES = 20
RARE = 3  # A value with fewer samples than this is too rare to be learnt as a class.
NUMERIC_SHARE = 0.9  # of the labels. A quantity may have a few others, such as `unknown`.
TAIL_SHARE, TAIL_RATIO = 0.1, 10  # A long tail has this share of rare values, this much rarer.
THINNING = -0.7  # the correlation of log counts with distance from the median, in a quantity
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?(e[-+]?\d+)?", re.IGNORECASE)
_TAG_SEPARATOR = re.compile(r"\s*[;|,]\s*")


def canonical(label: str) -> str:
    """Return a form that is the same for `1` and `1.0`, and for `a;b` and `b;a`."""
    if _NUMBER.fullmatch(label):
        return re.sub(r"^(-?\d+)(?:\.0+|,00?|(\.\d*[1-9])0+)$", r"\1\2", label)
    return ";".join(sorted(_TAG_SEPARATOR.split(class_key(normalize("NFKC", label)))))


def respellings(counts: Iterable[Mapping[str, int]]) -> dict[str, str]:
    """Map each label that means the same as another to the spelling that stands for both.

    `counts` has each source's labels. A source that has both 1 and 1.0 tells them apart on purpose,
    as version numbers may, so they stay two classes.
    """
    spellings, distinct = defaultdict[str, Counter[str]](Counter), set[str]()
    for source in counts:
        numbers = Counter(canonical(label) for label in source if _NUMBER.fullmatch(label))
        distinct |= {key for key, n in numbers.items() if n > 1}
        for label, n in source.items():
            spellings[canonical(label)][label] += n
    changes: dict[str, str] = {}
    for key, variants in spellings.items():
        kept = min(variants, key=lambda label: (len(label), -variants[label], label))
        # `home,away` is not a set of tags unless one of its parts is a label too.
        ordered = all("," in label for label in variants) and not spellings.keys() & {
            *key.split(";")
        }
        if key not in distinct and not (ordered and ";" in key):
            changes |= {label: kept for label in variants if class_key(label) != class_key(kept)}
    return changes


def match_class(label: str, classes: Collection[str]) -> str:
    """Return the class that a label means, or the label itself if it means none."""
    for key in (class_key, canonical):
        if same := [name for name in classes if key(name) == key(label)]:
            return same[0]
    return label


def tag_sets(labels: Collection[str]) -> list[str]:
    """Return the labels that join several tags, if other labels hold those tags too."""
    split = {label: _TAG_SEPARATOR.split(class_key(label)) for label in labels}
    n_labels = Counter(tag for tags in split.values() for tag in set(tags))
    joined = (label for label in split if len(split[label]) > 1 and not _NUMBER.fullmatch(label))
    return sorted(label for label in joined if all(n_labels[tag] > 1 for tag in split[label]))


def in_order(classes: list[str]) -> list[str]:
    """Return classes that are all numbers in the order of their values, and others as they are."""
    return sorted(classes, key=_value) if all(map(_NUMBER.fullmatch, classes)) else classes


def are_many_numbers(numeric: Mapping[float, int], n_labels: int) -> bool:
    """Of `n_labels` different labels, `numeric` counts the samples of those that are numbers."""
    return len(numeric) > max(MANY_VALUES, NUMERIC_SHARE * n_labels)


def is_quantity(numeric: Mapping[float, int], n_labels: int) -> bool:
    """Return whether the labels look like a measurement or a count, and not numbered classes."""
    if len(numeric) <= max(FEW_VALUES, NUMERIC_SHARE * n_labels):
        return False
    values, sizes = map(np.array, zip(*sorted(numeric.items()), strict=True))
    # A quantity's values get rarer away from its median. Numbered classes show no such pattern.
    typical = np.median(np.repeat(np.arange(len(sizes)), sizes))
    distance = np.abs(np.arange(len(sizes)) - typical)
    thinning = np.ptp(sizes) > 0 and np.corrcoef(distance, np.log(sizes))[0, 1] < THINNING
    has_tail = (sizes < RARE).mean() > TAIL_SHARE and sizes.max() > TAIL_RATIO * sizes.min()
    fractions = (values % 1 != 0).mean() > 0.5
    mostly_rare = (sizes < RARE).mean() > 0.5 and (fractions or sizes.sum() > 3 * FEW_VALUES)
    fills_a_scale = np.quantile(steps := np.diff(values), 0.75) < 1.5 * steps.min()
    is_scale = len(values) > MANY_VALUES and (fractions or (fills_a_scale and thinning))
    return bool(mostly_rare or is_scale or (has_tail and (thinning or fractions)))


def _value(label: str) -> float:
    return float(label.replace(",", "."))
