"""TOML files that people write, checked against a model."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from fedfault.errors import InputError, suggest
from fedfault.spreadsheet import text_of

_PACKAGE = Path(__file__).parent
# A wheel carries recipes and templates inside the package; a checkout and an app bundle, beside it.
SHIPPED = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with text_of(path) as file:
            return tomllib.loads(file.read())
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}. Correct that line.") from error


def read_settings[M: BaseModel](path: Path, kind: type[M]) -> M:
    try:
        return kind.model_validate(read_toml(path))
    except ValidationError as error:
        raise InputError(f"{path}: {problem_in(error, kind)[1]}") from None


def problem_in(error: ValidationError, kind: type[BaseModel]) -> tuple[str, str]:
    """The top-level key at fault, and what is wrong."""
    # A misspelt key also shows as a missing one; the first says more.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    place = [part for part in fault["loc"] if isinstance(part, str)]
    name, words = ".".join(place), fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        schema = kind.model_json_schema()
        tables = schema.get("$defs", {}).values() if len(place) > 1 else [schema]
        known = {key for table in tables for key in table.get("properties", ())}
        return place[0], f"unknown key '{name}'. {suggest(place[-1], known)}"
    if fault["type"] == "missing":
        return place[0], f"the key '{name}' is missing. Add it."
    return (place[0], f"{name} = {fault['input']!r}: {words}.") if place else ("", f"{words}.")
