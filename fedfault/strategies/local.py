"""The baseline `local`: each site trains its own network, and nothing is averaged."""

from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from fedfault.errors import InputError
from fedfault.models.neural import Network, Weights
from fedfault.models.site_networks import SiteNetworks
from fedfault.signals.manifest import spelling_key
from fedfault.strategies.cloud import Update
from fedfault.strategies.fedavg import FedAvg
from fedfault.strategies.payloads import ARRAYS, LOSS, from_record, to_record
from fedfault.strategies.recipe import Recipe


class Local(FedAvg):
    """The cloud only keeps the weights, a row per site, so that the run can resume."""

    simulation_only = True

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        super().check(recipe)
        if recipe.refit or recipe.wrapper:
            raise InputError("local has no global model to refit or wrap. Leave those keys out.")

    def initial_arrays(self) -> ArrayRecord:
        weights = from_record(super().initial_arrays())
        return to_record({name: np.tile(weights[name], (len(self.sites), 1)) for name in weights})

    def content(self, server_round: int, arrays: ArrayRecord, config: ConfigRecord) -> RecordDict:
        self._rows = from_record(arrays)  # once an exchange, not once a site
        return super().content(server_round, arrays, config)

    def content_for(self, node: int, content: RecordDict, training: bool) -> RecordDict:
        return RecordDict({**content, ARRAYS: to_record(_row(self._rows, self.position_of(node)))})

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        rows = self._rows
        updates = Update.of(replies)
        for update in updates:
            for name, values in from_record(update.content.array_records[ARRAYS]).items():
                rows[name][self.position_of(update.node)] = values
        loss = np.average([each.metric(LOSS) for each in updates], 0, [u.windows for u in updates])
        return to_record(rows), MetricRecord({LOSS: float(loss)})

    def classifier(self, arrays: ArrayRecord) -> SiteNetworks:
        rows = from_record(arrays)
        return SiteNetworks(
            networks={
                spelling_key(site): Network(architecture=self.architecture, weights=_row(rows, n))
                for n, site in enumerate(self.sites.values())
            }
        )


def _row(rows: Weights, position: int) -> Weights:
    return {name: values[position] for name, values in rows.items()}
