"""Groups of options that check themselves, and the options of each method.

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


def option(default: Any, help: str, **limits: Any) -> Any:
    """A field with its help text and its limits: `least`, `above`, `most`, `below` or `choices`.

    `among` is for choices that may grow. One that may be repeated
    has the `form` of an entry instead.
    """
    return field(default=default, metadata={"help": help, **limits})


def flag(name: str) -> str:
    """An option's name on the command line, where `--column` is given once for each."""
    if name not in names(CrmaOptions) and any(name in names(g) for g in METHOD_OPTIONS.values()):
        return name  # it is given with --set
    return "--" + {"columns": "column"}.get(name, name).rstrip("_").replace("_", "-")


def kind(option: Field[Any]) -> type:
    """An option's type, without its `| None`."""
    if isinstance(option.type, str):  # under `from __future__ import annotations`
        return {"bool": bool, "int": int, "float": float}.get(option.type.split()[0], str)
    return (get_args(option.type) or (option.type,))[0]


@dataclass(frozen=True)
class Options:
    """A group of options that checks its values against their types and limits."""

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
    elif (choices := limits.get("choices") or limits.get("among")) and value not in choices:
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


@dataclass(frozen=True)
class CrmaOptions(Options):
    intra: bool = option(True, "IntraDA: align the target with each source (Eq. 2 and 3).")
    inter: bool = option(True, "InterDA: make the sources agree on the target (Eq. 5).")
    ast: bool = option(True, "AST: self-train on weighted pseudo labels (Eq. 8 to 11).")
    ensemble: str = option(
        "adaptive",
        "Weigh sources in the pseudo labels by their authority, or equally.",
        choices=("adaptive", "uniform"),
    )
    alpha: float = option(0.5, "Weight of InterDA (Eq. 7).", least=0)
    lambda_: float = option(0.1, "Weight of the running mean in the authorities (Eq. 9).", least=0)
    ast_weight: float | None = option(
        None, "Weight of Eq. 10, on sharpened pseudo labels. [default: by network]", above=0
    )
    ast_scale: float | None = option(
        None, "Use Eq. 10 as printed instead, times this factor; 1 is the paper's.", above=0
    )
    warmup: float | None = option(
        None,
        "Share of the steps that train on sources only. [default: by network]",
        least=0,
        below=1,
    )


@dataclass(frozen=True)
class AutoOptions(Options):
    only: str | None = option(None, "One candidate to use, in place of a choice among them.")


@dataclass(frozen=True)
class ViewOptions(Options):
    views: str = option(
        "shape", "How far images are changed.", choices=("colour", "shape", "gentle", "none")
    )
    warmup: float | None = option(
        None, "Share of the steps that train on sources only.", least=0, below=1
    )

    def completed(self, steps: int, augment: bool = True) -> ViewOptions:
        """Labels take a few hundred steps to be worth learning from, however short the run."""
        warmup = min(max(0.15, 300 / steps), 0.6) if self.warmup is None else self.warmup
        return ViewOptions(self.views if augment else "none", warmup)


@dataclass(frozen=True)
class Weighted(Options):
    weight: float = option(1.0, "Weight of the alignment.", least=0)


@dataclass(frozen=True)
class Staged(Options):
    pretrain: float = option(0.6, "Share of the steps on the sources only.", above=0, below=1)
    rate: float = option(0.02, "Factor on the network's rate after those.", above=0)


@dataclass(frozen=True)
class McdOptions(Options):
    repeats: int = option(4, "Updates of the extractor in step C.", least=1)


@dataclass(frozen=True)
class M3sdaOptions(Options):
    weight: float = option(0.05, "Weight of the moment distance.", least=0)


@dataclass(frozen=True)
class M3sdaBetaOptions(M3sdaOptions, McdOptions):
    pass


@dataclass(frozen=True)
class MdanOptions(Options):
    weight: float = option(0.01, "Weight of the critics' loss (mu).", least=0)
    gamma: float = option(10.0, "Sharpness of the soft maximum.", above=0)
    hard: bool = option(False, "Take the hard maximum over sources.")


@dataclass(frozen=True)
class DctnOptions(Options):
    pretrain: float = option(0.4, "Share of the steps on the sources only.", above=0, below=1)
    rate: float = option(0.3, "Factor on the network's rate after those.", above=0)
    rounds: int = option(4, "Rounds of alignment and relabelling.", least=1, most=100)
    threshold: float = option(0.9, "Confidence that a pseudo label needs.", least=0, most=1)


@dataclass(frozen=True)
class LtcOptions(Options):
    global_weight: float = option(20.0, "Weight of the relation between domains.", least=0)
    local_weight: float = option(0.01, "Weight of the closeness to prototypes.", least=0)


# A method of a user's own joins these when its class is defined.
METHOD_OPTIONS: dict[str, type[Options]] = {
    "auto": AutoOptions,
    "source-only": Options,
    "pooled": Options,
    "dan": Weighted,
    "dann": Weighted,
    "adda": Staged,
    "mcd": McdOptions,
    "mdan": MdanOptions,
    "dctn": DctnOptions,
    "m3sda": M3sdaOptions,
    "m3sda-beta": M3sdaBetaOptions,
    "mdda": Staged,
    "ltc-msda": LtcOptions,
    "crma": CrmaOptions,
    "source-views": ViewOptions,
    "crma-views": ViewOptions,
}
