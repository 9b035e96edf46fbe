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

    def share_of(self, update: Update) -> float:
        return update.windows / self._effective_steps(update)

    def server_step(
        self, server_round: int, current: Array, mean: Array, updates: Sequence[Update]
    ) -> Array:
        effective = [self._effective_steps(update) for update in updates]
        windows = [update.windows for update in updates]
        per_step = [
            (each.parameters - current) / a for each, a in zip(updates, effective, strict=True)
        ]
        change = np.average(effective, weights=windows) * np.average(per_step, 0, windows)
        return np.asarray(current + change)

    def _effective_steps(self, update: Update) -> float:
        """With momentum a gradient keeps acting in every later step."""
        steps, rho = update.metric(STEPS), self.recipe.momentum
        return float((steps - rho * (1 - rho**steps) / (1 - rho)) / (1 - rho))
