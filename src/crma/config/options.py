"""Groups of options that check their own values.

Nothing heavy is imported, so that `crma --help` and a mistyped option get an answer at once.
"""

import json
import keyword
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, get_args

from crma.errors import CrmaError

GROUPS_WITH_FLAGS: list[type[Options]] = []


def option(default: Any, help: str, **limits: Any) -> Any:
    """A field with its help text and its limits: `least`, `above`, `most`, `below` or `choices`.

    `among` is a function that returns the choices, where plugins may add to them. An option that
    may be repeated has the `form` of an entry instead.
    """
    return field(default=default, metadata={"help": help, **limits})


def flag(name: str) -> str:
    """Return an option's name on the command line, where `--column` is given once for each."""
    if not any(name in names(group) for group in GROUPS_WITH_FLAGS):
        return name  # It is given with --set.
    return "--" + {"columns": "column"}.get(name, name).rstrip("_").replace("_", "-")


def kind(option: Field[Any]) -> type:
    """An option's type, without its `| None`."""
    if isinstance(option.type, str):  # under `from __future__ import annotations`
        return {"bool": bool, "int": int, "float": float}.get(option.type.split()[0], str)
    return (get_args(option.type) or (option.type,))[0]


@dataclass(frozen=True)
class Options:
    """A group of options that checks its values against their types and limits."""

    def __init_subclass__(cls, flags: bool = False) -> None:
        """With `flags`, each option has a flag of its own on the command line."""
        if flags:
            GROUPS_WITH_FLAGS.append(cls)

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if "help" in each.metadata and not (value is None and each.default is None):
                object.__setattr__(self, each.name, _checked(each, value))


def from_text(entries: Iterable[str]) -> dict[str, Any]:
    """Entries NAME=VALUE, where a value is a number, true or false if it looks like one."""
    found = {}
    for name, value in pairs(entries):
        if not value:
            raise CrmaError(f"--set must be NAME=VALUE, and {name} has no value.")
        key = name.replace("-", "_") + "_" * keyword.iskeyword(name)
        try:
            found[key] = json.loads(value.lower())
        except ValueError:
            found[key] = value
    return found


def pairs(entries: Iterable[str]) -> list[tuple[str, str]]:
    """Entries of the form NAME=VALUE, as names and values."""
    return [(name.strip(), value.strip()) for name, _, value in (e.partition("=") for e in entries)]


def _entries(option: Field[Any], given: Any) -> tuple[str, ...]:
    """An option that may be repeated: one entry, a list, or for NAME=VALUE, a mapping."""
    if isinstance(given, Mapping):
        many = {k: v if isinstance(v, list | tuple | set) else [v] for k, v in given.items()}
        given = [f"{name}={value}" for name, values in many.items() for value in values]
    several = isinstance(given, Iterable) and not isinstance(given, str)
    entries, form = tuple(map(str, given if several else [given])), option.metadata["form"]
    for entry, (_, value) in zip(entries, pairs(entries), strict=True):
        allowed = option.metadata.get("values")
        if "=" in form and ("=" not in entry or (allowed and value not in allowed)):
            among = f", with one of {', '.join(allowed)}" if allowed else ""
            raise CrmaError(f"{flag(option.name)} must be {form}{among}, not {entry!r}.")
    return entries


def _checked(option: Field[Any], value: Any) -> Any:
    limits, wanted = option.metadata, kind(option)
    if "form" in limits:
        return _entries(option, value)
    kinds: dict[type, tuple[Any, str]] = {
        bool: (bool, "True or False"),
        int: (numbers.Integral, "a whole number"),
        float: (numbers.Real, "a number"),
        str: (str, "text"),
    }
    accepted, noun = kinds[wanted]
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, accepted) or (wanted is float and not math.isfinite(value)):
        need = noun
    elif (
        choices := limits.get("choices") or limits.get("among", tuple)()
    ) and value not in choices:
        need = "one of " + ", ".join(choices)
    elif "least" in limits and value < limits["least"]:
        need = f"at least {limits['least']}"
    elif "above" in limits and value <= limits["above"]:
        need = f"above {limits['above']}"
    elif "most" in limits and value > limits["most"]:
        need = f"at most {limits['most']}"
    elif "below" in limits and value >= limits["below"]:
        need = f"below {limits['below']}"
    else:
        return wanted(value)
    raise CrmaError(f"{flag(option.name)} must be {need}, not {_shown(value)}.")


def _shown(value: Any) -> str:
    return f"a {type(value).__name__}" if hasattr(value, "columns") else repr(value)


def options(group: type[Options]) -> list[Field[Any]]:
    """The fields of a group that users set."""
    return [each for each in fields(group) if "help" in each.metadata]


def names(group: type[Options]) -> list[str]:
    return [each.name for each in options(group)]
