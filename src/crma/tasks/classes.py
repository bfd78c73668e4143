"""The classes that several sources have between them."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from crma.config import limits
from crma.errors import CrmaError, some


def class_key(name: str) -> str:
    """What two spellings of one class share: all but case, outer spaces and Unicode form."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def shared_classes(labels: Mapping[str, Sequence[str]], exempt: str | None = None) -> list[str]:
    """All classes, each spelt as most sources spell it, then as most samples do.

    Every source must share a class with another, but for the one that is `exempt`.
    """
    spelt = {source: Counter(names) for source, names in labels.items()}
    votes = Counter(name for names in spelt.values() for name in names)
    samples = sum(spelt.values(), Counter[str]())
    spellings: dict[str, str] = {}
    for name in sorted(votes, key=lambda name: (-votes[name], -samples[name])):
        spellings.setdefault(class_key(name), name)
    if len(spellings) < 2:
        raise CrmaError(
            f"The sources ({some([*labels])}) have one class only: {some([*spellings.values()])}. "
            "Two or more are needed. Give the folder that directly holds the class folders, or "
            "for a table, the --label column."
        )
    limits.at_most(
        limits.CLASSES,
        len(spellings),
        f"The sources ({some([*labels])}) have {{}} classes",
        "Check that the labels are classes, not ids or measurements.",
    )
    keys = {source: set(map(class_key, names)) for source, names in spelt.items()}
    keys.pop(exempt or "", None)
    holders = Counter(key for own in keys.values() for key in own)
    for source, own in keys.items():
        if len(keys) > 1 and all(holders[key] == 1 for key in own):
            elsewhere = some([spellings[key] for key in sorted(holders.keys() - own)])
            raise CrmaError(
                f"The source {source} shares no class with the others: it has "
                f"{some([*spelt[source]])}, and they have {elsewhere}. "
                "Spell a class the same in every source, or leave this one out."
            )
    return [spellings[key] for key in sorted(spellings)]
