"""`auto`, the default method: cross-validate candidates on the sources, and keep what works."""

from crma.nn.shallow import FittedModule
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData

__all__ = ["Candidate", "FittedModule", "PooledData"]
