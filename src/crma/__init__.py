"""Multi-source domain adaptation: a model for a new place, from labelled data of others."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from crma.errors import CrmaError
from crma.version import __version__

if TYPE_CHECKING:
    from crma.api import adapt, label, load, report
    from crma.estimator import CRMAClassifier, CRMARegressor
    from crma.model.model import Model

__all__ = [
    "CRMAClassifier",
    "CRMARegressor",
    "CrmaError",
    "Model",
    "__version__",
    "adapt",
    "label",
    "load",
    "report",
]

_HOMES = {
    "adapt": "crma.api",
    "label": "crma.api",
    "load": "crma.api",
    "report": "crma.api",
    "Model": "crma.model.model",
    "CRMAClassifier": "crma.estimator",
    "CRMARegressor": "crma.estimator",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts at once."""
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'crma' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
