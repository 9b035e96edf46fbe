"""Users' own classes, named by import path."""

import pkgutil
import re
import sys
from typing import Any

from fedfault.errors import InputError


def is_import_path(name: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*[:.][A-Z]\w*", name))


def load_class(path: str, base: type[Any]) -> type[Any]:
    """The class at `module:Name`. The working directory is searched last, so it shadows nothing."""
    if "" not in sys.path:
        sys.path.append("")
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import {path}: {error}. Install its module, or run from the folder that "
            "holds it."
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{path} is not a subclass of {base.__module__}.{base.__name__}.")
    return found
