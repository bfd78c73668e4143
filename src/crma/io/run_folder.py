"""The run folder: who may write to it, and how a run in it is resumed and finished.

A run is identified by its plan: its settings, and a hash of its data. Work in progress stays in a
hidden subfolder, so a finished run is whole until the files that replace it are ready.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, cast

from filelock import FileLock, Timeout

from crma import files
from crma.config.options import flag
from crma.errors import CrmaError
from crma.io.folders import must_exist
from crma.io.migrate import FORMAT, migrate, needs_checksum
from crma.io.summary import Summary
from crma.version import __version__

MODEL, WEIGHTS = "model.json", "model.safetensors"
PREDICTIONS, SUMMARY = "predictions.csv", "summary.json"
REPORT, FINDINGS = "report.html", "report.json"
RECORDS = (PREDICTIONS, SUMMARY, FINDINGS, REPORT)  # a model predicts without them
BENCHMARK = "benchmark.json"
UNFINISHED = ".crma-unfinished"

_HASH_DIFFERENCES = {
    "data": "on other data",
    "extractor": "with another extractor",
    "code": "with another version of a plugin, or without it",
}

Plan = dict[str, Any]
State = Literal["new", "unfinished", "finished"]


def is_run(path: Path) -> bool:
    return (path / UNFINISHED).is_dir() or _read_plan(path / MODEL) is not None


def read_model_json(path: Path) -> dict[str, Any]:
    """Return the content of a finished run's `model.json`, if this release can open the run."""
    must_exist(path)
    if not (path / MODEL).is_file():
        if is_run(path):
            raise CrmaError(f"The run in {path} is unfinished. Repeat its command to finish it.")
        raise CrmaError(f"{path} has no {MODEL}. Give the --out folder of `crma adapt`.")
    with reporting_damage(path):
        content = json.loads((path / MODEL).read_bytes())
        if content["format"] > FORMAT:
            raise CrmaError(f"{path} was saved by a newer crma than {__version__}. Upgrade crma.")
        if needs_checksum(content) and content["sha256"] != checksum(content):
            raise ValueError(f"{MODEL} has been changed")
        return migrate(MODEL, content)


def summary(content: bytes) -> Summary:
    """Return the content of a `summary.json` of any format."""
    return cast(Summary, migrate(SUMMARY, json.loads(content)))


