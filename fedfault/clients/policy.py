"""What a site allows. It owns this, and a run can only tighten it."""

from pathlib import Path
from typing import Literal

from flwr.app import UserConfig
from pydantic import Field

from fedfault.codec import Payload
from fedfault.errors import InputError, Refusal, suggest
from fedfault.plugins import is_import_path, require_allowed
from fedfault.settings import read_settings
from fedfault.strategies import STRATEGIES, obstacle_to_masks
from fedfault.strategies.payloads import Briefing
from fedfault.strategies.terms import MASKS, MIN_GROUP, Mask


class Policy(Payload):
    """docs/privacy.md describes the keys."""

    format: Literal[1] = 1
    strategies: list[str] = [name for name, each in STRATEGIES.items() if not each.simulation_only]
    plugins: list[str] | None = []  # None allows all
    min_windows: int = Field(8, ge=1)  # sums over fewer approach the windows themselves
    min_group: int = Field(MIN_GROUP, ge=MIN_GROUP)
    by_name: bool = False
    mask: Mask = "sums"

    @classmethod
    def of(cls, node_config: UserConfig, simulated: bool) -> Policy:
        """The file that the node's configuration names, or the defaults."""
        # In a simulation one person holds all the data.
        free = {"strategies": [*STRATEGIES], "plugins": None, "by_name": True, "mask": "none"}
        given = {
            key.replace("-", "_"): node_config[key]
            for key in node_config.keys() & {"min-windows", "min-group"}
        }
        if file := node_config.get("policy"):
            return cls.read(Path(str(file))).model_copy(update=given)
        return cls.model_validate((free if simulated else {}) | given)

    @classmethod
    def read(cls, file: Path) -> Policy:
        policy = read_settings(file, cls)
        for name in set(policy.strategies) - STRATEGIES.keys():
            raise InputError(f"{file}: there is no strategy '{name}'. {suggest(name, STRATEGIES)}")
        return policy

    def require_met_by(self, briefing: Briefing, anchor: bool) -> None:
        recipe, terms = briefing.recipe, briefing.terms
        if self.plugins is None:  # a simulation
            return
        # Before the members are resolved, as a member's strategy may name any file.
        for keys in (dict(recipe), *recipe.members):
            for name in filter(None, map(keys.get, ("strategy", "within"))):
                if is_import_path(str(name)):
                    require_allowed(str(name))
                elif name not in self.strategies:
                    raise Refusal(f"its policy does not allow the strategy {name}")
            if not str(model := keys.get("model", "lda")).isidentifier():
                require_allowed(str(model))
        if anchor:  # it gives no sums of its own, and holds to its min_group when it aggregates
            return
        for key, asked, least in (
            ("min_windows", recipe.min_windows or self.min_windows, self.min_windows),
            ("min_group", terms.min_group, self.min_group),
        ):
            if asked < least:
                raise Refusal(f"its policy demands {key} of at least {least}, and not {asked}")
        if MASKS.index(terms.mask) < MASKS.index(self.mask):
            raise Refusal(f"its policy demands mask={self.mask}, and not {terms.mask}")
        if obstacle := obstacle_to_masks(recipe, terms.mask):
            raise Refusal(obstacle)
