"""Converting texts to the token ids that an encoder takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.errors import import_extra

PAD = -1

Ids = NDArray[np.int64]


class Tokeniser:
    """`tokeniser` is the JSON of one from the tokenizers library; `longest` counts tokens."""

    def __init__(self, tokeniser: str, longest: int, prompt: str, lower: bool) -> None:
        self._tokeniser = import_extra("tokenizers", "text").Tokenizer.from_str(tokeniser)
        self._tokeniser.no_padding()
        self._tokeniser.no_truncation()
        self._lower = lower
        # Each window gets the special tokens that the model expects around a text, and its prompt.
        sample = self._tokeniser.encode("a")
        inside = [i for i, sequence in enumerate(sample.sequence_ids) if sequence is not None]
        self.before = [*sample.ids[: inside[0]], *self._ids(prompt.rstrip())]
        self.after = sample.ids[inside[-1] + 1 :]
        self.longest = longest

    @property
    def about(self) -> dict[str, Any]:
        """What another program needs to tokenise a text in the same way."""
        return {"tokeniser": self._tokeniser.to_str(), "lower": self._lower}

    def windows(self, text: str, length: int) -> list[Ids]:
        """Split a text's tokens into as few windows of equal size as will hold them."""
        ids = np.array(self._ids(text), np.int64)
        parts = np.array_split(ids, -(-len(ids) // self.room(length)) or 1)
        return [self._with_special_tokens(part.tolist()) for part in parts]

    def ends(self, text: str, length: int) -> Ids:
        """Return a text as one window. A text that is too long loses its middle."""
        ids, room = self._ids(text), self.room(length)
        if len(ids) > room:
            ids = ids[: room // 2] + ids[room // 2 - room :]
        return self._with_special_tokens(ids)

    def _ids(self, text: str) -> list[int]:
        text = text.lower() if self._lower else text
        return self._tokeniser.encode(text, add_special_tokens=False).ids

    def room(self, length: int) -> int:
        return min(length, self.longest) - len(self.before) - len(self.after)

    def _with_special_tokens(self, ids: list[int]) -> Ids:
        return np.array([*self.before, *ids, *self.after] or [0], np.int64)


def padded(rows: Sequence[Ids], length: int | None = None) -> NDArray[np.int32]:
    batch = np.full((len(rows), length or max(map(len, rows))), PAD, np.int32)
    for row, ids in enumerate(rows):
        batch[row, : len(ids)] = ids
    return batch
