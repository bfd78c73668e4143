"""Reading JSON files that hold one object on each line, or one list of objects."""

import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from crma.config import limits
from crma.config.settings import ReadOptions
from crma.data.raw import RawDomain, column_key
from crma.errors import CrmaError
from crma.io.tables import compression, values

Record = dict[str, Any]

READ_CHARACTERS = 1 << 20
ERRORS = (ValueError, RecursionError, *compression.ERRORS)
FIX = "Give one JSON object a line, in UTF-8."


def read(
    path: Path, wanted: Collection[str], options: ReadOptions, size: int
) -> Iterator[RawDomain]:
    buffer: list[Record] = []
    names: list[str] = []  # These come from the whole file, since a block may lack some.
    for record in _records(path):
        buffer.append(record)
        if len(buffer) == 2 * size:
            names = names or _names(_records(path))
            yield _table(path, names, buffer[:size])
            del buffer[:size]
    yield _table(path, names or _names(buffer), buffer)


def _names(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record))


def _table(path: Path, names: list[str], records: list[Record]) -> RawDomain:
    limits.columns(str(path), len(names))
    if len(records) == 1 and len(names) > 1 and all(_is_texts(v) for v in records[0].values()):
        raise CrmaError(
            f"{path} is one object that holds lists. Give one record for each image or sample, "
            'such as {"path": "a.png", "label": "cat", "site": "north"}.'
        )
    keys = {name: column_key(name) for name in names}
    first_spelling = {key: name for name, key in reversed(keys.items())}
    columns: dict[str, list[Any]] = {key: [None] * len(records) for key in keys.values()}
    for row, record in enumerate(records):
        for name, value in record.items():
            columns[keys[name]][row] = value
    named = ((first_spelling[key], values.to_column(cells)) for key, cells in columns.items())
    return values.make_table(str(path), named)


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _records(path: Path) -> Iterator[Record]:
    records = (
        item for v in _top_level_values(path) for item in (v if isinstance(v, list) else [v])
    )
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise ValueError(f"record {row + 1} is not an object with names and values")
        yield _flatten(record)


def _top_level_values(path: Path) -> Iterator[Any]:
    """Yield each top-level value. Numbers stay as text, so that labels keep their spelling."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)
    text, n_lines, chunk = "", 0, " "
    with compression.opened(path, encoding="utf-8-sig") as file:
        while chunk:
            chunk = file.read(max(3 * len(text), READ_CHARACTERS))
            text, offset = text + chunk, 0
            while (offset := json.decoder.WHITESPACE.match(text, offset).end()) < len(text):  # type: ignore[attr-defined]
                try:
                    value, offset = decoder.raw_decode(text, offset)
                except json.JSONDecodeError as error:
                    if chunk:  # The rest of the value may be in the next chunk.
                        break
                    raise ValueError(f"{error.msg}, on line {n_lines + error.lineno}") from error
                yield value
            text, n_lines = text[offset:], n_lines + text.count("\n", 0, offset)


def _flatten(record: Record, prefix: str = "") -> Record:
    flat: Record = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = json.dumps(value) if isinstance(value, bool) else value
    return flat
