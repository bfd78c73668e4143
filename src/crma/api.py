"""The library's entry points. They import PyTorch only once the arguments have passed."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crma import files, runs
from crma.data.survey import survey
from crma.progress import Reporter
from crma.settings import Settings

if TYPE_CHECKING:
    from crma.model import Model, StrPath


def adapt(
    sources: StrPath | Iterable[StrPath],
    target: StrPath,
    *,
    out: StrPath | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **options: Any,
) -> Model:
    """Train a classifier for `target`, a folder of images, from `sources`, folders of classes.

    With `out`, the run is written to that folder, and the same call resumes it after a stop.
    `options` are those of `crma adapt`, such as `method="source-only"`, `steps=2000` or `seed=1`.
    Raises `CrmaError` for anything that the caller can mend.
    """
    settings = Settings.of(options)
    given = [sources] if isinstance(sources, str) or not isinstance(sources, Iterable) else sources
    folder = None if out is None else runs.RunFolder(files.as_path(out), overwrite)
    paths = [path for path in map(files.as_path, given) if not _is_output(path, folder)]
    found = survey(paths, files.as_path(target))

    from crma import job

    return job.run(found, settings, folder, Reporter(quiet))


def load(run: StrPath, *, device: str = "auto") -> Model:
    """The model in a run folder. It needs neither the training data nor a network."""
    from crma import model

    return model.load(files.as_path(run), device)


def _is_output(path: Path, out: runs.RunFolder | None) -> bool:
    """A wildcard takes in earlier runs too, and this one when its command is repeated."""
    if not path.is_dir():
        return False
    if runs.is_benchmark(path):
        return True
    if any(entry.is_dir() and not files.is_clutter(entry.name) for entry in path.iterdir()):
        return False  # it may have classes, whatever else was written into it
    return runs.is_run(path) or (out is not None and path.resolve() == out.path.resolve())
