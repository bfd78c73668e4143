"""The options that several commands share, and the headings that --help lists them under."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click

from crma import files
from crma.config import options as declared
from crma.config.method_options import CrmaOptions
from crma.config.settings import ReadOptions, Settings
from crma.errors import CrmaError, list_of

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]

FIELDS = [*declared.options(Settings), *declared.options(CrmaOptions)]
SETTING_NAMES = {field.name for field in FIELDS}
ONE_TARGET = "A run has one target, so run the command once for each, or join them in one."
HEADINGS = {  # An option goes under the first heading that lists it, or else at the end.
    "Everyday options": "target targets out label domain methods seeds metric dry_run",
    "Risks and decisions": "positive threshold sensitivity abstain",
    "Standard benchmarks": "suite download preset study protocols shard",
    "Reading tables": " ".join([*declared.names(ReadOptions), "task"]),
    "Output": "samples report overwrite quiet",
    "Choosing the model": "method extra target_labels encoder text_encoder alignment finetune "
    "pretrained",
    "Training a network": "steps epochs batch_size learning_rate schedule image_size augment "
    "full_length frozen_batch_norm",
    "Hardware and repeatability": "device precision graphs seed",
    "The CRMA method (with its paper's equations)": " ".join(declared.names(CrmaOptions)),
}


class GroupedHelp(click.Command):
    """A command whose help lists its options under `HEADINGS`."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        unlisted = {p.name: p for p in self.get_params(ctx) if isinstance(p, click.Option)}
        for heading, names in [*HEADINGS.items(), ("Other options", " ".join(map(str, unlisted)))]:
            options = [unlisted.pop(name) for name in names.split() if name in unlisted]
            if records := [r for option in options if (r := option.get_help_record(ctx))]:
                with formatter.section(heading):
                    formatter.write_dl(records)


def path(text: str) -> Path:
    """Convert a path argument. The help shows this function's name as the argument's type."""
    return files.as_path(text)


def one_target(help: str, required: bool = False) -> Decorator:
    """Return a --target that refuses a second value, where click would silently drop the first."""

    def only(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> Any:
        if len(set(values)) > 1:
            raise CrmaError(f"--target is given more than once ({list_of(values)}). {ONE_TARGET}")
        return values[0] if values else None

    return click.option("--target", multiple=True, required=required, callback=only, help=help)


DEVICE = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps (untested).")
QUIET = click.option("--quiet", "-q", is_flag=True, help="Do not show progress.")
OVERWRITE = click.option("--overwrite", is_flag=True, help="Replace what is already at --out.")


def settings_options(names: Collection[str]) -> Decorator:
    """Return a decorator that adds an option for each of the named settings."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for field in reversed([field for field in FIELDS if field.name in names]):
            flag, kind, spec = declared.flag(field.name), declared.kind(field), field.metadata
            shown = ("on" if field.default else "off") if kind is bool else field.default
            repeats = "form" in spec
            command = click.option(
                f"{flag}/--no-{flag[2:]}" if kind is bool else flag,
                field.name,
                type=click.Choice(spec["choices"]) if "choices" in spec else kind,
                default=None,
                multiple=repeats,
                metavar=spec.get("form"),
                help=spec["help"]
                + (" Repeatable." if repeats else "" if shown is None else f" [default: {shown}]"),
            )(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that the user gave, including those given with --set."""
    values = {name: value for name, value in options.items() if value not in (None, ())}
    extra = declared.from_text(values.pop("extra", ()))
    return values | extra
