"""What the ServerApp is asked to do, read from Flower's run configuration."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from flwr.app import UserConfig

from fedfault.diagnosis.run_folder import RunFolder
from fedfault.errors import InputError
from fedfault.strategies import strategy_class
from fedfault.strategies.recipe import Recipe, read_recipe, resolve

_MAY_CHANGE_ON_RESUME = {"rounds", "device", "timeout", "quorum", "title"}


@dataclass(frozen=True)
class Job:
    folder: RunFolder
    recipe: Recipe
    seed: int
    resume: bool
    sites: int  # how many to wait for; 0 if not said

    def __post_init__(self) -> None:
        strategy_class(self.recipe).check(self.recipe)

    @classmethod
    def of(cls, config: UserConfig) -> "Job":
        """Checks all that can be checked without a site. What is not given is "", -1 or 0."""
        out = Path(str(config["out"]))
        if not out.is_absolute():
            raise InputError('Give the run\'s folder as an absolute path: out="/path/to/run".')
        folder, name, seed = RunFolder(out), str(config["strategy"]), int(config["seed"])
        assignments, sites = shlex.split(str(config["set"])), int(config["sites"])
        if not (config["resume"] and folder.is_run()):
            folder.require_unused()
            recipe = resolve(read_recipe(name or "default"), assignments, name or "default")
            return cls(folder, recipe, max(seed, 0), resume=False, sites=sites)

        record = folder.record()
        before = resolve(record.recipe, [], str(out))
        recipe = resolve(
            read_recipe(name) if name else record.recipe, assignments, name or str(out)
        )
        changed = [key for key, value in recipe if value != getattr(before, key)]
        changed += ["seed"] if seed not in (-1, record.seed) else []
        if fixed := [key for key in changed if key not in _MAY_CHANGE_ON_RESUME]:
            raise InputError(
                f"{out}: was started with another {', '.join(fixed)}. Resume it without "
                "--strategy, --set and --seed, or start a new run in another folder."
            )
        return cls(folder, recipe, record.seed, resume=True, sites=sites)
