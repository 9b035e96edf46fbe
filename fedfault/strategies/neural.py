"""What every strategy that trains a network shares: the network, its validation and its refit."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedfault.codec import Payload
from fedfault.diagnosis.model import Classifier
from fedfault.errors import InputError, suggest
from fedfault.models.bayesian.layers import BAYESIAN
from fedfault.models.discriminant import ClassSums
from fedfault.models.neural import ENCODER, NETWORKS, Architecture, Network, Weights
from fedfault.models.trees import TREES
from fedfault.plugins import is_import_path
from fedfault.signals.manifest import spelling_key
from fedfault.signals.table import TRAIN
from fedfault.strategies import refit
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.local_round import LocalRound, new_network
from fedfault.strategies.payloads import Briefing, SiteValidation, from_record, to_record, unpacked
from fedfault.strategies.recipe import Recipe
from fedfault.strategies.site import Site

if TYPE_CHECKING:
    from fedfault.models.flat_network import FlatNetwork


class NeuralStrategy(FaultStrategy):
    def __init__(self, briefing: Briefing) -> None:
        super().__init__(briefing)
        self.architecture = Architecture(
            name=self.recipe.model,
            channels=self.shape[0],
            length=self.shape[1],
            classes=self.classes,
            waveform=briefing.view.is_waveform,
        )
        if objection := self.architecture.objection():
            raise InputError(
                f"The model {self.recipe.model} makes no sense on these features "
                f"({', '.join(self.recipe.features)}): {objection}. Use others, or cnn1d."
            )

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        model = recipe.model
        if model not in (*NETWORKS, ENCODER) and not is_import_path(model):
            mends = {
                "lda": "Use --strategy exact.",
                BAYESIAN: "Use --strategy ring, or fedag.",
                **dict.fromkeys(TREES, "Use --strategy pooled."),
            }
            mend = mends.get(model) or suggest(model, NETWORKS)
            raise InputError(f"{recipe.strategy} trains networks, and '{model}' is none. {mend}")

    @cached_property
    def initial_weights(self) -> Weights:
        network = self._in_the_cloud()
        if self.recipe.refit:
            _ = network.head  # a network without one is refused before it is trained
        return network.weights()

    def initial_arrays(self) -> ArrayRecord:
        known = {spelling_key(label) for label in self.briefing.classes}
        for label in (
            self.recipe.class_weights if isinstance(self.recipe.class_weights, dict) else ()
        ):
            if spelling_key(label) not in known:
                raise InputError(f"class_weights names no class '{label}'. {suggest(label, known)}")
        return to_record(self.initial_weights)

    def classifier(self, arrays: ArrayRecord) -> Classifier:
        return Network(architecture=self.architecture, weights=from_record(arrays))

    def local_round(self, site: Site, content: RecordDict) -> LocalRound:
        return LocalRound(self.briefing, self.architecture, site, content)

    def validate_at_site(self, site: Site, content: RecordDict) -> SiteValidation:
        local = self.local_round(site, content)
        tally = site.held_out_tally(local.network.scores)
        rest = refit.held_out_sums(local.network, site) if self.recipe.refit else None
        one_class = np.count_nonzero(site.windows.class_counts(TRAIN)) < 2
        if one_class or self.simulation_only or not tally.confusion.any():
            return SiteValidation(federated=tally, alone=None, rest=rest)
        alone = local.train_alone()
        if self.recipe.refit:
            refit.refit(alone, [refit.embedding_sums(alone, site, TRAIN)], self.recipe.shrinkage)
        return SiteValidation(
            federated=tally, alone=site.held_out_confusion(alone.scores), rest=rest
        )

    def before_validation(self, arrays: ArrayRecord, grid: Grid) -> ArrayRecord:
        if not self.recipe.refit:
            return arrays
        content = self.content(self.rounds, arrays, ConfigRecord())
        messages = [Message(content, node, "query.strategy") for node in grid.get_node_ids()]
        parts = [unpacked(reply.content, ClassSums) for reply in grid.send_and_receive(messages)]
        network = self._in_the_cloud().load(from_record(arrays))
        self._training_sums = refit.refit(network, parts, self.recipe.shrinkage)
        return to_record(network.weights())

    def answer_at_site(self, site: Site, content: RecordDict) -> Payload:
        return refit.embedding_sums(self.local_round(site, content).network, site, TRAIN)

    def after_validation(
        self, arrays: ArrayRecord, results: Sequence[SiteValidation]
    ) -> ArrayRecord:
        if not self.recipe.refit:
            return arrays
        network = self._in_the_cloud().load(from_record(arrays))
        rest = [result.rest for result in results if result.rest]
        refit.refit(network, [self._training_sums, *rest], self.recipe.shrinkage)
        return to_record(network.weights())

    def _in_the_cloud(self) -> FlatNetwork:
        return new_network(self.architecture, self.briefing, "cpu")
