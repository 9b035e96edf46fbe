"""One Flower Strategy per file, beside what it asks of a site."""

from flwr.serverapp.strategy import Strategy

from fedfault.errors import InputError, suggest
from fedfault.models.trees import TREES
from fedfault.plugins import is_import_path, load_class
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.blended import Blended
from fedfault.strategies.borrowed import Borrowed
from fedfault.strategies.exact import Exact
from fedfault.strategies.local import Local
from fedfault.strategies.optimisers import OPTIMISERS
from fedfault.strategies.pooled import Pooled, PooledTrees
from fedfault.strategies.recipe import Recipe
from fedfault.strategies.rings.fedag import FedAg
from fedfault.strategies.rings.ring import Ring
from fedfault.strategies.rings.ring_channels import RingAlone, RingChannels, RingVariance
from fedfault.strategies.terms import Mask
from fedfault.strategies.tiers.anchors import Anchors
from fedfault.strategies.tiers.specialists import Specialists

BAYESIAN_STRATEGIES: dict[str, type[FaultStrategy]] = {
    "ring": Ring,
    "ring-channels": RingChannels,
    "ring-variance": RingVariance,
    "fedag": FedAg,
    "ring-alone": RingAlone,
}
STRATEGIES: dict[str, type[FaultStrategy]] = {
    "blend": Blended,
    "exact": Exact,
    **OPTIMISERS,
    "anchors": Anchors,
    "specialists": Specialists,
    **BAYESIAN_STRATEGIES,
    "local": Local,
    "pooled": Pooled,
}


def strategy_class(recipe: Recipe) -> type[FaultStrategy]:
    name = recipe.strategy
    if name == "pooled" and recipe.model in TREES:
        return PooledTrees
    if name in STRATEGIES:
        return STRATEGIES[name]
    if not is_import_path(name):
        raise InputError(f"There is no strategy '{name}'. {suggest(name, STRATEGIES)}")
    found = load_class(name, Strategy)
    return found if issubclass(found, FaultStrategy) else Borrowed


def obstacle_to_masks(recipe: Recipe, mask: Mask) -> str:
    """Why a run of this recipe cannot keep from the cloud what `mask` promises."""
    if mask != "none" and recipe.alignment != "none":
        return "alignment needs the sums of each site or condition, which masks hide"
    grouped = (
        [each for each in recipe.with_members() if each.within == "exact"] if mask != "none" else []
    )
    if len(grouped) > 1:
        return "two members with within=exact may group the edges differently, and be subtracted"
    for each in recipe.with_members() if mask == "all" else ():
        if each.strategy in OPTIMISERS and (each.wrapper or each.participation < 1):
            return "masked weights take no wrapper, and need a participation of 1"
        if each.strategy not in ("blend", "exact", "anchors", "specialists", *OPTIMISERS):
            return f"the weights of {each.strategy} cannot be masked"
    return ""
