"""The command line. Commands import what they need when they run, so that --help is quick."""

from pathlib import Path

import click

import crma
from crma.cli.caching import cache
from crma.cli.options import path
from crma.cli.process import Program, must_be_alone
from crma.cli.runs import evaluate, export, label, predict, report, review
from crma.cli.training import adapt, benchmark, demo_command
from crma.config import plugins


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(crma.__version__, prog_name="crma")
@click.option(
    "--plugin", multiple=True, type=path, help="Run a Python file that extends crma. Repeatable."
)
def main(plugin: tuple[Path, ...]) -> None:
    """Predict a class or a number for each sample of a new place (the target), by learning from
    labelled data of other places (the sources). Start with `crma demo`.
    """
    if (name := click.get_current_context().invoked_subcommand) != "adapt":
        must_be_alone(f"`crma {name}`")
    for file in plugin:
        plugins.load(file)


OF_A_RUN = (predict, evaluate, report, export, review, label)
for command in (adapt, benchmark, demo_command, *OF_A_RUN, cache):
    main.add_command(command)
