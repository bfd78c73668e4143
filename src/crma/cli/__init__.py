"""The command line. It has no logic of its own, and imports what a command needs when it runs."""

import gc
import io
import os
import re
import sys
from collections.abc import Callable, Collection
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from typing import Any

import click

import crma
from crma import files
from crma.config import options as declared
from crma.config import plugins, settings
from crma.config.method_options import CrmaOptions
from crma.config.options import Options
from crma.errors import CrmaError, count, some

Command = Callable[..., None]


def path(given: str) -> Path:
    """The type of a path argument. Its name is what the help shows."""
    return files.as_path(given)


def one_target(help: str, required: bool = False) -> Callable[[Command], Command]:
    """The option --target. Given twice, an ordinary option would drop the first in silence."""

    def only(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
        if len(set(given)) > 1:
            raise CrmaError(f"--target is given more than once ({some(given)}). {ONE_TARGET}")
        return given[0] if given else None

    return click.option("--target", multiple=True, required=required, callback=only, help=help)


ONE_TARGET = "A run has one target, so run the command once for each, or join them in one."
DEVICE = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps (untested).")
QUIET = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
ROWS = one_target("Only the rows with this value in the --domain column.")
MOVED = click.option("--encoder", type=path, help="The new place of an encoder's local folder.")
GROUPS: list[type[Options]] = [settings.Settings, CrmaOptions]
TRAINING = {name for group in GROUPS for name in declared.names(group)}
SET = click.option(
    "--set", "own", multiple=True, metavar="NAME=VALUE", help="An option of the method. Repeatable."
)
OVERWRITE = click.option("--overwrite", is_flag=True, help="Replace what is already at --out.")


class Commands(click.Group):
    """Turns whatever a user can mend into a message, with no traceback."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As a program, which may set what a library should not."""
        # Importing PyTorch makes a million objects that live until the end. The collector would
        # walk them again and again, and once more on the way out.
        gc.set_threshold(200_000, 50, 100)
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # large tensors fault in far fewer pages
        if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it is in a code page
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().__call__(*args, **kwargs)
        finally:
            if "triton" not in sys.modules:  # which would report its frozen objects as leaks
                gc.freeze()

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


def with_options(names: Collection[str]) -> Callable[[Command], Command]:
    """An option for each of the named fields of the settings."""
    fields = [field for group in GROUPS for field in declared.options(group) if field.name in names]

    def decorate(command: Command) -> Command:
        for field in reversed(fields):
            flag, kind, about = declared.flag(field.name), declared.kind(field), field.metadata
            shown = ("on" if field.default else "off") if kind is bool else field.default
            repeats = "form" in about
            command = click.option(
                f"{flag}/--no-{flag[2:]}" if kind is bool else flag,
                field.name,
                type=click.Choice(about["choices"]) if "choices" in about else kind,
                default=None,
                multiple=repeats,
                metavar=about.get("form"),
                help=about["help"]
                + (" Repeatable." if repeats else "" if shown is None else f" [default: {shown}]"),
            )(command)
        return command

    return decorate


def _given(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value not in (None, ())}
    own = declared.from_text(given.pop("own", ()))
    return given | own


def _must_be_alone(what: str) -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        raise CrmaError(f"{what} is not shared between ranks. Run it without torchrun.")


def _must_not_be(data: Path, out: Path) -> None:
    if out.exists() and data.exists() and out.samefile(data):
        raise CrmaError(f"{out} is the data, which the labels would replace. Choose another --out.")


def _listed(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> list[str]:
    return list(dict.fromkeys(part.strip() for value in values for part in value.split(",")))


def _shard(_context: click.Context, _option: click.Parameter, value: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", value)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter("give it as 1/3, 2/3 or 3/3, for example.")
    return int(match[1]), int(match[2])


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(crma.__version__, prog_name="crma")
@click.option(
    "--plugin",
    "plugin_files",
    multiple=True,
    type=path,
    help="A Python file that defines a method, candidate or metric. It is run. Repeatable.",
)
def main(plugin_files: tuple[Path, ...]) -> None:
    """Train a classifier for a new place, from labelled images, texts or tables of others.

    Start with `crma demo`.
    """
    if (command := click.get_current_context().invoked_subcommand) != "adapt":
        _must_be_alone(f"`crma {command}`")
    for file in plugin_files:
        plugins.load(file)


class Adapt(click.Command):
    """Refuses a wildcard after --target, whose further matches would become labelled sources."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)
        rest = super().parse_args(ctx, args)
        if "--target" in words:
            target, *after = words[words.index("--target") + 1 :]
            matches = list(takewhile(lambda word: not word.startswith("-"), after))
            if matches and len(matches) == len(ctx.params["sources"]):
                # The sources may simply be written last. A wildcard's are alike, and sorted.
                first, second = Path(target), Path(matches[0])
                alike = (first.suffix, len(first.parts)) == (second.suffix, len(second.parts))
                matches = matches[:1] if alike and target.lower() < matches[0].lower() else []
            if matches:
                raise CrmaError(
                    f"--target {target} is followed by {some(matches)}, as after a wildcard. "
                    f"{ONE_TARGET} If these are sources, put them before --target."
                )
        return rest


@main.command(cls=Adapt)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=path)
@one_target("A folder of images, a table, or a --domain value.", required=True)
@click.option(
    "--out", type=path, help="The folder to write the run to. Required, but for a dry run."
)
@click.option("--dry-run", is_flag=True, help="Show what is understood, and the expected time.")
@with_options(TRAINING)
@click.option(
    "--samples/--no-samples", default=None, help="Show samples in the report. [default: off]"
)
@click.option("--report/--no-report", default=True, help="Write report.html. [default: on]")
@SET
@OVERWRITE
@QUIET
def adapt(
    sources: tuple[Path, ...], target: str, out: Path | None, dry_run: bool, **options: Any
) -> None:
    """Train a model for the target, and label its samples.

    Each SOURCE is a folder that holds a folder of images for each class, or a table: CSV, TSV,
    Parquet, Excel, JSON Lines or .npz. If the target is among the sources, it is left out of them.
    After a stop, the same command resumes.

    \b
    Examples:
      crma adapt lab_a lab_b --target lab_c --out run
      crma adapt a.csv b.csv --target c.csv --label disease --out run
      crma adapt all.csv --domain site --target c --label disease --out run
    """
    if not (out or dry_run):
        raise click.MissingParameter(param_hint="'--out'", param_type="option")
    from crma.cli import display

    if dry_run or not out:
        _must_be_alone("--dry-run")
        display.preview(crma.adapt(sources, target, out=out, dry_run=True, **_given(options)))
    else:
        model = crma.adapt(sources, target, out=out, **_given(options))
        if os.environ.get("RANK", "0") == "0":  # under torchrun, the first speaks for all
            display.run_summary(model.summary, out, model.records)


@main.command()
@click.argument("run", type=path)
@click.argument("data", type=path)
@click.option("--out", required=True, type=path, help="The CSV file to write.")
@click.option("--probabilities", is_flag=True, help="Add a column p_CLASS for every class.")
@ROWS
@with_options({*settings.READING} - {"label"})
@MOVED
@DEVICE
@OVERWRITE
@QUIET
def predict(
    run: Path,
    data: Path,
    out: Path,
    probabilities: bool,
    encoder: Path | None,
    device: str,
    overwrite: bool,
    **options: Any,
) -> None:
    """Label a folder of images, one image or a table with a trained model.

    A table is read as those in training were, unless options say otherwise.
    """
    from crma.cli import display
    from crma.io import predictions, run_folder

    _must_not_be(data, out)
    run_folder.must_be_free_for_labels(out, overwrite)
    model = crma.load(run, device=device, encoder=encoder)
    totals = predictions.write(out, model.stream(data, **_given(options)), probabilities)
    blank = f", {totals['unreadable']:,} of them with no label" if totals["unreadable"] else ""
    display.text(f"Wrote {count(totals['rows'], 'row')} to {out}{blank}.")
    display.unfamiliar(totals["unfamiliar"])


@main.command()
@click.argument("run", type=path)
@click.argument("data", type=path)
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@click.option(
    "--report/--no-report", default=True, help="Add them to the run's report. [default: on]"
)
@ROWS
@with_options({*settings.READING} - {"id"})
@MOVED
@DEVICE
@QUIET
def evaluate(
    run: Path,
    data: Path,
    as_json: bool,
    report: bool,
    encoder: Path | None,
    device: str,
    **options: Any,
) -> None:
    """Score a trained model on labelled data.

    DATA is a table, or holds a folder of images for each class. If it is split into train and
    test, test is scored. Of the table that the model was trained on, the target's rows are. DATA
    may also be a file from `crma review`, with its labels filled in.
    """
    from crma.cli import display
    from crma.progress import Reporter

    scores = crma.load(run, device=device, encoder=encoder).evaluate(data, **_given(options))
    reporter, page = Reporter(options["quiet"]), None
    try:
        page = report and crma.report(run, costly=False, scores=scores)
    except (CrmaError, OSError) as error:  # the scores stand without it
        reporter.note(f"The scores were not added to the report. {error}")
    if as_json:
        click.echo(files.json_bytes(asdict(scores)).decode(), nl=False)
    else:
        display.scores(scores)
    if page:
        reporter.say(f"\n{page} has these, with a confusion matrix and the calibration.")


@main.command("report")
@click.argument("run", type=path)
@click.option("--quick", is_flag=True, help="Read no data, and add no costly view.")
@click.option(
    "--samples/--no-samples",
    default=None,
    help="Show samples, or take them out of the page. [default: as it is]",
)
@click.option(
    "--source",
    "sources",
    multiple=True,
    type=path,
    help="A source, if they have moved. Repeatable.",
)
@one_target("The target, if it has moved.")
@MOVED
@DEVICE
@QUIET
def report_(run: Path, quick: bool, **options: Any) -> None:
    """Add the costly views to a run's report.html.

    It reads the run's data again, trains an unadapted model to compare with, and for images maps
    where each model looks.
    """
    from crma.cli import display

    display.text(f"Wrote {crma.report(run, costly=not quick, **_given(options))}")


@main.command()
@click.argument("run", type=path)
@click.argument("file", metavar="FILE.onnx", type=path)
@MOVED
@click.option("--overwrite", is_flag=True, help="Replace the file, if it exists.")
def export(run: Path, file: Path, encoder: Path | None, overwrite: bool) -> None:
    """Write the model as one ONNX file, which runs without PyTorch.

    It holds the preprocessing, any encoder and the class names. Its metadata describes its inputs.
    """
    from rich.filesize import decimal

    from crma.cli import display
    from crma.io import run_folder

    run_folder.must_be_free_for_export(file, overwrite)
    crma.load(run, device="cpu", encoder=encoder).export(file, overwrite=overwrite)
    display.text(
        f"Wrote {file} ({decimal(file.stat().st_size)}). Its metadata describes its inputs."
    )


@main.command()
@click.argument("run", type=path)
@click.option("-n", "size", type=click.IntRange(1), default=100, help="How many. [default: 100]")
@click.option("--out", type=path, default="review.csv", help="[default: review.csv]")
@click.option("--data", type=path, help="The target, if it has moved since the run.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Of the draw. [default: 0]")
@MOVED
@OVERWRITE
def review(
    run: Path,
    size: int,
    out: Path,
    data: Path | None,
    seed: int,
    encoder: Path | None,
    overwrite: bool,
) -> None:
    """Draw a random sample of the target for a person to label.

    The file does not show the predictions. Filled in, it gives `crma evaluate` a measured accuracy,
    or `crma adapt --target-labels` more to train on.
    """
    from crma.cli import display
    from crma.io import run_folder

    run_folder.must_be_free_for_labels(out, overwrite)
    model = crma.load(run, device="cpu", encoder=encoder)
    recorded = model.summary.get("data")
    domains = [*recorded["sources"].values(), recorded["target"]] if recorded else []
    for each in (data or "", *(domain["path"] for domain in domains)):
        _must_not_be(files.as_path(each), out)
    drawn = model.review(size, seed=seed, data=data)
    files.write(out, drawn.csv)
    display.review(len(drawn.ids), (drawn.margin, drawn.widest_margin), model.classes, run, out)


@main.command()
@click.argument("data", type=path)
@click.option("--out", type=path, help="Where the runs go. [default: crma-benchmark-DATA]")
@click.option(
    "--methods",
    "--method",
    multiple=True,
    callback=_listed,
    help="Methods, with commas between, or all. [default: source-only,crma,auto]",
)
@click.option(
    "--targets",
    "--target",
    multiple=True,
    callback=_listed,
    help="Domains to make the target, with commas between. [default: all]",
)
@click.option(
    "--protocols",
    "--protocol",
    multiple=True,
    callback=_listed,
    help="For single-source methods: source-combine, single-best, or the two with a comma between. "
    "[default: source-combine]",
)
@click.option(
    "--seeds", type=click.IntRange(1, 100), help="How many, from 0. [default: 3; 5 with --preset]"
)
@click.option(
    "--suite",
    type=click.Choice(["digits5", "pacs", "domainnet", "office31", "officehome"]),
    help="Read DATA as this standard benchmark, with its splits.",
)
@click.option("--download", is_flag=True, help="Fetch the suite into DATA, if it is not there.")
@click.option(
    "--preset",
    type=click.Choice(["digits5", "pacs", "domainnet"]),
    help="The paper's network and training for that benchmark.",
)
@click.option(
    "--study",
    type=click.Choice(["ablation", "ensemble", "lambda"]),
    help="One of the paper's studies of CRMA, in place of --methods.",
)
@click.option(
    "--shard",
    default="1/1",
    callback=_shard,
    metavar="I/N",
    help="Run the Ith of N shares of the grid.",
)
@with_options(TRAINING - {"method", "seed", "target_labels"})
@SET
@OVERWRITE
@QUIET
def benchmark(data: Path, out: Path | None, **given: Any) -> None:
    """Compare methods, with each domain as the target in turn.

    DATA is a folder of labelled domains or tables, or one table with --domain. A domain that is
    split into train and test is adapted to on train and scored on test; any other is scored whole.
    After a stop, the same command resumes.
    """
    from crma.benchmark.command import Benchmark
    from crma.cli import display

    out = out or Path(f"crma-benchmark-{data.stem if data.is_file() else data.resolve().name}")
    options = _given({name: given.pop(name) for name in [*given] if name in {*TRAINING, "own"}})
    if finished := Benchmark(data, out, options=options, **given).run():
        results, written = finished
        display.text(f"\n{results.caption()}")
        display.table(results.table())
        names = ", ".join(path.relative_to(out).as_posix() for path in written)
        display.text(f"\n{out} has each run, and {names}")
    else:
        display.text(
            f"\nThis share is done. Gather every share's {out} in one folder, and repeat the "
            "command without --shard for the table."
        )


@main.command()
@click.option("--out", type=path, default="crma-demo", help="Where it works. [default: crma-demo]")
@click.option("--seed", type=int, default=0, help="The training seed. [default: 0]")
@DEVICE
@OVERWRITE
@QUIET
def demo(out: Path, seed: int, device: str, overwrite: bool, quiet: bool) -> None:
    """Learn to read handwritten digits from printed ones, in under a minute."""
    from crma.cli import demo

    demo.demo(out, overwrite=overwrite, quiet=quiet, seed=seed, device=device)


@main.command("cache")
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
def cache_(action: str) -> None:
    """Show or clear the embeddings and int8 encoders that are kept between runs.

    Set CRMA_CACHE to keep them in another folder.
    """
    from rich.filesize import decimal

    from crma.cli import display
    from crma.encoders import cache

    if action == "clear":
        display.text(f"Freed {decimal(cache.clear())} in {cache.root()}.")
    else:
        display.cached(cache.entries(), cache.root())
