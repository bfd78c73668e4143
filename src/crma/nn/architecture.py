"""Which feature extractor a model's network has."""

from dataclasses import dataclass

from torch import nn

from crma.errors import CrmaError

ADAPTER, CUSTOM = "adapter", "own"  # a small layer above vectors, and a user's own module


@dataclass(frozen=True)
class Architecture:
    name: str  # `ADAPTER`, `CUSTOM`, a built-in network, or an encoder that is trained
    revision: str | None = None
    listed: bool = True  # in timm or in crma. If not, building it takes the encoder's files.
    rescaled: bool = False  # whether a text encoder's output is brought to the size that heads need

    @property
    def takes_vectors(self) -> bool:
        return self.name == ADAPTER

    def must_match(self, custom: nn.Module | None) -> None:
        if (self.name == CUSTOM) != (custom is not None):
            raise CrmaError(
                "This run was trained with an extractor of your own. In Python, give it again: "
                "crma.load(run, extractor=module)."
                if custom is None
                else "This run has a built-in extractor. Leave out `extractor`."
            )
