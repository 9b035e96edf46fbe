"""FedAdam (Reddi et al., 2021, Algorithm 2): the cloud takes Adam steps along the mean change.

Flower's FedAdam adds a bias correction that the paper lacks, steps buffers as if they were
parameters, and keeps its moments where no checkpoint reaches them.
"""

from collections.abc import Sequence

import numpy as np

from fedfault.codec import Array
from fedfault.strategies.cloud import Update
from fedfault.strategies.fedavg import FedAvg


class FedAdam(FedAvg):
    def second_moment(self, before: Array, squared_change: Array) -> Array:
        return np.asarray(self.recipe.beta2 * before + (1 - self.recipe.beta2) * squared_change)

    def server_step(
        self, server_round: int, current: Array, mean: Array, updates: Sequence[Update]
    ) -> Array:
        recipe, change = self.recipe, mean - current
        m = recipe.beta1 * self.state.get("m", 0) + (1 - recipe.beta1) * change
        v = self.second_moment(self.state.get("v", np.array(recipe.tau**2)), change**2)
        self.state = {"m": m.astype(np.float32), "v": v.astype(np.float32)}
        return np.asarray(current + recipe.server_learning_rate * m / (np.sqrt(v) + recipe.tau))
