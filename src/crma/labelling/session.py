"""What the page can ask for and do, apart from the web server."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import polars as pl

from crma import files
from crma.data.purposes import CORRECT, IMPROVE, MEASURE, PURPOSES
from crma.errors import CrmaError, list_of, plural
from crma.io import label_store, outcomes, review
from crma.io.label_store import Answer, Answers, LabelStore
from crma.io.predictions import escape_formula
from crma.io.review import Origin
from crma.io.summary import noun_of
from crma.io.tables import cells
from crma.io.tables.layout import NO_LABEL
from crma.labelling import history
from crma.labelling.cards import Cards
from crma.labelling.retraining import Origins, Retraining
from crma.labelling.snapshot import Snapshot
from crma.model import reviewing
from crma.model.model import Model
from crma.reporting import words
from crma.tasks.labels import match_class

type Json = dict[str, Any]

PAGE, LONGEST_CLASS = 48, 200
ANSWERS_TO_WARM = 5  # After so many, the user is likely to retrain.
RESERVED_FOR = 600  # seconds, in which a sample that one tab was given goes to no other


class Conflict(CrmaError):
    """Another tab has answered first."""


class Session:
    def __init__(self, model: Model, run: Path, origins: Origins) -> None:
        files.must_be_writable(run)
        target, stored = reviewing.stored_predictions(model)
        samples = reviewing.samples(model, origins.target, target, is_needed=True)
        assert samples
        self.run, self.cards = run, Cards(samples, model.spec.preprocessor)
        self.store = LabelStore(run, target, model.spec.read_options)
        self.store.answers()  # A file that does not fit is refused at once.
        if not history.has_seen(run, model):  # After that, the user may have withdrawn some.
            self.store.add(reviewing.trained_answers(model, stored))
        self.retraining = Retraining(model, run, self.store.path, origins)
        self._reserved, self._handing_out = dict[int, tuple[str, float]](), Lock()
        self._adopt(model)

    def _adopt(self, model: Model) -> None:
        self._points = history.record(self.run, model)
        self.snapshot = Snapshot(model, self.cards.samples)

    def add(self, file: Path) -> str:
        """Add a file's labels for the samples that have none yet, and return what was done."""
        options, classes = self.snapshot.model.spec.read_options, self._classes()
        given = {
            r: a for r, a in label_store.read(file, self.store.target, options).items() if a.label
        }
        new: list[str] = []
        if classes:
            spelt = review.spelt_alike([a.label for a in given.values()], classes)
            given = {row: Answer(spelt[y], origin) for row, (y, origin) in given.items()}
            new = review.new_classes(file, [*given.values()], classes)
            known = {*self.snapshot.source_classes}
            given = {r: Answer(y, Origin(o.purpose, y not in known)) for r, (y, o) in given.items()}
        n_added, n_other = self.store.add(given)
        added = f"Added {plural(n_added, 'label')} from {file}."
        added += f" It has the new classes {list_of(new)}. Check their spelling." * bool(new)
        return (
            added
            + f" For {n_other:,} more, it differs from the stored one, which is kept."
            * bool(n_other)
        )

    def close(self) -> None:
        self.retraining.stop()
        self.snapshot.reading.join(1)

    def state(self) -> Json:
        retraining = self.retraining.status()  # If it has ended, the snapshot below is the new one.
        model, answers = self.snapshot.model, self.store.answers()
        summary, labels = model.summary, {r: a.label for r, a in answers.items() if a.label}
        skipped = Counter(a.origin.purpose for a in answers.values() if not a.label)
        return {
            "outcome": words.outcome(summary),
            "noun": noun_of(summary["data"]["target"]),
            "size": len(self.snapshot.readable),
            "classes": None if model.is_regression else self._classes(),
            "predicted": {} if model.is_regression else summary["predicted"],
            "unfamiliar": summary["unfamiliar"],
            "groups": summary["new_groups"],
            "labelled": len(labels),
            "random": sum(bool(a.label) and a.origin.purpose == MEASURE for a in answers.values()),
            "skipped_random": skipped[MEASURE],
            "is_stale": not self._is_trained_on(labels),
            "verdict": summary["verdict"]["text"] if summary["verdict"] else "",
            "history": history.described(
                self._points, summary, len(self.snapshot.readable) - len(labels)
            ),
            "retraining": retraining,
        }

    def next(self, tab: str, held: Sequence[int], size: int) -> list[Json]:
        """Return samples to label, by turns random and picked. The tab has the `held` ones."""
        with self._handing_out:
            snapshot, now = self.snapshot, time.monotonic()
            self._reserved = {
                row: (owner, since)
                for row, (owner, since) in self._reserved.items()
                if owner != tab and now - since < RESERVED_FOR
            } | dict.fromkeys(held, (tab, now))
            answered = {*self.store.answers(), *held}
            # Near the end, a closed tab must not keep the last samples.
            is_ample = len(answered | self._reserved.keys()) < len(snapshot.readable)
            taken = answered | self._reserved.keys() if is_ample else answered
            free = (row for row in snapshot.random_order.tolist() if row not in taken)
            random = [*islice(free, size)]
            picked = snapshot.picks(taken | {*random[: size - size // 2]}, size // 2)
            random = [row for row in random if row not in picked][: size - len(picked)]
            rows = [r for r in chain(*zip_longest(random, picked)) if r is not None]
            self._reserved |= dict.fromkeys(rows, (tab, now))
        blind = {"purpose": MEASURE}
        return [
            card | (blind if row in random else self._with_prediction(row, IMPROVE))
            for row, card in zip(rows, self.cards.of(rows), strict=True)
        ]

    def browse(self, kind: str, value: str, order: str, page: int) -> Json:
        snapshot, answers = self.snapshot, self.store.answers()
        if kind == "answered":
            rows = np.array([*answers], np.int64)[::-1]
        else:
            rows = snapshot.ordered(snapshot.matching(kind, value), order)
        shown = rows[page * PAGE :][:PAGE].tolist()
        cards = [
            card
            | self._with_prediction(row, CORRECT)
            | {"answer": answers[row].label if row in answers else None}
            for row, card in zip(shown, self.cards.of(shown), strict=True)
        ]
        return {"cards": cards, "rows": rows.tolist(), "pages": -(-len(rows) // PAGE)}

    def answer(
        self, rows: Sequence[int], label: str, purpose: str, *, is_new: bool, replaces: bool
    ) -> Json:
        """Store a label, or "" to skip. An earlier, other label is kept unless this `replaces` it.

        Return what `undo` needs, the label as it is stored, and how many were kept.
        """
        self._must_be_rows(rows)
        if purpose not in (MEASURE, IMPROVE, CORRECT):
            raise CrmaError(f"A label cannot have the purpose {purpose}.")
        label, undoing, kept = label and self._checked(label.strip(), is_new), [], []
        is_new = (
            bool(self.snapshot.model.classes and label)
            and label not in self.snapshot.source_classes
        )

        def decide(answers: Answers) -> Answers:
            changes = {}
            for row in rows:
                before = answers.get(row)
                if before and before.label not in ("", label) and not replaces:
                    if purpose == CORRECT:
                        kept.append(row)
                        continue
                    raise Conflict(
                        f"Another tab has labelled that one {before.label}, which is kept. To "
                        "change it, find it under Browse."
                    )
                # A random sample stays one when its label is put right.
                why = before.origin.purpose if before and before.label else purpose
                if (after := Answer(label, Origin(why, is_new))) != before:
                    changes[row] = after
                    undoing.append([row, label, before and [before.label, *before.origin]])
            return changes

        self.store.change(decide)
        if len(self.store.answers()) >= ANSWERS_TO_WARM:
            self.retraining.warm()
        return {"undoing": undoing, "label": label, "kept": len(kept)}

    def undo(self, undoing: Sequence[Any]) -> None:
        """Put back the earlier answers, except where another tab has changed them since."""
        self._must_be_rows([row for row, _, _ in undoing])
        earlier = {
            (row, label): before and Answer(str(before[0]), Origin(before[1], bool(before[2])))
            for row, label, before in undoing
        }
        if any(answer and answer.origin.purpose not in PURPOSES for answer in earlier.values()):
            raise CrmaError("That change cannot be undone.")
        self.store.change(
            lambda answers: {
                row: before
                for (row, label), before in earlier.items()
                if row in answers and answers[row].label == label
            }
        )

    def retrain(self) -> None:
        self.retraining.start(self._adopt, any(a.label for a in self.store.answers().values()))

    def image(self, row: int, index: int) -> bytes:
        self._must_be_rows([row])
        return self.cards.image(row, index)

    def sound(self, row: int) -> bytes:
        self._must_be_rows([row])
        return self.cards.sound(row)

    def _with_prediction(self, row: int, purpose: str) -> Json:
        return {"purpose": purpose, "prediction": self.snapshot.prediction(row)}

    def _classes(self) -> list[str]:
        """The sources' classes come first, so that a new one does not change their keys."""
        new = (a.label for a in self.store.answers().values() if a.origin.is_new_class)
        return list(dict.fromkeys([*self.snapshot.source_classes, *new]))

    def _is_trained_on(self, labels: dict[int, str]) -> bool:
        if self.snapshot.model.is_regression:  # Its predictions.csv has them rounded.
            return labels.keys() == self.snapshot.trained.keys() and all(
                math.isclose(float(y), float(self.snapshot.trained[row]), rel_tol=1e-3)
                for row, y in labels.items()
            )
        return labels == self.snapshot.trained

    def _checked(self, label: str, is_new: bool) -> str:
        """Return the label as it is stored."""
        if self.snapshot.model.is_regression:
            has_comma = cells.decimal_mark(pl.Series([label])) == "comma" and "." not in label
            try:
                number = float(label.replace(",", ".") if has_comma else label)
            except ValueError:
                number = math.nan
            if not abs(number) < outcomes.LARGEST:
                raise CrmaError(f"{label} is not a plain number. Write it like 1234.5.")
            return repr(number)
        if label in self.snapshot.source_classes:  # The others take a pass over all answers.
            return label
        if (label := match_class(label, classes := self._classes())) in classes:
            return label
        if not is_new:
            raise CrmaError(f"There is no class {label}. To add it, choose New class.")
        is_plain = label.isprintable() and label == escape_formula(label) and label not in NO_LABEL
        if not is_plain or len(label) > LONGEST_CLASS:
            raise CrmaError(
                f"Give the class a name of up to {LONGEST_CLASS} characters, which is not ? and "
                "does not start with =, +, - or @."
            )
        return label

    def _must_be_rows(self, rows: Sequence[int]) -> None:
        are_numbers = all(type(row) is int for row in rows)
        if not (are_numbers and np.isin(rows, self.snapshot.readable).all()):
            raise CrmaError("That is no sample of this run's target.")
