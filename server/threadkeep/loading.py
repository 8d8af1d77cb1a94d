"""Loads the operator's own code, which options name as `module:attribute`."""

import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from threadkeep.errors import SetupError

IMPORT_PATH = re.compile(r"[\w.]+:[^\W\d][\w.]*")


def load_object(path: str, flag: str) -> Any:
    """What `module:attribute` names. The working directory is searched too, as uvicorn does."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise SetupError(f"{flag}: cannot load {path}: {error}") from None
