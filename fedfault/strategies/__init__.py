"""One Flower Strategy per file, beside what it asks of a site."""

from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.exact import Exact
from fedfault.strategies.fedavg import FedAvg
from fedfault.strategies.recipe import Recipe

STRATEGIES: dict[str, type[FaultStrategy]] = {"exact": Exact, "fedavg": FedAvg}


def strategy_class(recipe: Recipe) -> type[FaultStrategy]:
    return STRATEGIES[recipe.strategy]
