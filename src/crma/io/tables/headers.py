"""Text files whose first row is not a full header: none at all, R's, or a list of files."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from crma.config.settings import ReadOptions
from crma.data.raw import column_key
from crma.io.audio import AUDIO_SUFFIXES
from crma.io.folders import IMAGE_SUFFIXES

_SUFFIX = "|".join(map(re.escape, (*IMAGE_SUFFIXES, *AUDIO_SUFFIXES)))
_LISTED = re.compile(rf'([^,;\t"]+?(?:{_SUFFIX}))(?:[ ,;\t]+([^,;\t"]*))?', re.IGNORECASE)
LEAST_ROWS = 3


def made_up(width: int, wanted: Collection[str], options: ReadOptions) -> list[str]:
    """Return c1, c2 and so on. The last is the label, unless --label names another.

    `wanted` has the sources' columns, and so shows whether a target has its labels.
    """
    names = [f"c{number}" for number in range(1, width + 2)]
    if options.label:
        lacks_label = names[-1] in wanted and (label := column_key(options.label)) in names
        return [name for name in names if name != label] if lacks_label else names[:-1]
    return names[:-1] if names[-2] in wanted else [*names[:-2], "label"]


def lacks_row_names(top: Sequence[Sequence[str]]) -> bool:
    """Return whether the first row is a header without a name for the rows' names, as R writes."""
    header, *body = [row for row in top if row] or [[]]
    if len(body) < LEAST_ROWS or any(len(row) != len(header) + 1 for row in body):
        return False
    names = [row[0] for row in body]
    numbers = [int(name) for name in names if name.isdecimal()]
    is_named = not any(re.fullmatch(r"[-+\d.,]*", name) for name in names)
    is_counted = len(numbers) == len(names) and numbers == sorted(numbers)
    return len({*names}) == len(names) and (is_named or is_counted) and any(r[-1] for r in body)


def lists_files(lines: Sequence[str]) -> bool:
    """Return whether these first lines each have a path, and maybe a label, with no header."""
    matches = [_LISTED.fullmatch(line) for line in lines]
    return bool(matches) and bool(matches[0]) and 2 * sum(map(bool, matches)) > len(matches)


def listed(lines: Iterable[str]) -> Iterator[list[str]]:
    """A path may hold spaces, so it ends at its suffix."""
    for line in filter(None, map(str.strip, lines)):
        yield [*match.groups("")] if (match := _LISTED.fullmatch(line)) else [line, ""]
