"""Recipes: every setting of a run, read from TOML and checked."""

import json
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, ValidationError, field_validator, model_validator

from fedfault.errors import InputError, suggest
from fedfault.models.meta_learner import Stacker
from fedfault.models.prototypes import Similarity
from fedfault.models.schedule import Schedule
from fedfault.plugins import is_import_path
from fedfault.settings import SHIPPED, problem_in, read_toml
from fedfault.signals.plan import MAX_WINDOW, MIN_WINDOW, FeatureName, SignalSettings
from fedfault.strategies.terms import Mask

Settings = Mapping[str, Any] | Sequence[str]  # keys and values, or KEY=VALUE strings


class CommonKeys(SignalSettings):
    """What every strategy reads."""

    strategy: str = "exact"
    model: str = "lda"
    sample_rate: float | None = Field(None, gt=0)
    window: int | None = Field(None, ge=MIN_WINDOW, le=MAX_WINDOW)
    healthy: str = Field("normal", coerce_numbers_to_str=True)
    title: str = Field("", coerce_numbers_to_str=True)
    holdout: float = Field(0.2, ge=0, le=0.5)
    shrinkage: float = Field(0.1, ge=1e-6, le=1)
    review_below: float = Field(0.6, ge=0, le=1)
    drift_threshold: float | None = Field(None, gt=0)
    timeout: float = Field(3600, gt=0)

    # Left out, each is what the strictest site's policy demands.
    mask: Mask | None = None
    min_group: int | None = Field(None, ge=2)
    min_windows: int | None = Field(None, ge=1)

    members: list[dict[str, Any]] = Field([], max_length=16)
    stacker: Stacker | Literal["none"] | None = None
    keep_stack: Literal["validated", "always"] = "validated"
    stack_from: Literal["sites", "anchor"] = "sites"

    @field_validator("stacker", mode="before")
    @classmethod
    def _on_or_off(cls, value: object) -> object:
        return ("xgboost" if value else "none") if isinstance(value, bool) else value

    @property
    def meta_learner(self) -> Stacker | None:
        if self.stacker is None:
            asked = self.members or self.keep_stack == "always" or self.stack_from == "anchor"
            return "xgboost" if asked else None
        return None if self.stacker == "none" else self.stacker


class Recipe(CommonKeys, Schedule):
    """docs/recipes.md describes the keys."""

    rounds: int = Field(1, ge=1, le=99_999)
    participation: float = Field(1.0, gt=0, le=1)
    quorum: float = Field(0.5, gt=0, le=1)
    class_weights: Literal["none", "balanced"] | dict[str, PositiveFloat] = "none"
    distillation: float = Field(0.0, ge=0)
    refit: bool = False

    mu: float = Field(0.01, ge=0)
    server_learning_rate: float = Field(1.0, gt=0)
    beta1: float = Field(0.9, ge=0, lt=1)
    beta2: float = Field(0.99, ge=0, lt=1)
    tau: float = Field(1e-3, gt=0)

    within: str | None = None
    anchors: int = Field(2, ge=1, le=1000)
    merge_every: int = Field(1, ge=0)
    migrate: bool = True
    similarity: Similarity = "euclidean"

    kl_weight: float | None = Field(None, gt=0)
    draws: int = Field(100, ge=2, le=10_000)
    damping: float = Field(0.3, ge=0, lt=1)
    warm_up: bool = False
    importance: Literal["evidence", "published"] = "evidence"
    variance_limit: float = Field(1.0, gt=0)
    release: bool = True

    options: dict[str, Any] = {}
    wrapper: str | None = None
    wrapper_options: dict[str, Any] = {}

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if (self.min_local_epochs or 0) > self.local_epochs:
            raise ValueError("min_local_epochs is above local_epochs")
        if "raw" in self.features and len(self.features) > 1:
            raise ValueError("raw cannot be combined with other features, except as a member")
        if self.alignment != "none" and self.features == ["raw"]:
            raise ValueError("alignment shifts features, which does nothing for raw windows")
        if self.alignment != "none" and "views" in self.features:
            raise ValueError("alignment does not apply to views")
        return self

    @property
    def follows_arrivals(self) -> bool:
        """Whether edges take in the rows that their manifests gain during the run."""
        return self.strategy == "anchors" and self.within != "exact" and not self.members

    @property
    def within_cloud(self) -> bool:
        """Whether it is the cloud that aggregates, and not an anchor."""
        return self.strategy not in ("anchors", "specialists")

    def with_members(self) -> list[Recipe]:
        """This recipe, then each further member's. All see the same windows and the same split."""
        own, recipes = self.model_dump(exclude_none=True), [self]
        shared = {key: own[key] for key in own.keys() & _SHARED_BY_MEMBERS}
        for number, keys in enumerate(self.members, 2):
            if clash := sorted(keys.keys() & _SHARED_BY_MEMBERS):
                raise InputError(f"Member {number}: all members share {clash[0]}. Set it above.")
            base = read_recipe(str(keys["strategy"])) if "strategy" in keys else own
            base = {key: base[key] for key in base.keys() - _SHARED_BY_MEMBERS} | shared
            if "within" in keys and "strategy" not in keys:  # it brings its own model and rates
                base = read_recipe(self.strategy) | {"features": self.features} | shared
            keys = {key: value for key, value in keys.items() if key != "strategy"}
            recipes.append(resolve(base | keys, [], f"member {number}"))
        return recipes

    def all_features(self) -> list[FeatureName]:
        """What the sites extract: every member's features, with the waveform last."""
        if not self.members:
            return self.features
        names = dict.fromkeys(name for each in self.with_members() for name in each.features)
        return sorted(names, key=lambda name: name == "raw")


