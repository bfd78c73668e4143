"""The ways to train a network, one to a file. `config/registry.py` names them."""

from crma.config.options import Options, option
from crma.config.registry import METHODS
from crma.data.batches import Batch
from crma.methods.base import Method, Stage, Update

__all__ = ["METHODS", "Batch", "Method", "Options", "Stage", "Update", "option"]
