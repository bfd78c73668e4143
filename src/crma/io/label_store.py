"""The labels that a user has given a run's target, kept as a filled-in review in its folder.

Each change replaces the whole file under a lock, so a kill or a second writer loses nothing.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from threading import RLock
from typing import NamedTuple

from filelock import FileLock

from crma import files
from crma.config.settings import ReadOptions
from crma.data.raw import RawDomain
from crma.errors import CrmaError
from crma.io import review
from crma.io.predictions import escape_formula
from crma.io.review import Origin, Target
from crma.io.tables import layout


class Answer(NamedTuple):
    label: str  # empty if the sample was skipped
    origin: Origin


type Answers = dict[int, Answer]  # by the target's row


class LabelStore:
    def __init__(self, run: Path, target: Target, options: ReadOptions) -> None:
        self.path, self.target = run / review.STORE, target
        self._options = options
        self._between_threads, self._between_processes = (
            RLock(),
            FileLock(run / f".{review.STORE}.lock"),
        )
        self._answers: Answers = {}
        self._lines: dict[int, bytes] = {}  # so that one more label takes no time among many
        self._version: object = None

    def answers(self) -> Answers:
        """Return what the file holds now, whoever wrote it."""
        with self._between_threads:
            if (version := self._current_version()) != self._version:
                has_rows = version and self.path.read_bytes().strip().count(b"\n")
                self._answers = self._read() if has_rows else {}
                self._lines, self._version = {}, version
            return self._answers

    def change(self, decide: Callable[[Answers], Mapping[int, Answer | None]]) -> None:
        """Apply the changes that `decide` makes of the present answers. None removes an answer."""
        with self._between_threads, self._between_processes:
            before = self.answers()
            if not (changes := decide(before)):
                return
            answers, lines = before.copy(), self._lines.copy() or self._as_lines(before)
            for row in changes:
                lines.pop(row, None)
                answers.pop(row, None)
            added = {row: answer for row, answer in changes.items() if answer}
            answers |= added
            lines |= self._as_lines(added)
            files.write(
                self.path, files.csv_bytes([review.STORE_COLUMNS]) + b"".join(lines.values())
            )
            self._answers, self._lines, self._version = answers, lines, self._current_version()

    def add(self, given: Answers) -> tuple[int, int]:
        """Add labels for the samples that have none. Count them, and the others that differ."""
        added: Answers = {}

        def decide(now: Answers) -> Answers:
            added.update({r: a for r, a in given.items() if not (r in now and now[r].label)})
            return added

        self.change(decide)
        return len(added), sum(self._answers[row].label != a.label for row, a in given.items())

    def _read(self) -> Answers:
        try:
            return read(self.path, self.target, self._options)
        except CrmaError as error:
            cause = error.cause if isinstance(error, review.UnmatchedIds) else error
            raise CrmaError(
                f"{self.path} does not fit this run. If it holds the labels of an earlier target, "
                "move it away. If it was edited, undo that, and add labels with `crma label "
                f"--add`. {cause}"
            ) from error

    def _as_lines(self, answers: Answers) -> dict[int, bytes]:
        target = self.target
        rows = (
            map(escape_formula, (target.ids[row], label, review.mark(target, row, origin)))
            for row, (label, origin) in answers.items()
        )
        return dict(zip(answers, map(files.encode, files.csv_lines(rows)), strict=True))

    def _current_version(self) -> object:
        if not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size


def read(path: Path, target: Target, options: ReadOptions) -> Answers:
    """Return the answers in any file of labels. A review's blank rows count as skipped."""
    table, answers = review.read_table(path, options), dict[int, Answer]()
    origins = review.origins(table)
    if is_review := review.is_review(table):
        rows = review.target_rows(table, target, options)
        answers = {row: Answer("", origin) for row, origin in zip(rows, origins, strict=True)}
    if not is_review or _has_labels(table):
        rows, truth, places = review.read_labels(table, target, options)
        for row, label, place in zip(rows, truth.labels or (), places, strict=True):
            answers[row] = Answer(label, origins[place])
    return answers


def _has_labels(table: RawDomain) -> bool:
    cells = layout.texts(table, "label", "label")
    return any(cell.strip() not in layout.NO_LABEL for cell in cells)
