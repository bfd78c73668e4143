"""The labelled samples that a model is scored on, with their subjects and subgroups."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.data.raw import RawDomain
from crma.diagnostics.bootstrap import Bootstrap
from crma.errors import CrmaError
from crma.tasks.classes import class_key
from crma.tasks.labels import in_order

MOST_SUBGROUPS = 50


@dataclass(frozen=True)
class Truth:
    raw: RawDomain  # with its labels, and with groups if it has subjects
    trained_on: Sequence[int] = ()  # rows that are left out
    by: str | None = None  # the column that splits the rows into subgroups
    subgroups: Sequence[str] = ()  # its cells

    def rows(self, is_readable: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Return the rows that count."""
        rows = np.setdiff1d(np.flatnonzero(is_readable), self.trained_on)
        if not len(rows) and not self.trained_on:
            raise CrmaError(f"No image that {self.raw} labels could be read. Label others.")
        if not len(rows):
            raise CrmaError(
                f"The model was trained on every labelled sample in {self.raw}, so they cannot "
                "score it. Label others: `crma review` draws them."
            )
        return rows

    def bootstrap(self, rows: NDArray[np.int64]) -> Bootstrap:
        groups = self.raw.groups
        return Bootstrap(len(rows), [groups[row] for row in rows] if groups else None)

    def sizes(self, rows: NDArray[np.int64]) -> dict[str, Any]:
        return {"samples": len(rows), "subjects": self.bootstrap(rows).n_subjects}

    def split(self, rows: NDArray[np.int64]) -> Iterator[tuple[str, NDArray[np.int64]]]:
        """Yield each subgroup's name and rows."""
        spellings, members = dict[str, str](), defaultdict[str, list[int]](list)
        for row in rows.tolist() if self.by else ():
            cell = self.subgroups[row].strip() or "(empty)"
            members[spellings.setdefault(class_key(cell), cell)].append(row)
        if len(members) > MOST_SUBGROUPS:
            raise CrmaError(
                f"--by {self.by} splits {self.raw} into {len(members):,} subgroups, and the most "
                f"is {MOST_SUBGROUPS}. Add a column that puts its values into a few ranges."
            )
        for name in in_order(sorted(members)):
            yield name, np.array(members[name])
