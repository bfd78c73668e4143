"""Every option of a run, written once: the command line and the API are both built from here.

Nothing heavy is imported, so that `crma --help` answers at once.
"""

import math
import numbers
from collections.abc import Mapping
from dataclasses import Field, asdict, dataclass, field, fields
from typing import Any, get_args

from crma.errors import CrmaError, suggestion


def option(default: Any, help: str, **limits: Any) -> Any:
    """A field with its help text and its limits: `least`, `above`, `most`, `below` or `choices`."""
    return field(default=default, metadata={"help": help, **limits})


def flag(name: str) -> str:
    """An option's name on the command line."""
    return "--" + name.rstrip("_").replace("_", "-")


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


def _checked(option: Field[Any], value: Any) -> Any:
    limits, wanted = option.metadata, kind(option)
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
    warmup: float = option(0.1, "Share of the steps that train on sources only.", least=0, below=1)


METHOD_OPTIONS: dict[str, type[Options]] = {"crma": CrmaOptions, "source-only": Options}


@dataclass(frozen=True)
class Settings(Options):
    """What all methods share. An option left as None is chosen from the source images."""

    method: str = option("crma", "How to adapt.", choices=tuple(METHOD_OPTIONS))
    encoder: str | None = option(
        None,
        "The network: compact, lenet or the name of a timm model. "
        "[default: compact for small images, else resnet18.tv_in1k]",
    )
    pretrained: bool = option(True, "Start a timm model from its published weights.")
    image_size: int | None = option(
        None,
        "Side in pixels that images are resized to. [default: by network]",
        least=16,
        most=1024,
    )
    steps: int | None = option(None, "Training steps. [default: by amount of data]", least=1)
    batch_size: int | None = option(
        None, "Images from each domain in a step. [default: by network]", least=2, most=4096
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
        return {name: getattr(self, name) for name in names(Settings)} | asdict(self.method_options)


def options(group: type[Options]) -> list[Field[Any]]:
    """The fields of a group that users set."""
    return [each for each in fields(group) if "help" in each.metadata]


def names(group: type[Options]) -> list[str]:
    return [each.name for each in options(group)]
