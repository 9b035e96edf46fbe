"""FedProx (Li et al., 2020): a site also minimises mu/2 * |w - w_global|^2."""

from typing import TYPE_CHECKING

from fedfault.strategies.fedavg import FedAvg
from fedfault.strategies.local_round import LocalRound

if TYPE_CHECKING:
    from torch import Tensor


class FedProx(FedAvg):
    def mu(self, local: LocalRound) -> float:
        return self.recipe.mu

    def correction(self, local: LocalRound, parameters: Tensor) -> Tensor:
        return self.mu(local) * (parameters - local.start)
