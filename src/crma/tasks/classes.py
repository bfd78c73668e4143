"""Combining the classes of several sources."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from crma.config import limits
from crma.errors import CrmaError, list_of


def class_key(name: str) -> str:
    """Return a key for a class name that ignores case, outer spaces and Unicode form."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def shared_classes(labels: Mapping[str, Sequence[str]], exempt: str | None = None) -> list[str]:
    """Return all classes, each spelt as in most sources, with ties decided by sample counts.

    Every source must share a class with another, but for the one that is `exempt`.
    """
    counts = {source: Counter(names) for source, names in labels.items()}
    votes = Counter(name for names in counts.values() for name in names)
    n_samples = sum(counts.values(), Counter[str]())
    spellings: dict[str, str] = {}
    for name in sorted(votes, key=lambda name: (-votes[name], -n_samples[name])):
        spellings.setdefault(class_key(name), name)
    if len(spellings) < 2:
        raise CrmaError(
            f"The sources ({list_of([*labels])}) have one class only: "
            f"{list_of([*spellings.values()])}. Two or more are needed. Give the folder that "
            "directly holds the class folders, or for a table, the --label column."
        )
    limits.at_most(
        limits.CLASSES,
        len(spellings),
        f"The sources ({list_of([*labels])}) have {{}} classes",
        "Check that the labels are classes, not ids or measurements.",
    )
    keys = {source: set(map(class_key, names)) for source, names in counts.items()}
    keys.pop(exempt or "", None)
    n_sources = Counter(key for source_keys in keys.values() for key in source_keys)
    for source, source_keys in keys.items():
        if len(keys) > 1 and all(n_sources[key] == 1 for key in source_keys):
            elsewhere = list_of([spellings[key] for key in sorted(n_sources.keys() - source_keys)])
            raise CrmaError(
                f"The source {source} shares no class with the others: it has "
                f"{list_of([*counts[source]])}, and they have {elsewhere}. "
                "Spell a class the same in every source, or leave this one out."
            )
    return [spellings[key] for key in sorted(spellings)]
