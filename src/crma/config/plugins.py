"""Loading a user's file of methods, candidates or metrics."""

import importlib.util
import sys
from pathlib import Path
from uuid import NAMESPACE_URL, uuid5

from crma.errors import CrmaError


def load(path: Path) -> None:
    """Run the file, whose classes then register themselves. Only a user's own word leads here."""
    name = f"crma_plugin_{uuid5(NAMESPACE_URL, path.resolve().as_uri()).hex}"  # one for each file
    spec = importlib.util.spec_from_file_location(name, path)
    if not (path.is_file() and spec):
        raise CrmaError(f"--plugin must be a Python file, and {path} is none.")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    # Not through cached bytecode, which can miss a quick edit. A mistake deserves its traceback.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
