"""Networks: extractors, stacked heads and per-domain batch norm."""

from torch import Tensor

from crma.nn import extractors, published
from crma.nn.network import Network

BUILT_IN = {"compact": extractors.compact, "lenet": extractors.lenet}


def build(encoder: str, size: int, known: Tensor, pretrained: bool = False) -> Network:
    """The named network, for images of `size` pixels and sources with the `known` classes."""
    if encoder in BUILT_IN:
        return Network(BUILT_IN[encoder](size), known)
    return Network(published.extractor(encoder, size, pretrained), known)
