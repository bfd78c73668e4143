"""The one exception that users are meant to see, and help with wording it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class CrmaError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""


def import_extra(module: str, extra: str) -> Any:
    """Import a library that only one of our extras installs."""
    try:
        return import_module(module)
    except ImportError as error:
        other = " Or use --encoder compact, which needs no download." if extra == "photos" else ""
        raise CrmaError(
            f"This needs {error.name}, which is not installed. In crma's clone, run "
            f'`pip install ".[{extra}]"`.{other}'
        ) from None


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_key = {name.casefold(): name for name in known}
    near = get_close_matches(word.casefold(), by_key, n=1)
    return by_key[near[0]] if near else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of `known`, or nothing if none is near."""
    near = nearest(word, known)
    return "" if near is None else f" Did you mean {near}?"


def list_of(names: Sequence[str], most: int = 5) -> str:
    """Return the first few of `names`, and how many more there are."""
    most += len(names) == most + 1  # a last name says more than "and 1 more"
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def plural(number: int, noun: str) -> str:
    """Return a number with its noun, such as `1 image`, `1,200 images` or `3 classes`."""
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, this leaves a name such as AUC as it is."""
    return text[:1].upper() + text[1:]
