"""The commands that use a finished run."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import crma
from crma import files
from crma.cli.options import DEVICE, OVERWRITE, QUIET, given, one_target, path, settings_options
from crma.config.settings import READING
from crma.errors import CrmaError, plural

TARGET_ROWS = one_target("Use only the rows with this value in the --domain column.")
MOVED_ENCODER = click.option("--encoder", type=path, help="The encoder's folder, if it has moved.")


def _must_not_replace(data: Path, out: Path) -> None:
    if out.exists() and data.exists() and out.samefile(data):
        raise CrmaError(f"{out} is the data, which the labels would replace. Choose another --out.")


@click.command()
@click.argument("run", type=path)
@click.argument("data", type=path)
@click.option("--out", type=path, help="The CSV file to write. Required without --sort-into.")
@click.option("--sort-into", type=path, help="A new folder, to copy each image into by its class.")
@click.option("--probabilities", is_flag=True, help="Add a column p_CLASS for every class.")
@TARGET_ROWS
@settings_options({*READING} - {"label"})
@MOVED_ENCODER
@DEVICE
@OVERWRITE
@QUIET
def predict(
    run: Path, data: Path, out: Path | None, sort_into: Path | None, **options: Any
) -> None:
    """Label a folder of images, one image or a table with a trained model.

    A table is read in the same way as in training, unless options say otherwise.
    """
    if not (out or sort_into):
        raise click.MissingParameter(param_hint="'--out'", param_type="option")
    from crma.cli import display
    from crma.io import predictions, run_folder, sorting

    probabilities, overwrite = options.pop("probabilities"), options.pop("overwrite")
    if out:
        _must_not_replace(data, out)
        run_folder.must_be_free_for_labels(out, overwrite)
    if sort_into:
        sorting.must_be_outside(sort_into, data)
    model = crma.load(run, device=options.pop("device"), encoder=options.pop("encoder"))
    blocks = model.stream(data, sort_into=sort_into, **given(options))
    totals = predictions.write(out, blocks, probabilities)
    if sort_into:
        display.text(f"Copied the images into a folder for each class, in {sort_into}.")
    blank = f", {totals['blank']:,} of them with no label" if totals["blank"] else ""
    if out:
        display.text(f"Wrote {plural(totals['rows'], 'row')} to {out}{blank}.")
    display.unfamiliar(totals["unfamiliar"])


@click.command()
@click.argument("run", type=path)
@click.argument("data", type=path)
@click.option("--by", metavar="COLUMN", help="Also score each of this column's values.")
@click.option("--group", metavar="COLUMN", help="A column of subjects, for the intervals.")
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@click.option("--report/--no-report", default=True, help="Update the run's report. [default: on]")
@TARGET_ROWS
@settings_options({*READING} - {"id"})
@MOVED_ENCODER
@DEVICE
@QUIET
def evaluate(run: Path, data: Path, as_json: bool, report: bool, **options: Any) -> None:
    """Score a trained model on labelled data.

    DATA is a table, a folder with a subfolder of images for each class, or a file from `crma
    review` with its labels filled in. If it is split into train and test, only test is scored. If
    it is the table that the model was trained on, only the target's rows are scored.
    """
    from crma.cli import display
    from crma.progress import Reporter

    model = crma.load(run, device=options.pop("device"), encoder=options.pop("encoder"))
    scores = model.evaluate(data, **given(options))
    reporter, page = Reporter(options["quiet"]), None
    try:
        page = report and crma.report(run, costly=False, scores=scores)
    except (CrmaError, OSError) as error:  # The scores are still worth printing.
        reporter.note(f"The scores were not added to the report. {error}")
    if as_json:
        click.echo(files.json_bytes(asdict(scores)).decode(), nl=False)
    else:
        display.scores(scores)
    if page:
        reporter.info(f"\n{page} now has these scores, with plots.")


@click.command()
@click.argument("run", type=path)
@click.option("--quick", is_flag=True, help="Only redraw the page, without reading the data.")
@click.option("--samples/--no-samples", default=None, help="Add samples, or remove them.")
@click.option("--source", "sources", multiple=True, type=path, help="Each source, if they moved.")
@one_target("The target, if it has moved.")
@MOVED_ENCODER
@DEVICE
@QUIET
def report(run: Path, quick: bool, **options: Any) -> None:
    """Add the slower analyses to a run's report.html.

    This reads the run's data again and trains a model without adaptation to compare with. With
    --samples, it also shows which parts of an image each model relies on.
    """
    from crma.cli import display

    display.text(f"Wrote {crma.report(run, costly=not quick, **given(options))}")


@click.command()
@click.argument("run", type=path)
@click.argument("file", metavar="FILE.onnx", type=path)
@MOVED_ENCODER
@click.option("--overwrite", is_flag=True, help="Replace the file, if it exists.")
def export(run: Path, file: Path, encoder: Path | None, overwrite: bool) -> None:
    """Write the model as one ONNX file, which runs without PyTorch.

    The file includes the preprocessing, any encoder, the class names and a note on its inputs.
    """
    from rich.filesize import decimal

    from crma.cli import display
    from crma.io import run_folder

    run_folder.must_be_free_for_export(file, overwrite)
    crma.load(run, device="cpu", encoder=encoder).export(file, overwrite=overwrite)
    size = decimal(file.stat().st_size)
    display.text(f"Wrote {file} ({size}). Its metadata describes its inputs.")


@click.command()
@click.argument("run", type=path)
@click.option("-n", "size", type=click.IntRange(1), default=100, help="Sample size. [default: 100]")
@click.option(
    "--purpose",
    type=click.Choice(["measure", "improve"]),
    default="measure",
    help="Draw at random, or pick the samples that would teach most. [default: measure]",
)
@click.option("--out", type=path, default="review.csv", help="The file. [default: review.csv]")
@click.option("--data", type=path, help="The target, if it has moved since the run.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Random seed. [default: 0]")
@MOVED_ENCODER
@OVERWRITE
def review(run: Path, size: int, out: Path, data: Path | None, seed: int, **options: Any) -> None:
    """Write a file of target samples for a person to label.

    The file does not show the predictions. Once it is filled in, give it to `crma adapt
    --target-labels` to train on, or a random sample to `crma evaluate` to measure the accuracy.
    """
    from crma.cli import display
    from crma.io import run_folder

    run_folder.must_be_free_for_labels(out, options["overwrite"])
    model = crma.load(run, device="cpu", encoder=options["encoder"])
    recorded = model.summary.get("data")  # The summary is empty if the run has lost its file.
    domains = [*recorded["sources"].values(), recorded["target"]] if recorded else []
    for data_path in (data or "", *(domain["path"] for domain in domains)):
        _must_not_replace(files.as_path(data_path), out)
    drawn = model.review(size, seed=seed, data=data, purpose=options["purpose"])
    files.write(out, drawn.csv)
    display.review(drawn, model.classes, run, out)


@click.command()
@click.argument("run", type=path)
@click.option("--add", multiple=True, type=path, help="A filled-in review, to add. Repeatable.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: a free one]")
@click.option("--browser/--no-browser", default=True, help="Open the page. [default: on]")
@click.option("--data", type=path, help="The target, if it has moved since the run.")
@click.option("--source", "sources", multiple=True, type=path, help="Each source, if they moved.")
@MOVED_ENCODER
@DEVICE
def label(run: Path, **options: Any) -> None:
    """Open a page on which to label a few of the target's samples, and retrain.

    The same labels improve the model and measure it. They are saved in the run's labels.csv. Only
    this machine can reach the page.
    """
    crma.label(run, **given(options))
