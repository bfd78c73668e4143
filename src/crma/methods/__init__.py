"""One file a method. Importing one makes it usable by its name."""

from crma.data.batches import Batch
from crma.methods import (
    adda,
    crma,
    dan,
    dann,
    dctn,
    ltc_msda,
    m3sda,
    mcd,
    mdan,
    mdda,
    source_only,
    views,
)
from crma.methods.base import METHODS, Method, Stage, Update
from crma.options import Options, option

__all__ = ["METHODS", "Batch", "Method", "Options", "Stage", "Update", "option"]
__all__ += ["adda", "crma", "dan", "dann", "dctn", "ltc_msda", "m3sda", "mcd", "mdan", "mdda"]
__all__ += ["source_only", "views"]
