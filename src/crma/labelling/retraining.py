"""Repeating a run with its stored labels, in the background."""

import traceback
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any

from torch import nn

from crma import files, pipeline
from crma.config.options import names
from crma.config.registry import method_options
from crma.config.settings import Settings
from crma.errors import CrmaError
from crma.io import run_folder
from crma.io.discovery import RawDomains
from crma.model.model import Model
from crma.pipeline import config, fit, prepare, revisit
from crma.progress import Reporter
from crma.reporting import page
from crma.selection.target_labels.vectors import is_correctable

PATIENCE = 10  # seconds to wait for a run to stop, so that its files are not cut off as they move


@dataclass(frozen=True, kw_only=True)
class Origins:
    """What a run was made from, where its folder does not tell."""

    sources: Any = None
    target: Any = None
    extractor: nn.Module | None = None
    device: str = "auto"


class Stopped(Exception):
    pass


class Progress(Reporter):
    """It keeps the present stage for the page, and ends the run once it is told to stop."""

    def __init__(self) -> None:
        super().__init__(quiet=True)
        self.stage, self.share, self.stop = "", 0.0, Event()

    @contextmanager
    def task(
        self, title: str, total: int, done: int = 0, *, counts: bool = True
    ) -> Iterator[Callable[[int], None]]:
        def advance(amount: int) -> None:
            if self.stop.is_set():
                raise Stopped
            self.share += amount / max(total, 1)

        self.stage, self.share = title, done / max(total, 1)
        yield advance
        self.stage, self.share = "Working", 0


class Retraining:
    def __init__(self, model: Model, run: Path, labels: Path, origins: Origins) -> None:
        self.model, self.run, self.labels, self.origins = model, run, labels, origins
        self.progress, self.error = Progress(), ""
        self._cache, self._starting = pipeline.DataCache(keeps_ensemble=True), Lock()
        self._thread, self._read = Thread(), dict[Hashable, RawDomains]()
        spec = model.spec
        self._can_warm = is_correctable(spec.method, spec.architecture, spec.regression)
        self._warming = Thread(target=self._warm, daemon=True)

    def status(self) -> dict[str, Any]:
        return {
            "running": self._thread.is_alive(),
            "stage": self.progress.stage,
            "share": min(self.progress.share, 1),
            "error": self.error,
        }

    def missing_sources(self) -> list[str]:
        if self.origins.sources is not None:
            return []
        paths = dict.fromkeys(revisit.source_paths(self.model).values())
        return [path for path in paths if not files.is_data(Path(path))]

    def warm(self) -> None:
        """Fit the ensemble that the labels will correct, while the user is still giving them."""
        with self._starting:
            if self._can_warm and not (self._warming.ident or self._thread.ident):
                self._warming.start()

    def start(self, then: Callable[[Model], None], has_labels: bool) -> None:
        """Nothing happens if it is running already."""
        with self._starting:
            if not self._thread.is_alive():
                if not self._warming.is_alive():
                    self.progress.stage, self.progress.share = "Reading the data", 0
                self.error = ""
                self._thread = Thread(target=self._guarded, args=[then, has_labels], daemon=True)
                self._thread.start()

    def stop(self) -> None:
        self.progress.stop.set()
        if running := next(filter(Thread.is_alive, (self._thread, self._warming)), None):
            running.join(PATIENCE)

    def _warm(self) -> None:
        with suppress(Exception):  # Retraining meets the same error, and reports it.
            resolved = config.resolve(self._domains(), self._settings(None), self.origins.extractor)
            fit.fit(*prepare.prepare(resolved, self.progress, self._cache))

    def _guarded(self, then: Callable[[Model], None], has_labels: bool) -> None:
        if self._warming.is_alive():
            self._warming.join()
        try:
            then(self._train(has_labels))
        except Stopped:
            pass
        except (CrmaError, OSError, MemoryError) as error:
            self.error = str(error) or "Out of memory."
        except Exception:
            traceback.print_exc()
            self.error = "It failed in crma itself. The terminal has the details."

    def _settings(self, labels: str | None) -> Settings:
        known = {*names(Settings), *names(method_options()[self.model.spec.method])}
        given = {key: value for key, value in self.model.plan.items() if key in known}
        return Settings.of(given | {"target_labels": labels, "device": self.origins.device})

    def _train(self, has_labels: bool) -> Model:
        """The run's folder keeps the earlier model until this one's files are all written."""
        domains, settings = (
            self._domains(),
            self._settings(str(self.labels) if has_labels else None),
        )
        return pipeline.run(
            domains.with_labels(self.labels, settings.read_options()) if has_labels else domains,
            settings,
            reporter=self.progress,
            folder=run_folder.RunFolder(self.run, overwrite=True),
            cache=self._cache,
            extractor=self.origins.extractor,
            report=(self.run / run_folder.REPORT).exists(),
            samples="samples" in page.read_findings(self.run),
        )

    def _domains(self) -> RawDomains:
        """They are read once, and again whenever a source's file or folder has changed."""
        paths = [Path(path) for path in revisit.source_paths(self.model).values()]
        entries = (each for path in paths for each in (path, *path.glob("*/")) if each.exists())
        if (version := tuple(each.stat().st_mtime_ns for each in entries)) not in self._read:
            self._read, self._cache = (
                {version: self._found()},
                pipeline.DataCache(keeps_ensemble=True),
            )
        return self._read[version]

    def _found(self) -> RawDomains:
        try:
            return revisit.find_again(self.model, self.origins.sources, self.origins.target)
        except CrmaError as error:
            raise CrmaError(
                f"{error} If the run's data has moved, start `crma label` again with --source."
            ) from error
