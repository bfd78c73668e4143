"""The library's entry points. They import PyTorch only once the arguments have passed."""

from __future__ import annotations

import os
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
    paths = [Path(p) for p in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    folder = None if out is None else runs.RunFolder(Path(out), overwrite)
    # A wildcard takes in earlier runs too, and this one when the command is repeated to resume.
    ours = folder.path.resolve() if folder else None
    paths = [p for p in paths if _has_folders(p) or not (runs.is_run(p) or p.resolve() == ours)]
    found = survey(paths, Path(target))

    from crma import job

    return job.run(found, settings, folder, Reporter(quiet))


def load(run: StrPath, *, device: str = "auto") -> Model:
    """The model in a run folder. It needs neither the training data nor a network."""
    from crma import model

    return model.load(Path(run), device)


def _has_folders(path: Path) -> bool:
    return path.is_dir() and any(
        entry.is_dir() and not files.is_clutter(entry.name) for entry in path.iterdir()
    )
