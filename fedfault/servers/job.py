"""What the ServerApp is asked to do, read from Flower's run configuration."""

import platform
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from flwr.app import UserConfig

from fedfault.diagnosis.run_folder import RunFolder, RunRecord
from fedfault.errors import InputError
from fedfault.models.trees import TREES
from fedfault.signals.plan import SignalSettings
from fedfault.strategies import strategy_class
from fedfault.strategies.recipe import Recipe, read_recipe, resolve
from fedfault.strategies.rings.ring import Ring
from fedfault.version import __version__

_MAY_CHANGE_ON_RESUME = {"rounds", "device", "timeout", "quorum", "title", "anchors"}
_MAY_CHANGE_ON_RESUME |= {"stacker", "keep_stack", "stack_from"}
_FIXED_IN_EXTENSION = {*SignalSettings.model_fields, "sample_rate", "window", "holdout", "strategy"}


@dataclass(frozen=True)
class Job:
    folder: RunFolder
    recipe: Recipe
    seed: int
    resume: bool
    sites: int  # how many to wait for; 0 if not said
    extends: str = ""  # a finished run of specialists, to which this one adds classes
    without: Sequence[str] = ()  # registered nodes that are to take no part

    def __post_init__(self) -> None:
        recipes = self.recipe.with_members()
        for number, recipe in enumerate(recipes, 1):
            try:
                strategy_class(recipe).check(recipe)
            except InputError as error:
                if number == 1:
                    raise
                mend = str(error).replace("--strategy ", "strategy=")
                raise InputError(f"Member {number}: {mend}") from None
            if not recipe.release and not issubclass(strategy_class(recipe), Ring):
                raise InputError(
                    "Only a ring can keep its model from the cloud. Leave release out."
                )
        if (
            self.recipe.meta_learner
            and self.recipe.keep_stack == "always"
            and not self.recipe.holdout
            and any(each.model != "lda" for each in recipes)
        ):
            raise InputError(
                "A stack is trained on held-out windows. Raise holdout, or set stacker=none."
            )
        if len({recipe.strategy == "pooled" for recipe in recipes}) > 1:
            raise InputError("pooled has one node for all sites, so all members must be pooled.")
        if self.recipe.alignment != "none" and "raw" in self.recipe.all_features():
            raise InputError("alignment does nothing for raw windows. Leave one of the two out.")

    def record(self) -> RunRecord:
        networks = {each.model for each in self.recipe.with_members()} - {"lda", *TREES}
        libraries = ["flwr", "numpy", "scipy", *(["torch"] if networks else [])]
        versions = {"fedfault": __version__, "python": platform.python_version()}
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return RunRecord(
            created=self.folder.record().created if self.folder.is_run() else now,
            seed=self.seed,
            recipe=self.recipe.model_dump(exclude_none=True),
            extends=self.extends,
            versions=versions | {name: version(name) for name in libraries},
        )

    @classmethod
    def of(cls, config: UserConfig) -> Job:
        """Checks all that can be checked without a site. What is not given is "", -1 or 0."""
        return replace(cls._of(config), without=shlex.split(str(config.get("without", ""))))

    @classmethod
    def _of(cls, config: UserConfig) -> Job:
        out = Path(str(config["out"]))
        if not out.is_absolute():
            raise InputError('Give the run\'s folder as an absolute path: out="/path/to/run".')
        folder, name, seed = RunFolder(out), str(config["strategy"]), int(config["seed"])
        assignments, sites = shlex.split(str(config["set"])), int(config["sites"])
        if not (config["resume"] and folder.is_run()):
            folder.require_unused()
            if extends := str(config.get("extend", "")):
                earlier = RunFolder(Path(extends))
                recipe = _extension(earlier, name, assignments)
                # Another seed would hold out windows that the earlier specialists have seen.
                if seed not in (-1, earlier.record().seed):
                    raise InputError(f"{extends}: an extension keeps its seed. Leave --seed out.")
                return cls(folder, recipe, earlier.record().seed, False, sites, extends)
            recipe = resolve(read_recipe(name or "default"), assignments, name or "default")
            return cls(folder, recipe, max(seed, 0), resume=False, sites=sites)

        record = folder.record()
        if str(config.get("extend", "")) not in ("", record.extends):
            raise InputError(f"{out}: already holds a run. An extension needs a new --out.")
        recipe, changed = _changed(record, name, assignments, str(out))
        changed += ["seed"] if seed not in (-1, record.seed) else []
        if fixed := [key for key in changed if key not in _MAY_CHANGE_ON_RESUME]:
            raise InputError(
                f"{out}: was started with another {', '.join(fixed)}. Resume it without "
                "--strategy, --set and --seed, or start a new run in another folder."
            )
        return cls(folder, recipe, record.seed, True, sites, record.extends)


def _changed(
    record: RunRecord, name: str, assignments: list[str], source: str
) -> tuple[Recipe, list[str]]:
    """What is asked for on top of a run's recipe, and the keys in which that differs."""
    before = resolve(record.recipe, [], source)
    recipe = resolve(read_recipe(name) if name else record.recipe, assignments, name or source)
    return recipe, [key for key, value in recipe if value != getattr(before, key)]


def _extension(earlier: RunFolder, name: str, assignments: list[str]) -> Recipe:
    earlier.require_complete()
    # Its own strategy's name must not bring back the settings that it had changed.
    name = "" if name == "specialists" else name
    recipe, changed = _changed(earlier.record(), name, assignments, str(earlier.path))
    if earlier.record().recipe["strategy"] != "specialists" or recipe.members:
        raise InputError(
            f"{earlier.path}: only a run of specialists can be extended, and with no members. "
            "Train anew with all classes."
        )
    if fixed := [key for key in changed if key in _FIXED_IN_EXTENSION]:
        raise InputError(
            f"{earlier.path}: its specialists were trained with another {', '.join(fixed)}. "
            "Extend it without such a --set or --strategy."
        )
    return recipe