def checksum(description: dict[str, Any]) -> str:
    """Return a hash of a model's description that does not depend on the JSON's layout."""
    fields = {key: value for key, value in description.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def records(path: Path) -> dict[str, bytes]:
    contents = {name: (path / name).read_bytes() for name in RECORDS if (path / name).is_file()}
    with reporting_damage(path):
        if SUMMARY in contents and not {*json.loads(contents[SUMMARY])} >= {"data", "predicted"}:
            raise ValueError(f"{SUMMARY} is not a run's summary")
    return contents


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Report any failure of the code that reads a run's files as damage to the run."""
    errors = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
    try:
        yield
    except (FileNotFoundError, *errors) as error:
        raise CrmaError(
            f"The run in {path} is damaged ({type(error).__name__}: {str(error)[:300]}). "
            "Restore it from a copy, or run `crma adapt` again with --overwrite."
        ) from error


def is_benchmark(path: Path) -> bool:
    with suppress(OSError, ValueError):
        cells = json.loads((path / BENCHMARK).read_bytes())
        return isinstance(cells, list) and all(isinstance(c, dict) and "target" in c for c in cells)
    return False


def is_output(path: Path, out: Path | None) -> bool:
    """Return whether a path is a run or a benchmark, which a wildcard may add to the sources."""
    if not path.is_dir():
        return False
    if is_benchmark(path):
        return True
    if any(entry.is_dir() and not files.is_clutter(entry.name) for entry in path.iterdir()):
        return False  # it may have classes, whatever else was written into it
    return is_run(path) or (out is not None and path.resolve() == out.resolve())


def must_be_free_for_labels(file: Path, overwrite: bool) -> None:
    """Refuse a name for the CSV file that is misleading, or that would replace something else."""
    if file.suffix.lower() not in ("", ".csv", ".txt") or (file.exists() and not file.is_file()):
        raise CrmaError(f"The labels are a CSV file, so give a name like labels.csv, not {file}.")
    if file.name == PREDICTIONS and is_run(file.parent):
        raise CrmaError(f"{file} is part of a run. Choose another --out.")
    _must_be_free(file, "--out", overwrite=overwrite)


def must_be_free_for_export(file: Path, overwrite: bool) -> None:
    if file.suffix.lower() != ".onnx" or (file.exists() and not file.is_file()):
        raise CrmaError(f"The model is an ONNX file, so give a name like model.onnx, not {file}.")
    _must_be_free(file, "name", overwrite=overwrite)


def _must_be_free(file: Path, argument: str, *, overwrite: bool) -> None:
    if file.exists() and file.stat().st_size and not overwrite:
        raise CrmaError(f"{file} already exists. Choose another {argument}, or add --overwrite.")
    files.must_be_writable(file.parent)


class RunFolder:
    """A run's folder. With `reuse`, a finished run of the same plan survives `overwrite`."""

    def __init__(self, path: Path, overwrite: bool = False, reuse: bool = False) -> None:
        self.path, self.overwrite, self.reuse = path, overwrite, reuse or not overwrite
        self._work = path / UNFINISHED
        self._pending = self._work / "plan.json"
        self.checkpoint = self._work / "checkpoint.safetensors"

    def state(self, plan: Plan) -> State:
        """Return how far `plan` has got here. Raise an error if the folder holds anything else."""
        if self.path.exists() and not self.path.is_dir():
            raise CrmaError(f"{self.path} is a file. Give a folder for the run.")
        pending, finished = _read_plan(self._pending), _read_plan(self.path / MODEL)
        if pending is not None and not _difference(pending, plan):
            return "unfinished"
        if finished is not None and self.reuse and not _difference(finished, plan):
            return "finished"
        if self.overwrite:
            return "new"
        advice = "Choose"
        if finished is not None:
            holds = f"a finished run {_difference(finished, plan)}"
        elif pending is not None and self.checkpoint.exists():
            holds = f"an unfinished run {_difference(pending, plan)}"
            advice = "Repeat its command to resume it, choose"
        elif not files.is_vacant(self.path):
            holds = "files that are not a run of crma"
        else:
            return "new"
        raise CrmaError(
            f"{self.path} holds {holds}. {advice} another folder, or add --overwrite to write "
            "there."
        )

    def check_available(self, plan: Plan) -> None:
        """Raise an error before any slow work if a partial plan already rules the folder out."""
        if self.state(plan) != "finished":
            files.must_be_writable(self.path)

    @contextmanager
    def claim(self, plan: Plan) -> Iterator[State]:
        """Lock the folder against other processes, and yield its state for `plan`."""
        if self.state(plan) == "finished":
            yield "finished"
            return
        self._work.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._work / "lock").acquire(blocking=False)
        except Timeout:
            raise CrmaError(
                f"Another crma is writing to {self.path}. Wait for it, or choose another folder."
            ) from None
        with lock:
            state = self.state(plan)  # another process may have finished meanwhile
            if state == "new":
                for stale in self._work.glob(f"{self.checkpoint.stem}*"):
                    stale.unlink()
                files.write(self._pending, files.json_bytes({"plan": plan}))
            yield state
            if not self._pending.exists():
                # The lock goes last: once it is gone, another process may start in here.
                for leftover in set(self._work.iterdir()) - {self._work / "lock"}:
                    leftover.unlink()
                with suppress(OSError):  # Windows keeps an open file
                    (self._work / "lock").unlink()
                    self._work.rmdir()

    def finish(self, contents: Mapping[str, bytes]) -> None:
        """Write all of a run's files, and only then move them into place."""
        for name, content in contents.items():
            files.write(self._work / name, content)
        # A folder cannot be loaded without this file, so a mixture of two runs is never loaded.
        (self.path / MODEL).unlink(missing_ok=True)
        for name in (WEIGHTS, *RECORDS, MODEL):
            if name in contents:
                (self._work / name).replace(self.path / name)
            else:
                (self.path / name).unlink(missing_ok=True)
        self._pending.unlink()


def _read_plan(path: Path) -> Plan | None:
    """Return the plan in one of crma's JSON files, or None if there is no such file."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return dict(json.loads(path.read_bytes())["plan"])
    return None


def _difference(stored: Plan, wanted: Plan) -> str:
    """Describe the first difference between two plans, or return "" if there is none."""
    for key, value in wanted.items():
        # An option that is newer than the stored plan was, in effect, off.
        if stored.get(key) != value and (key in stored or value):
            if key in _HASH_DIFFERENCES:
                return _HASH_DIFFERENCES[key]
            before, now = ("not given" if x is None else x for x in (stored.get(key), value))
            return f"with other settings ({flag(key)} was {before}, and is {now} now)"
    return ""
