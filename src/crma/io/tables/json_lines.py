"""One JSON object a line, or one list of objects."""

import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from crma.config import limits
from crma.config.settings import ReadOptions
from crma.data.raw import RawDomain, column_key
from crma.io.tables import values

Record = dict[str, Any]

CHARACTERS_AT_ONCE = 1 << 20


def read(
    path: Path, wanted: Collection[str], layout: ReadOptions, size: int
) -> Iterator[RawDomain]:
    held: list[Record] = []
    names: list[str] = []  # of the whole file: a block's own records may leave some out
    for record in _records(path):
        held.append(record)
        if len(held) == 2 * size:
            names = names or _names(_records(path))
            yield _table(path, names, held[:size])
            del held[:size]
    yield _table(path, names or _names(held), held)


def _names(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record))


def _table(path: Path, names: list[str], records: list[Record]) -> RawDomain:
    limits.columns(str(path), len(names))
    keys, spelt = {name: column_key(name) for name in names}, dict[str, str]()
    for name, key in keys.items():
        spelt.setdefault(key, name)
    columns: dict[str, list[Any]] = {key: [None] * len(records) for key in spelt}
    for row, record in enumerate(records):
        for name, value in record.items():
            columns[keys[name]][row] = value
    return values.table(str(path), ((spelt[k], values.column_of(c)) for k, c in columns.items()))


def _records(path: Path) -> Iterator[Record]:
    found = (each for v in _values(path) for each in (v if isinstance(v, list) else [v]))
    for row, record in enumerate(found):
        if not isinstance(record, dict):
            raise ValueError(f"record {row + 1} is not an object with names and values")
        yield _flattened(record)


def _values(path: Path) -> Iterator[Any]:
    """Each top-level value, on however many lines. Numbers stay as typed, for labels' sake."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)
    text, lines, more = "", 0, " "
    with path.open(encoding="utf-8-sig") as file:
        while more:
            more = file.read(max(3 * len(text), CHARACTERS_AT_ONCE))
            text, at = text + more, 0
            while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
                try:
                    value, at = decoder.raw_decode(text, at)
                except json.JSONDecodeError as error:
                    if more:  # the value may only be cut off
                        break
                    raise ValueError(f"{error.msg}, on line {lines + error.lineno}") from error
                yield value
            text, lines = text[at:], lines + text.count("\n", 0, at)


def _flattened(record: Record, prefix: str = "") -> Record:
    flat: Record = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = json.dumps(value) if isinstance(value, bool) else value
    return flat
