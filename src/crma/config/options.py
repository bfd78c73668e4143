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
    """Return a field with help and limits: `least`, `above`, `most`, `below` or `choices`.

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
    """Return an option's type, without its `| None`."""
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
        for option in fields(self):
            value = getattr(self, option.name)
            if "help" in option.metadata and not (value is None and option.default is None):
                object.__setattr__(self, option.name, _validated(option, value))


def from_text(entries: Iterable[str]) -> dict[str, Any]:
    """Parse NAME=VALUE entries. A value becomes a number or a boolean if it looks like one."""
    values = {}
    for name, value in split_entries(entries):
        if not value:
            raise CrmaError(f"--set must be NAME=VALUE, and {name} has no value.")
        key = name.replace("-", "_") + "_" * keyword.iskeyword(name)
        try:
            values[key] = json.loads(value.lower())
        except ValueError:
            values[key] = value
    return values


def split_entries(entries: Iterable[str]) -> list[tuple[str, str]]:
    """Split NAME=VALUE entries into names and values."""
    return [(name.strip(), value.strip()) for name, _, value in (e.partition("=") for e in entries)]


def _entries(option: Field[Any], value: Any) -> tuple[str, ...]:
    """Validate a repeatable option, given as one entry, a list, or a mapping for NAME=VALUE."""
    if isinstance(value, Mapping):
        lists = {k: v if isinstance(v, list | tuple | set) else [v] for k, v in value.items()}
        value = [f"{name}={item}" for name, items in lists.items() for item in items]
    several = isinstance(value, Iterable) and not isinstance(value, str)
    entries, form = tuple(map(str, value if several else [value])), option.metadata["form"]
    for entry, (_, text) in zip(entries, split_entries(entries), strict=True):
        allowed = option.metadata.get("values")
        if "=" in form and ("=" not in entry or (allowed and text not in allowed)):
            among = f", with one of {', '.join(allowed)}" if allowed else ""
            raise CrmaError(f"{flag(option.name)} must be {form}{among}, not {entry!r}.")
    return entries


def _validated(option: Field[Any], value: Any) -> Any:
    limits, expected_type = option.metadata, kind(option)
    if "form" in limits:
        return _entries(option, value)
    kinds: dict[type, tuple[Any, str]] = {
        bool: (bool, "True or False"),
        int: (numbers.Integral, "a whole number"),
        float: (numbers.Real, "a number"),
        str: (str, "text"),
    }
    accepted, noun = kinds[expected_type]
    choices = limits.get("choices") or limits.get("among", tuple)()
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if limits.get("is_label") and not isinstance(value, Iterable):  # It may be a number or a bool.
        value = str(value)
    if not isinstance(value, accepted) or (expected_type is float and not math.isfinite(value)):
        requirement = noun
    elif choices and value not in choices:
        requirement = "one of " + ", ".join(choices)
    elif "least" in limits and value < limits["least"]:
        requirement = f"at least {limits['least']}"
    elif "above" in limits and value <= limits["above"]:
        requirement = f"above {limits['above']}"
    elif "most" in limits and value > limits["most"]:
        requirement = f"at most {limits['most']}"
    elif "below" in limits and value >= limits["below"]:
        requirement = f"below {limits['below']}"
    else:
        return expected_type(value)
    raise CrmaError(f"{flag(option.name)} must be {requirement}, not {_describe_value(value)}.")


def _describe_value(value: Any) -> str:
    return f"a {type(value).__name__}" if hasattr(value, "columns") else repr(value)


def options(group: type[Options]) -> list[Field[Any]]:
    """Return the fields of a group that users set."""
    return [option for option in fields(group) if "help" in option.metadata]


def names(group: type[Options]) -> list[str]:
    return [option.name for option in options(group)]
