"""FedNova (Wang et al., 2020): a site that took more steps does not count for more.

Each site's change is divided by its effective steps (the paper's |a_i|_1), and their weighted mean
is multiplied by the weighted mean of those steps (tau_eff).
"""

from collections.abc import Sequence

import numpy as np

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.strategies.cloud import Update
from fedfault.strategies.fedavg import STEPS, FedAvg
from fedfault.strategies.recipe import Recipe


class FedNova(FedAvg):
    @classmethod
    def check(cls, recipe: Recipe) -> None:
        super().check(recipe)
        if recipe.optimizer != "sgd":
            raise InputError("fednova cannot count Adam's effective steps. Set optimizer=sgd.")

    def server_step(
        self, server_round: int, current: Array, mean: Array, updates: Sequence[Update]
    ) -> Array:
        steps, rho = np.array([update.metric(STEPS) for update in updates]), self.recipe.momentum
        # With momentum a gradient keeps acting in every later step.
        effective = (steps - rho * (1 - rho**steps) / (1 - rho)) / (1 - rho)
        windows = [update.windows for update in updates]
        per_step = [
            (each.parameters - current) / a for each, a in zip(updates, effective, strict=True)
        ]
        change = np.average(effective, weights=windows) * np.average(per_step, 0, windows)
        return np.asarray(current + change)
