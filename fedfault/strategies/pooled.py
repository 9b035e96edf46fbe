"""The baseline `pooled`: one simulated node holds every site's recordings."""

from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

from fedfault.models.trees import Trees, require_library
from fedfault.signals.table import TRAIN
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.fedavg import FedAvg
from fedfault.strategies.payloads import ARRAYS, SiteValidation, carrying, to_record, unpacked
from fedfault.strategies.recipe import Recipe
from fedfault.strategies.site import Site


class Pooled(FedAvg):
    """The average over one site is that site's network."""

    simulation_only = True


class PooledTrees(FaultStrategy):
    simulation_only = True

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        require_library(recipe.model)

    @property
    def rounds(self) -> int:
        return 1

    def initial_arrays(self) -> ArrayRecord:
        return ArrayRecord()

    def train_at_site(self, site: Site, content: RecordDict) -> RecordDict:
        features, labels = map(np.concatenate, zip(*site.windows.chunks(TRAIN), strict=True))
        seed = self.briefing.seed
        return carrying(Trees.fit(self.recipe.model, features, labels, self.classes, seed))

    def flaw(self, reply: RecordDict) -> None:
        unpacked(reply, Trees)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord | None]:
        [trees] = [unpacked(reply.content, Trees) for reply in replies]
        return to_record({"shown": trees.shown, "content": trees.content}), None

    def classifier(self, arrays: ArrayRecord) -> Trees:
        shown, content = arrays["shown"].numpy(), arrays["content"].numpy()
        return Trees(name=self.recipe.model, classes=self.classes, shown=shown, content=content)

    def validate_at_site(self, site: Site, content: RecordDict) -> SiteValidation:
        trees = self.classifier(content.array_records[ARRAYS])
        return SiteValidation(federated=site.held_out_tally(trees.scores), alone=None)
