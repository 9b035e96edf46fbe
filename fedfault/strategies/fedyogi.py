"""FedYogi (Reddi et al., 2021, Algorithm 2): FedAdam whose second moment changes additively."""

import numpy as np

from fedfault.codec import Array
from fedfault.strategies.fedadam import FedAdam


class FedYogi(FedAdam):
    def second_moment(self, before: Array, squared_change: Array) -> Array:
        direction = np.sign(before - squared_change)
        return np.asarray(before - (1 - self.recipe.beta2) * squared_change * direction)
