"""Users' own classes, named by import path."""

import pkgutil
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fedfault.errors import InputError, Refusal

_allowed: ContextVar[Collection[str] | None] = ContextVar("plug-ins", default=None)


def is_import_path(name: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*[:.][A-Z]\w*", name))


@contextmanager
def only(paths: Collection[str] | None) -> Iterator[None]:
    """Within the block, refuse every other plug-in. None allows all."""
    token = _allowed.set(paths)
    try:
        yield
    finally:
        _allowed.reset(token)


def require_allowed(path: str) -> None:
    if (allowed := _allowed.get()) is not None and path not in allowed:
        raise Refusal(f"its policy does not allow the plug-in {path}")


def load_class(path: str, base: type[Any]) -> type[Any]:
    """The class at `module:Name`. The working directory is searched last, so it shadows nothing."""
    require_allowed(path)  # importing a module runs it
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
