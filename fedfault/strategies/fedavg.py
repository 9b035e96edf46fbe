"""FedAvg (McMahan et al., 2017): sites train from the global weights, and the cloud averages.

torch is imported inside the methods that need it, as the other strategies must start without it.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

from fedfault.codec import Array
from fedfault.diagnosis.scores import confusion_of
from fedfault.diagnosis.tally import Tally
from fedfault.models.neural import Architecture, Network
from fedfault.signals.table import HELD_OUT, TRAIN
from fedfault.strategies.base import FaultStrategy, Site
from fedfault.strategies.payloads import (
    ARRAYS,
    CONFIG,
    METRICS,
    ROUND,
    WEIGHT,
    RoundCheck,
    SiteValidation,
    from_record,
    packed,
    to_record,
)

if TYPE_CHECKING:
    from fedfault.models.flat_network import FlatNetwork

_CONVERGED = 0.01  # the loss at which a site's own model, trained for comparison, stops


class FedAvg(FaultStrategy):
    @property
    def architecture(self) -> Architecture:
        return Architecture(
            name=self.recipe.model,
            channels=self.shape[0],
            length=self.shape[1],
            classes=self.classes,
            waveform=self.briefing.plan.is_waveform,
        )

    def initial_arrays(self) -> ArrayRecord:
        return to_record(self._network("cpu").weights())

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        contents = [reply.content for reply in replies]
        metrics = [content.metric_records[METRICS] for content in contents]
        shares = np.array([each[WEIGHT] for each in metrics], np.float64)
        shares /= shares.sum()
        weights = [from_record(content.array_records[ARRAYS]) for content in contents]
        mean = {
            name: (shares @ np.stack([each[name] for each in weights])).astype(np.float32)
            for name in weights[0]
        }
        loss = shares @ np.array([each["loss"] for each in metrics])
        return to_record(mean), MetricRecord({"loss": float(loss)})

    def classifier(self, arrays: ArrayRecord) -> Network:
        return Network(architecture=self.architecture, weights=from_record(arrays))

    def train_at_site(self, site: Site, content: RecordDict) -> RecordDict:
        from fedfault.models.training import train

        network = self._network(self.recipe.device).load(from_record(content.array_records[ARRAYS]))
        check = RoundCheck(confusion=self._confusion(network, site))
        random = site.random(self.briefing.seed, int(str(content.config_records[CONFIG][ROUND])))
        trained = train(network, site.windows, self.recipe, random, self.recipe.local_epochs)
        windows = int(site.windows.class_counts(TRAIN).sum())
        return RecordDict(
            {
                ARRAYS: to_record(network.weights()),
                METRICS: MetricRecord({WEIGHT: windows, "loss": trained.loss}),
                CONFIG: packed(check),
            }
        )

    def validate_at_site(self, site: Site, content: RecordDict) -> SiteValidation:
        from fedfault.models.training import train

        network = self._network(self.recipe.device).load(from_record(content.array_records[ARRAYS]))
        tally = Tally.empty(self.classes)
        for features, labels in site.windows.chunks(HELD_OUT):
            tally += Tally.of(network.scores(features), labels)
        if not tally.confusion.any() or np.count_nonzero(site.windows.class_counts(TRAIN)) < 2:
            return SiteValidation(federated=tally, alone=None)
        alone = self._network(self.recipe.device)
        epochs = self.recipe.rounds * self.recipe.local_epochs
        random = site.random(self.briefing.seed, 0)
        train(alone, site.windows, self.recipe, random, epochs, good_enough=_CONVERGED)
        return SiteValidation(federated=tally, alone=self._confusion(alone, site))

    def _network(self, device: str) -> "FlatNetwork":
        from fedfault.models.flat_network import FlatNetwork

        return FlatNetwork(self.architecture, device, self.briefing.seed)

    def _confusion(self, network: "FlatNetwork", site: Site) -> Array:
        confusion = np.zeros((self.classes, self.classes), np.int64)
        for features, labels in site.windows.chunks(HELD_OUT):
            confusion += confusion_of(labels, network.scores(features).argmax(1), self.classes)
        return confusion
