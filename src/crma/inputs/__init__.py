"""How samples become what a network takes. A model keeps its `Inputs`, to treat new data alike."""

from typing import Any

from crma.inputs.base import Context, Inputs
from crma.inputs.features import Features
from crma.inputs.raw import Pixels, Tensors, Tokens

__all__ = ["Context", "Features", "Inputs", "Pixels", "Tensors", "Tokens", "restore"]


def restore(saved: dict[str, Any]) -> Inputs:
    """The inverse of `Inputs.saved`."""
    kinds: dict[str, type[Inputs]] = {k.kind: k for k in (Features, Pixels, Tensors, Tokens)}
    return kinds[saved["kind"]].restore({k: v for k, v in saved.items() if k != "kind"})
