"""Recipes: every setting of a run, read from TOML and checked."""

import json
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from fedfault.errors import InputError, suggest
from fedfault.models.schedule import Schedule
from fedfault.signals.plan import MAX_WINDOW, MIN_WINDOW, Bearing, SignalSettings
from fedfault.spreadsheet import text_of

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the recipes inside the package; a checkout and an app bundle, beside it.
_SHIPPED = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent


class Recipe(SignalSettings, Schedule):
    """docs/recipes.md describes the keys."""

    strategy: Literal["exact", "fedavg"] = "exact"
    model: Literal["lda", "cnn1d"] = "lda"
    rounds: int = Field(1, ge=1, le=99_999)
    sample_rate: float | None = Field(None, gt=0)
    window: int | None = Field(None, ge=MIN_WINDOW, le=MAX_WINDOW)
    healthy: str = "normal"
    title: str = ""
    holdout: float = Field(0.2, ge=0, le=0.5)
    shrinkage: float = Field(0.1, ge=1e-6, le=1)
    review_below: float = Field(0.6, ge=0, le=1)
    timeout: float = Field(3600, gt=0)

    @model_validator(mode="after")
    def _model_suits_strategy(self) -> Self:
        if (self.strategy == "exact") != (self.model == "lda"):
            raise ValueError(
                f"the strategy {self.strategy} cannot train the model {self.model}: exact fits "
                "lda, and the others train networks, as in --strategy fedavg"
            )
        return self


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_SHIPPED / "strategies").glob("*.toml"))}


def read_recipe(name_or_file: str) -> dict[str, Any]:
    """A recipe's keys. Those it leaves out come from the shipped recipe of its strategy."""
    shipped = shipped_recipes()
    path = shipped.get(name_or_file.lower(), Path(name_or_file))
    if not path.is_file():
        mend = "Check the path." if path.suffix else suggest(name_or_file, shipped)
        raise InputError(f"{name_or_file}: no such recipe or file. {mend}")
    try:
        with text_of(path) as file:
            keys = tomllib.loads(file.read())
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}. Correct that line.") from error
    strategy = str(keys.get("strategy", "default"))
    return read_recipe(strategy) | keys if shipped.get(strategy, path) != path else keys


def resolve(keys: Mapping[str, Any], assignments: Iterable[str], source: str) -> Recipe:
    """Check a recipe's keys, with KEY=VALUE assignments laid over them."""
    merged = json.loads(json.dumps(keys, default=str))
    assigned = set()
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as rounds=20.")
        *tables, name = parts = key.strip().replace("-", "_").split(".")
        assigned.add(parts[0])
        table = merged
        for part in tables:
            if not isinstance(table.get(part), dict):
                table[part] = {}
            table = table[part]
        table[name] = _value(text.strip())
    try:
        return Recipe.model_validate(merged)
    except ValidationError as error:
        # A misspelt key also shows as a missing one; the first says more.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        place = [part for part in fault["loc"] if isinstance(part, str)]
        origin = "--set" if place and place[0] in assigned else f"Recipe {source}"
        if fault["type"] == "extra_forbidden":
            known = (Bearing if len(place) > 1 else Recipe).model_fields
            problem = f"unknown key '{'.'.join(place)}'. {suggest(place[-1], known)}"
        else:
            value = f"{'.'.join(place)} = {fault['input']!r}: " if place else ""
            problem = f"{value}{fault['msg'].removeprefix('Value error, ')}."
        raise InputError(f"{origin}: {problem}") from None


def as_assignments(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from as_assignments(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}={json.dumps(value, ensure_ascii=False, default=str)}"


def _value(text: str) -> Any:
    """A TOML value; else words, as a shell leaves them once it has taken the quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if "," in text or (text.startswith("[") and text.endswith("]")):
            return [word.strip() for word in text.strip("[]").split(",")]
        return text
