"""The command line. It has no logic of its own, and imports what a command needs when it runs."""

from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import crma
from crma import files, settings
from crma.errors import CrmaError, count

Command = Callable[..., None]


def path(given: str) -> Path:
    """The type of a path argument. Its name is what the help shows."""
    return files.as_path(given)


DEVICE = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps (untested).")
QUIET = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
OVERWRITE = click.option("--overwrite", is_flag=True, help="Replace what is already at --out.")


class Commands(click.Group):
    """Turns whatever a user can mend into a message, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            trains = ctx.invoked_subcommand in ("adapt", "benchmark", "demo")
            click.echo("\nStopped." + " The same command resumes the run." * trains, err=True)
            ctx.exit(130)
        except BrokenPipeError:
            raise  # click ends quietly on this
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            message = (
                f"{where}{error.strerror or error}. Check the path, its permissions and space."
            )
        except MemoryError:
            message = "Out of memory. Lower --batch-size or --image-size."
        except CrmaError as error:
            message = str(error)
        from crma.progress import printable

        raise click.ClickException(printable(message))


def training_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """An option for each field of the settings. One that is not given arrives as None."""
    groups: list[type[settings.Options]] = [settings.Settings, *settings.METHOD_OPTIONS.values()]
    fields = [f for group in groups for f in settings.options(group) if f.name not in without]

    def decorate(command: Command) -> Command:
        for field in reversed(fields):
            flag, kind, about = settings.flag(field.name), settings.kind(field), field.metadata
            shown = ("on" if field.default else "off") if kind is bool else field.default
            command = click.option(
                f"{flag}/--no-{flag[2:]}" if kind is bool else flag,
                field.name,
                type=click.Choice(about["choices"]) if "choices" in about else kind,
                default=None,
                help=about["help"] + ("" if shown is None else f" [default: {shown}]"),
            )(command)
        return command

    return decorate


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _listed(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> list[str]:
    return list(dict.fromkeys(part.strip() for value in values for part in value.split(",")))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(crma.__version__, prog_name="crma")
def main() -> None:
    """Train a classifier for a new place, from labelled images of other places.

    Start with `crma demo`.
    """


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=path)
@click.option("--target", required=True, type=path, help="A folder of images, at any depth.")
@click.option("--out", required=True, type=path, help="The folder to write the run to.")
@training_options()
@OVERWRITE
@QUIET
def adapt(sources: tuple[Path, ...], target: Path, out: Path, **options: Any) -> None:
    """Train a model for the target, and label its images.

    Each SOURCE holds a folder of images for each class. If the target is among the sources, it is
    left out of them. After a stop, the same command resumes.

    \b
    Example:
      crma adapt lab_a lab_b --target lab_c --out run
    """
    from crma import display

    model = crma.adapt(sources, target, out=out, **_given(options))
    display.run_summary(model.summary, out)


@main.command()
@click.argument("run", type=path)
@click.argument("data", type=path)
@click.option("--out", required=True, type=path, help="The CSV file to write.")
@DEVICE
@OVERWRITE
@QUIET
def predict(run: Path, data: Path, out: Path, device: str, overwrite: bool, quiet: bool) -> None:
    """Label a folder of images with a trained model."""
    from crma import display, runs

    runs.must_be_free_for_labels(out, overwrite)
    predictions = crma.load(run, device=device).predictions(data, quiet=quiet)
    out.parent.mkdir(parents=True, exist_ok=True)
    files.write(out, predictions.csv())
    unreadable = len(predictions.unreadable)
    blank = f", {unreadable:,} of them with no label" if unreadable else ""
    display.text(f"Wrote {count(len(predictions.ids), 'row')} to {out}{blank}.")


@main.command()
@click.argument("run", type=path)
@click.argument("data", type=path)
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@DEVICE
@QUIET
def evaluate(run: Path, data: Path, as_json: bool, device: str, quiet: bool) -> None:
    """Score a trained model on labelled images.

    DATA holds a folder for each class. If it is split into train and test, test is scored.
    """
    from crma import display

    scores = crma.load(run, device=device).evaluate(data, quiet=quiet)
    if as_json:
        click.echo(files.json_bytes(asdict(scores)).decode(), nl=False)
    else:
        display.scores(scores)


@main.command()
@click.argument("data", type=path)
@click.option("--out", type=path, help="Where the runs go. [default: crma-benchmark-DATA]")
@click.option(
    "--methods",
    "--method",
    multiple=True,
    default=["source-only,crma"],
    callback=_listed,
    help="Methods, with commas between. [default: source-only,crma]",
)
@click.option(
    "--targets",
    "--target",
    multiple=True,
    callback=_listed,
    help="Domains to make the target, with commas between. [default: all]",
)
@click.option(
    "--seeds", type=click.IntRange(1, 100), default=3, help="How many seeds, from 0. [default: 3]"
)
@training_options(without=("method", "seed"))
@OVERWRITE
@QUIET
def benchmark(
    data: Path,
    out: Path | None,
    methods: list[str],
    targets: list[str],
    seeds: int,
    overwrite: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Compare methods, with each domain as the target in turn.

    DATA is a folder of labelled domains. One that is split into train and test is adapted to on
    train and scored on test; any other is scored whole. After a stop, the same command resumes.
    """
    from crma import benchmark, display, runs

    out = out or Path(f"crma-benchmark-{data.resolve().name}")
    cells = benchmark.benchmark(
        data, out, methods, range(seeds), targets, _given(options), overwrite, quiet
    )
    spread = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
    display.text(f"\nAccuracy in percent, {spread}")
    display.table(benchmark.table(cells))
    display.text(f"\nEach run, and all figures in {runs.BENCHMARK}, are in {out}")


@main.command()
@click.option("--out", type=path, default="crma-demo", help="Where it works. [default: crma-demo]")
@click.option("--seed", type=int, default=0, help="The training seed. [default: 0]")
@DEVICE
@OVERWRITE
@QUIET
def demo(out: Path, seed: int, device: str, overwrite: bool, quiet: bool) -> None:
    """Learn to read handwritten digits from printed ones, in under a minute."""
    from crma import demo

    demo.demo(out, overwrite=overwrite, quiet=quiet, seed=seed, device=device)
