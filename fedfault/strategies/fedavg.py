"""FedAvg (McMahan et al., 2017): sites train from the global weights, and the cloud averages.

The other optimisers change it through `correction` at a site and `server_step` in the cloud.
Both see parameters only. Buffers, such as BatchNorm's variances, are always plainly averaged.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords, aggregate_metricrecords

from fedfault.codec import Array, Payload
from fedfault.strategies.cloud import Update
from fedfault.strategies.local_round import LocalRound
from fedfault.strategies.neural import NeuralStrategy
from fedfault.strategies.payloads import (
    ARRAYS,
    CONFIG,
    LOSS,
    METRICS,
    WEIGHT,
    RoundCheck,
    WeightSums,
    adding,
    carries,
    flaw_of,
    from_record,
    packed,
    to_record,
    unpacked,
)
from fedfault.strategies.site import Site

if TYPE_CHECKING:
    from torch import Tensor

    from fedfault.models.training import Loss

STEPS = "steps"


class FedAvg(NeuralStrategy):
    def correction(self, local: LocalRound, parameters: Tensor) -> Tensor | None:
        """At a site: what is added to the gradient at every step."""
        return None

    def loss(self, local: LocalRound) -> Loss:
        """At a site: the loss of a batch."""
        return local.loss()

    def extras(self, local: LocalRound) -> list[Payload]:
        """At a site, after training: what it sends beside its weights."""
        return []

    def share_of(self, update: Update) -> float:
        """What a site's parameters count for in `server_step`. Masks need to know it."""
        return update.windows

    def server_step(
        self, server_round: int, current: Array, mean: Array, updates: Sequence[Update]
    ) -> Array:
        """In the cloud: the next parameters, from the current ones and the sites' weighted mean."""
        return mean

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._current = arrays
        return super().configure_train(server_round, arrays, config, grid)

    def adopt(self, arrays: ArrayRecord) -> None:
        # Only their shapes count, and the network then need not be built.
        self._current, self.initial_weights = arrays, from_record(arrays)

    def train_at_site(self, site: Site, content: RecordDict) -> RecordDict:
        local = self.local_round(site, content)
        check = RoundCheck(confusion=site.held_out_confusion(local.network.scores))
        trained = local.train(self.loss(local), lambda values: self.correction(local, values))
        metrics = {WEIGHT: local.training_windows, LOSS: trained.loss, STEPS: trained.steps}
        reply = RecordDict(
            {
                ARRAYS: to_record(local.network.weights()),
                METRICS: MetricRecord(dict(metrics)),
                CONFIG: packed(check, *self.extras(local)),
            }
        )
        masks = self.briefing.terms.mask == "all" and self.recipe.within_cloud
        return self._as_sums(reply) if masks else reply

    def flaw(self, reply: RecordDict) -> str | None:
        update = Update(0, reply)
        if not np.isfinite([update.metric(name) for name in (WEIGHT, LOSS, STEPS)]).all():
            return "its reply holds NaN or infinity"
        if min(update.windows, update.metric(STEPS)) <= 0:
            return "it did not train"
        shapes = {name: values.shape for name, values in self.initial_weights.items()}
        return flaw_of(from_record(reply.array_records[ARRAYS]), shapes)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        updates = Update.of(replies)
        return self.aggregate(server_round, updates) if updates else (None, None)

    def aggregate(
        self, server_round: int, updates: Sequence[Update]
    ) -> tuple[ArrayRecord, MetricRecord]:
        if carries(updates[0].content, WeightSums):
            updates = self._from_sums(updates)
        contents = [update.content for update in updates]
        weights = from_record(aggregate_arrayrecords(contents, WEIGHT))
        current = self._current["parameters"].numpy().astype(np.float64)
        stepped = self.server_step(server_round, current, weights["parameters"], updates)
        arrays = to_record(weights | {"parameters": stepped.astype(np.float32)})
        return arrays, aggregate_metricrecords(contents, WEIGHT)

    def _share(self, update: Update, name: str) -> float:
        return self.share_of(update) if name == "parameters" else update.windows

    def _as_sums(self, reply: RecordDict) -> RecordDict:
        weights = from_record(reply.array_records[ARRAYS])
        sums = {name: self._share(Update(0, reply), name) * weights[name] for name in weights}
        reply[ARRAYS] = to_record({name: np.zeros_like(weights[name]) for name in weights})
        return adding(reply, WeightSums(weights=sums))

    def _from_sums(self, updates: Sequence[Update]) -> list[Update]:
        """As if every site had sent the mean, which gives the same step."""
        parts = [unpacked(update.content, WeightSums).weights for update in updates]
        mean = {
            name: np.sum([part[name] for part in parts], 0)
            / sum(self._share(update, name) for update in updates)
            for name in parts[0]
        }
        return [Update(u.node, RecordDict({**u.content, ARRAYS: to_record(mean)})) for u in updates]
