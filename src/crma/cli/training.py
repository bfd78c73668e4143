"""The commands that train models: `adapt`, `benchmark` and `demo`."""

import re
from itertools import takewhile
from pathlib import Path
from typing import Any

import click

import crma
from crma.cli import options as shared
from crma.cli.options import DEVICE, OVERWRITE, QUIET, SETTING_NAMES, GroupedHelp, given, path
from crma.cli.process import must_be_alone, torchrun_rank
from crma.errors import CrmaError, list_of

SET = click.option(
    "--set", "extra", multiple=True, metavar="NAME=VALUE", help="A method's option. Repeatable."
)


class Adapt(GroupedHelp):
    """A command that refuses a wildcard after --target, as its matches would become sources."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)
        rest = super().parse_args(ctx, args)
        if "--target" in words:
            target, *after = words[words.index("--target") + 1 :]
            matches = list(takewhile(lambda word: not word.startswith("-"), after))
            if matches and len(matches) == len(ctx.params["sources"]):
                # The sources may simply be written last. A wildcard's matches are alike and sorted.
                first, second = Path(target), Path(matches[0])
                alike = (first.suffix, len(first.parts)) == (second.suffix, len(second.parts))
                matches = matches[:1] if alike and target.lower() < matches[0].lower() else []
            if matches:
                raise CrmaError(
                    f"--target {target} is followed by {list_of(matches)}, as after a wildcard. "
                    f"{shared.ONE_TARGET} If these are sources, put them before --target."
                )
        return rest


@click.command(cls=Adapt)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=path)
@shared.one_target("The data to label: an image folder, a table or a --domain value.", True)
@click.option("--out", type=path, help="The folder for the results. Required without --dry-run.")
@click.option("--dry-run", is_flag=True, help="Only show the data's layout and the time needed.")
@shared.settings_options(SETTING_NAMES)
@click.option(
    "--samples/--no-samples", default=None, help="Put samples in the report. [default: off]"
)
@click.option("--report/--no-report", default=True, help="Write report.html. [default: on]")
@SET
@OVERWRITE
@QUIET
def adapt(
    sources: tuple[Path, ...], target: str, out: Path | None, dry_run: bool, **options: Any
) -> None:
    """Learn from labelled sources, and label the target's samples.

    Each SOURCE is a folder with a subfolder of images for each class, or a table: CSV, TSV,
    Parquet, Excel, JSON Lines or .npz. If the target is among the sources, it is left out of them.
    If the run is interrupted, repeat the command to resume it.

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
        must_be_alone("--dry-run")
        display.preview(crma.adapt(sources, target, out=out, dry_run=True, **given(options)))
    else:
        model = crma.adapt(sources, target, out=out, **given(options))
        if not torchrun_rank():  # Under torchrun, only the first process prints.
            display.run_summary(model.summary, out, model.records)


def _split(_context: click.Context, _option: click.Parameter, values: list[str]) -> list[str]:
    return list(dict.fromkeys(part.strip() for value in values for part in value.split(",")))


def _shard(_context: click.Context, _option: click.Parameter, value: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", value)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter("give it as 1/3, 2/3 or 3/3, for example.")
    return int(match[1]), int(match[2])


def _list_option(plural: str, help: str) -> shared.Decorator:
    return click.option(plural, plural.removesuffix("s"), multiple=True, callback=_split, help=help)


@click.command(cls=GroupedHelp)
@click.argument("data", type=path)
@click.option("--out", type=path, help="The folder for the runs. [default: crma-benchmark-DATA]")
@_list_option("--methods", "Comma-separated methods, or all. [default: source-only,crma,auto]")
@_list_option("--targets", "Comma-separated domains to use as the target. [default: all]")
@_list_option(
    "--protocols",
    "How a single-source method uses several sources: source-combine (pooled), single-best (each "
    "in turn), or both, comma-separated. [default: source-combine]",
)
@click.option(
    "--seeds", type=click.IntRange(1, 100), help="How many seeds. [default: 3; 5 with --preset]"
)
@click.option(
    "--suite",
    type=click.Choice(["digits5", "pacs", "domainnet", "office31", "officehome"]),
    help="Read DATA as this standard benchmark, with its splits.",
)
@click.option("--download", is_flag=True, help="Download the suite into DATA, if it is missing.")
@click.option(
    "--preset",
    type=click.Choice(["digits5", "pacs", "domainnet"]),
    help="Use the CRMA paper's network and training settings for that benchmark.",
)
@click.option(
    "--study",
    type=click.Choice(["ablation", "ensemble", "lambda"]),
    help="Run one of the CRMA paper's studies, instead of --methods.",
)
@click.option(
    "--shard", default="1/1", callback=_shard, metavar="I/N", help="Do only share I of N shares."
)
@shared.settings_options(SETTING_NAMES - {"method", "seed", "target_labels"})
@SET
@OVERWRITE
@QUIET
def benchmark(data: Path, out: Path | None, **options: Any) -> None:
    """Compare methods, with each domain as the target in turn.

    DATA is a folder of labelled domains or tables, or one table with --domain. A domain that is
    split into train and test is adapted to on train and scored on test; any other is scored whole.
    If it is interrupted, repeat the command to resume it.
    """
    from crma.benchmark.command import Benchmark
    from crma.cli import display

    out = out or Path(f"crma-benchmark-{data.stem if data.is_file() else data.resolve().name}")
    settings = {n: options.pop(n) for n in [*options] if n in {*SETTING_NAMES, "extra"}}
    if finished := Benchmark(data, out, options=given(settings), **options).run():
        results, written = finished
        display.text(f"\n{results.caption()}")
        display.table(results.table())
        names = ", ".join(path.relative_to(out).as_posix() for path in written)
        display.text(f"\nThe runs are in {out}, along with {names}")
    else:
        display.text(
            f"\nThis share is done. Merge every share's {out} into one folder, and repeat the "
            "command without --shard to get the table."
        )


@click.command("demo")
@click.option("--out", type=path, default="crma-demo", help="Its folder. [default: crma-demo]")
@click.option("--seed", type=int, default=0, help="The training seed. [default: 0]")
@DEVICE
@OVERWRITE
@QUIET
def demo_command(out: Path, **options: Any) -> None:
    """Learn to read handwritten digits from printed ones, in under a minute."""
    from crma.cli import demo

    demo.run(out, **options)
