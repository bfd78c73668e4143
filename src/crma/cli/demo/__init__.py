"""`crma demo` labels a small real target, with and without adaptation."""

import shutil
from pathlib import Path
from typing import Any

from crma import api, files
from crma.cli import display
from crma.cli.demo import digits
from crma.config.settings import Settings
from crma.errors import CrmaError
from crma.progress import Reporter

# These are below the defaults, to finish within a minute. The target's images are only 8 by 8.
STEPS, IMAGE_SIZE = 300, 20
ABOUT = """Made by `crma demo`, as an example of the layout that crma reads.

sources/<source>/<class>/   labelled images: digits printed in matplotlib's fonts
target/                     unlabelled images: handwritten digits
answers/<class>/            the target again, sorted by its true labels, for scoring only

The handwriting is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository, 1998), as shipped with scikit-learn.
"""


def run(out: Path, *, overwrite: bool, quiet: bool, **options: Any) -> None:
    seed, reporter, data = Settings.of(options).seed, Reporter(quiet), out / "data"
    _write_data(data, overwrite)
    sources = [data / "sources" / name for name in digits.SOURCES]
    accuracy = {}
    for method, title in (("source-only", "Without adaptation"), ("auto", "With adaptation")):
        reporter.info(f"\n{title}")
        folder = out / f"{method}-seed{seed}"
        model = api.adapt(
            sources,
            data / "target",
            out=folder,
            overwrite=overwrite,
            quiet=quiet,
            samples=True,
            method=method,
            steps=STEPS,
            image_size=IMAGE_SIZE,
            **options,
        )
        scores = model.evaluate(data / "answers")
        api.report(folder, costly=False, scores=scores)
        accuracy[title] = scores.accuracy
    display.text("\nTrained on labelled printed digits, and tested on handwritten ones:\n")
    display.table([["", "Accuracy"], *([title, f"{a:.1%}"] for title, a in accuracy.items())])
    display.text(
        f"\nThe labels are in {folder / 'predictions.csv'}, and the images in {data}.\n"
        f"Open {folder / 'report.html'} for the report.\n"
        "To run it yourself, with the full training length:\n\n"
        f"  crma adapt {display.quoted(data / 'sources')}/* "
        f"--target {display.quoted(data / 'target')} --out my-run\n"
        f"  crma evaluate my-run {display.quoted(data / 'answers')}"
    )


def _write_data(data: Path, overwrite: bool) -> None:
    """Write the images, unless an earlier demo did. They appear all at once, or not at all."""
    about = data / "README.txt"
    if about.is_file() and about.read_bytes().startswith(b"Made by `crma demo`"):
        return
    if data.exists() or not (overwrite or files.is_vacant(data.parent)):
        raise CrmaError(f"{data.parent} holds other files than a demo's. Choose another --out.")
    draft = data.with_name(".data.part")
    shutil.rmtree(draft, ignore_errors=True)
    digits.write_sources(draft / "sources")
    digits.write_target(draft / "target", draft / "answers")
    (draft / about.name).write_bytes(ABOUT.encode())
    draft.rename(data)
