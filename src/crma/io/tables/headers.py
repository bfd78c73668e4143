"""Text files whose first row is not a full header: none at all, R's, or a list of files."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from crma.config.settings import ReadOptions
from crma.data.raw import column_key
from crma.io.audio import AUDIO_SUFFIXES
from crma.io.folders import IMAGE_SUFFIXES

_SUFFIX = "|".join(map(re.escape, (*IMAGE_SUFFIXES, *AUDIO_SUFFIXES)))
_LISTED = re.compile(rf'([^,;|\t"]+?(?:{_SUFFIX}))(?:[ ,;|\t]+([^,;|\t"]*))?', re.IGNORECASE)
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


def lacks_row_names(top: Sequence[Sequence[str]], *, is_quoted: bool) -> bool:
    """Return whether the first row is a header without a name for the rows' names, as R writes.

    Without R's quotes, the rows must be counted, or else hold nothing but numbers.
    """
    header, *body = [row for row in top if row] or [[]]
    if not body or len(header) < 2 or any(len(row) != len(header) + 1 for row in body):
        return False
    names = [row[0] for row in body]
    if len({*names}) < len(names) or not any(row[-1] for row in body):
        return False
    is_counted = all(map(str.isdecimal, names)) and names == sorted(names, key=int)
    is_matrix = not any(map(is_number, names)) and all(is_number(c) for r in body for c in r[1:])
    return is_quoted or (len(body) >= LEAST_ROWS and (is_counted or is_matrix))


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?|NA", cell))


def lists_files(lines: Sequence[str]) -> bool:
    """Return whether these first lines each have a path, and maybe a label, with no header."""
    if not (matches := [_LISTED.fullmatch(line) for line in lines]) or not matches[0]:
        return False
    words = [(match[2] or "").split() for match in matches if match]
    has_more_columns = all(len(each) > 1 and any(map(is_number, each)) for each in words)
    return 2 * len(words) > len(lines) and not has_more_columns


def listed(lines: Iterable[str]) -> Iterator[list[str]]:
    """A path may hold spaces, so it ends at its suffix."""
    for line in filter(None, map(str.strip, lines)):
        yield [*match.groups("")] if (match := _LISTED.fullmatch(line)) else [line, ""]
