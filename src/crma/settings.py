"""Every option of a run, written once: the command line and the API are both built from here.

Nothing heavy is imported, so that `crma --help` answers at once.
"""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import Field, asdict, dataclass, field, fields, replace
from typing import Any, get_args

from crma.errors import CrmaError, suggestion


def option(default: Any, help: str, **limits: Any) -> Any:
    """A field with its help text and its limits: `least`, `above`, `most`, `below` or `choices`.

    One that may be repeated has the `form` of an entry instead.
    """
    return field(default=default, metadata={"help": help, **limits})


def flag(name: str) -> str:
    """An option's name on the command line, where `--column` is given once for each."""
    return "--" + {"columns": "column"}.get(name, name).rstrip("_").replace("_", "-")


def kind(option: Field[Any]) -> type:
    """An option's type, without its `| None`."""
    return (get_args(option.type) or (option.type,))[0]


@dataclass(frozen=True)
class Options:
    """A group of options that checks its values against their types and limits."""

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if "help" in each.metadata and not (value is None and each.default is None):
                object.__setattr__(self, each.name, _checked(each, value))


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
    if not isinstance(value, accepted) or (wanted is float and not math.isfinite(value)):
        need = noun
    elif "choices" in limits and value not in limits["choices"]:
        need = "one of " + ", ".join(limits["choices"])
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
    raise CrmaError(f"{flag(option.name)} must be {need}, not {value!r}.")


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
    ast_scale: float | None = option(
        None, "Factor on Eq. 10; 1 gives the printed form. [default: 1 / classes]", above=0
    )
    warmup: float | None = option(
        None,
        "Share of the steps that train on sources only. [default: by network]",
        least=0,
        below=1,
    )


METHOD_OPTIONS: dict[str, type[Options]] = {"crma": CrmaOptions, "source-only": Options}


@dataclass(frozen=True)
class Layout(Options):
    """How to read a table. A model keeps these, to read new tables in the same way."""

    label: str | None = option(None, "The column of classes. [default: label]")
    domain: str | None = option(None, "A column that splits a table into domains.")
    id: str | None = option(None, "A column to use as the id in the predictions.")
    missing: tuple[str, ...] = option((), "A value that stands for empty.", form="COLUMN=VALUE")
    ignore: tuple[str, ...] = option((), "A column to leave out.", form="COLUMN")
    columns: tuple[str, ...] = option(
        (),
        "What a column holds: number, category, date, text or image.",
        form="COLUMN=KIND",
        values=("number", "category", "date", "text", "image"),
    )
    encoding: str | None = option(None, "Of CSV files that are not Unicode, such as cp1252.")
    decimal: str | None = option(
        None, "The decimal mark, if a file does not show it.", choices=("point", "comma")
    )
    dates: str | None = option(
        None,
        "The order in dates, if a file does not show it.",
        choices=("day-first", "month-first"),
    )

    def updated(self, given: Mapping[str, Any]) -> "Layout":
        """This layout, as changed for one more table. Stand-ins for empty add to those known."""
        for key in given.keys() - {*READING}:
            raise CrmaError(f"There is no option {key}.{suggestion(key, [*READING, 'target'])}")
        changed = replace(self, **given)
        return replace(changed, missing=tuple(dict.fromkeys(self.missing + changed.missing)))


READING = (
    "label",
    "domain",
    "id",
    "missing",
    "encoding",
    "decimal",
    "dates",
)  # may differ for new data


@dataclass(frozen=True)
class Settings(Layout):
    """What all methods share. An option left as None is chosen from the data."""

    method: str = option("crma", "How to adapt.", choices=tuple(METHOD_OPTIONS))
    encoder: str | None = option(
        None,
        "For images: compact, lenet, or a timm or open_clip model. For text: a sentence-embedding "
        "model. A name or a folder. [default: by the data]",
    )
    text_encoder: str | None = option(None, "The encoder of text, where there are images too.")
    finetune: bool = option(False, "Train a pretrained encoder, instead of running it once.")
    pretrained: bool = option(True, "Start a timm model from its published weights.")
    precision: str | None = option(
        None,
        "Of a frozen encoder. [default: int8 for the default ones on a CPU, else fp32]",
        choices=("int8", "fp32"),
    )
    image_size: int | None = option(
        None,
        "Side in pixels that images are resized to. [default: by network]",
        least=16,
        most=1024,
    )
    steps: int | None = option(None, "Training steps. [default: by amount of data]", least=1)
    batch_size: int | None = option(
        None, "Samples from each domain in a step. [default: by network]", least=2, most=4096
    )
    learning_rate: float | None = option(
        None, "Adam's first learning rate. [default: by network]", above=0, most=1
    )
    augment: bool = option(True, "Train on slightly moved, scaled and relit source images.")
    seed: int = option(0, "The same seed gives the same result.", least=0, below=2**32)
    device: str = option(
        "auto", "auto (CUDA if there is one, else the CPU), cpu, cuda, cuda:N, or mps (untested)."
    )
    method_options: Options = field(default_factory=CrmaOptions)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        """Settings from one flat mapping of shared options and the chosen method's own."""
        shared = {key: value for key, value in given.items() if key in names(cls)}
        method = cls(**shared).method
        own = {key: value for key, value in given.items() if key not in shared}
        for key in own.keys() - names(METHOD_OPTIONS[method]):
            known = set(names(cls)).union(*map(names, METHOD_OPTIONS.values()))
            if key in known:
                raise CrmaError(f"The method {method} has no option {flag(key)}. Leave it out.")
            raise CrmaError(f"There is no option {key}.{suggestion(key, known)}")
        return cls(**shared, method_options=METHOD_OPTIONS[method](**own))

    def flat(self) -> dict[str, Any]:
        """The inverse of `of`."""
        shared = {name: getattr(self, name) for name in names(Settings)}
        listed = {name: list(value) for name, value in shared.items() if isinstance(value, tuple)}
        return shared | listed | asdict(self.method_options)

    def layout(self) -> Layout:
        return Layout(**{name: getattr(self, name) for name in names(Layout)})


def options(group: type[Options]) -> list[Field[Any]]:
    """The fields of a group that users set."""
    return [each for each in fields(group) if "help" in each.metadata]


def names(group: type[Options]) -> list[str]:
    return [each.name for each in options(group)]