_OF_A_BLEND: dict[str, list[object]] = {
    "features": ["views", ["views"]],
    "members": [[]],
    "stacker": [None, False, "none"],
    "keep_stack": ["validated"],
    "stack_from": ["sites"],
}
ANCHOR_KEYS = {"within", "anchors", "merge_every", "migrate", "similarity"}
BAYESIAN_KEYS = {"kl_weight", "draws", "damping", "warm_up", "importance", "variance_limit"}
_SHARED_BY_MEMBERS = {*CommonKeys.model_fields, "device", "anchors"} - {
    "strategy",
    "model",
    "features",
    "shrinkage",
}


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted((SHIPPED / "strategies").glob("*.toml"))}


def read_recipe(name_or_file: str) -> dict[str, Any]:
    """A recipe's keys. Those it leaves out come from the shipped recipe of its strategy."""
    shipped = shipped_recipes()
    path = shipped.get(name_or_file.lower(), Path(name_or_file))
    if not path.is_file() and is_import_path(name_or_file):
        return read_recipe("fedavg") | {"strategy": name_or_file}
    if not path.is_file():
        mend = "Check the path." if path.suffix else suggest(name_or_file, shipped)
        raise InputError(f"{name_or_file}: no such recipe or file. {mend}")
    keys = read_toml(path)
    strategy = str(keys.get("strategy", "default"))
    base = strategy if strategy in shipped else "fedavg"
    return keys if shipped[base] == path else read_recipe(base) | keys


def resolve(keys: Mapping[str, Any], assignments: Iterable[str], source: str) -> Recipe:
    """Check a recipe's keys, with KEY=VALUE assignments laid over them."""
    merged = json.loads(json.dumps(keys, default=str))
    assigned = set()
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as rounds=20.")
        first, *inner = key.strip().split(".", 1)  # a label may hold a dot
        first = first.replace("-", "_")
        if first == "strategy":  # it would keep the other strategy's rates
            raise InputError(f"--set {assignment}: choose the strategy with --strategy.")
        assigned.add(first)
        value = _value(text.strip())
        if inner:
            table = merged.get(first)
            value = {**(table if isinstance(table, dict) else {}), inner[0]: value}
        merged[first] = value
    if merged.get("within") in list(shipped_recipes()):  # it brings its own model and rates
        merged = read_recipe(merged["within"]) | merged
    if merged.get("strategy") == "blend" and any(
        merged.get(key, usual[0]) not in usual for key, usual in _OF_A_BLEND.items()
    ):  # with other features or a stack, what is left of it is its one discriminant
        own = merged["features"] not in _OF_A_BLEND["features"]
        merged |= {"strategy": "exact", "features": merged["features"] if own else "spectrum"}
    try:
        return Recipe.model_validate(merged)
    except ValidationError as error:
        key, problem = problem_in(error, Recipe)
        origin = "--set" if key in assigned else f"Recipe {source}"
        raise InputError(f"{origin}: {problem}") from None


def as_assignments(settings: Settings, prefix: str = "") -> list[str]:
    if not isinstance(settings, Mapping):
        return [settings] if isinstance(settings, str) else list(settings)
    assignments = []
    for key, value in settings.items():
        if isinstance(value, Mapping):
            assignments += as_assignments(value, f"{prefix}{key}.")
        elif value is not None:
            assignments.append(
                f"{prefix}{key}={json.dumps(value, ensure_ascii=False, default=str)}"
            )
    return assignments


def _value(text: str) -> Any:
    """A TOML value; else words, as a shell leaves them once it has taken the quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        with suppress(ValueError):  # a list of tables, as Python's callers give it
            if text.startswith("[{"):
                return json.loads(text)
        if "," in text or (text.startswith("[") and text.endswith("]")):
            return [word.strip() for word in text.strip("[]").split(",")]
        return text
