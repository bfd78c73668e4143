"""One file a method."""

from crma.methods.base import Method
from crma.methods.crma import Crma
from crma.methods.source_only import SourceOnly

__all__ = ["METHODS", "Method"]

METHODS: dict[str, type[Method]] = {"crma": Crma, "source-only": SourceOnly}
