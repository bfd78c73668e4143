"""Networks: extractors, stacked heads and per-domain batch norm."""

from crma.nn import extractors
from crma.nn.network import Network

__all__ = ["BUILT_IN", "Network"]

BUILT_IN = {"compact": extractors.compact, "lenet": extractors.lenet}
