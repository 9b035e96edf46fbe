"""SCAFFOLD (Karimireddy et al., 2020), option II: control variates cancel each site's drift.

In the paper's symbols, x is `current`, y_i a site's parameters, c the cloud's variate, c_i a
site's, and K its steps. As there, sites count equally, however many windows they hold.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import RecordDict

from fedfault.codec import Array, Payload
from fedfault.errors import InputError
from fedfault.strategies.cloud import Update
from fedfault.strategies.fedavg import FedAvg
from fedfault.strategies.local_round import LocalRound
from fedfault.strategies.payloads import VariateChange, adding, flaw_of, unpacked
from fedfault.strategies.recipe import Recipe
from fedfault.strategies.site import Site

if TYPE_CHECKING:
    from torch import Tensor


class CloudVariate(Payload):
    values: Array
    # The last round whose reply from this site was aggregated. The site goes on from the variate
    # of that round, so a reply that was lost or left out moves neither side.
    accepted: int


class SiteVariate(Payload):
    values: Array


class Scaffold(FedAvg):
    @classmethod
    def check(cls, recipe: Recipe) -> None:
        super().check(recipe)
        if recipe.optimizer != "sgd" or recipe.momentum:
            raise InputError("scaffold's variates assume plain SGD. Set optimizer=sgd, momentum=0.")
        if recipe.wrapper:
            raise InputError("A wrapper would not see scaffold's variates. Use another strategy.")

    def content_for(self, node: int, content: RecordDict, training: bool) -> RecordDict:
        if not training:
            return content
        if not self.state:
            variate = np.zeros_like(self.initial_weights["parameters"])
            self.state = {"variate": variate, "accepted": np.zeros(len(self.sites), np.int64)}
        accepted = int(self.state["accepted"][self.position_of(node)])
        return adding(content, CloudVariate(values=self.state["variate"], accepted=accepted))

    def train_at_site(self, site: Site, content: RecordDict) -> RecordDict:
        self._cloud = unpacked(content, CloudVariate)
        self._own = np.zeros_like(self._cloud.values)
        if self._cloud.accepted:
            self._own = site.load(self._cloud.accepted, SiteVariate).values
        self._drift: Tensor | None = None
        return super().train_at_site(site, content)

    def correction(self, local: LocalRound, parameters: Tensor) -> Tensor:
        if self._drift is None:
            self._drift = local.network.tensor(self._cloud.values - self._own)
        return self._drift

    def extras(self, local: LocalRound) -> list[Payload]:
        moved = (local.start - local.network.parameters).cpu().numpy()
        change = moved / (local.steps * self.recipe.learning_rate) - self._cloud.values
        local.site.save(local.number, SiteVariate(values=self._own + change), self._cloud.accepted)
        return [VariateChange(values=change)]

    def flaw(self, reply: RecordDict) -> str | None:
        shapes = {"values": self.state["variate"].shape}
        return super().flaw(reply) or flaw_of(dict(unpacked(reply, VariateChange)), shapes)

    def share_of(self, update: Update) -> float:
        return 1

    def server_step(
        self, server_round: int, current: Array, mean: Array, updates: Sequence[Update]
    ) -> Array:
        changes = [unpacked(update.content, VariateChange).values for update in updates]
        # The sum over all sites' number: the mean change, times the share that took part.
        self.state["variate"] = self.state["variate"] + np.sum(changes, axis=0) / len(self.sites)
        self.state["accepted"][[self.position_of(update.node) for update in updates]] = server_round
        moved = np.mean([update.parameters for update in updates], axis=0) - current
        return np.asarray(current + self.recipe.server_learning_rate * moved)
