"""One site's part in one round of training a network."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property
from itertools import islice
from math import inf
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import RecordDict

from fedfault.models.neural import Architecture
from fedfault.signals.manifest import spelling_key
from fedfault.signals.table import TRAIN
from fedfault.strategies.payloads import ARRAYS, CONFIG, ROUND, Briefing, from_record
from fedfault.strategies.site import Site

if TYPE_CHECKING:  # torch is imported on use, as the other strategies must start without it
    from torch import Tensor

    from fedfault.models.flat_network import FlatNetwork
    from fedfault.models.training import Correction, Loss, Trained

# A study in this process may watch each site's network after every epoch.
after_epoch: ContextVar[Callable[[LocalRound], None] | None] = ContextVar("watch", default=None)

_CONVERGED = 0.01  # the loss at which a site's own model, trained for comparison, stops


def new_network(architecture: Architecture, briefing: Briefing, device: str) -> FlatNetwork:
    from fedfault.models.flat_network import FlatNetwork

    return FlatNetwork(architecture, device, briefing.seed)


class LocalRound:
    def __init__(
        self, briefing: Briefing, architecture: Architecture, site: Site, content: RecordDict
    ) -> None:
        self.briefing, self.recipe = briefing, briefing.recipe
        self.architecture, self.site, self.content = architecture, site, content
        self.number = int(str(content.config_records[CONFIG][ROUND]))
        self.received = from_record(content.array_records[ARRAYS])
        self.network = self._new_network().load(self.received)
        self.start: Tensor = self.network.parameters.clone()  # the global parameters
        self.steps = 0  # taken so far
        self.watchers: list[Callable[[LocalRound], None]] = [*filter(None, [after_epoch.get()])]

    def loss(self) -> Loss:
        from fedfault.models import losses

        if not self.recipe.distillation:
            return losses.classification(self.network, self.class_weights)
        teacher = self._new_network().load(self.received)
        return losses.distilled(self.network, self.class_weights, teacher, self.recipe.distillation)

    def train(self, loss: Loss, correction: Correction) -> Trained:
        from fedfault.models.training import epochs

        random, most = self.site.random(self.briefing.seed, self.number), self.recipe.local_epochs
        count = int(random.integers(self.recipe.min_local_epochs or most, most + 1))
        passes = epochs(self.network, self.site.windows, self.recipe, random, loss, correction)
        for trained in islice(passes, count):
            self.steps = trained.steps
            for watch in self.watchers:
                watch(self)
            if self.steps >= (self.recipe.max_local_steps or inf):
                break
        return trained

    def train_alone(self) -> FlatNetwork:
        """The same network from the same start, for as many epochs, without the other sites."""
        from fedfault.models import losses
        from fedfault.models.training import epochs

        network, random = self._new_network(), self.site.random(self.briefing.seed, 0)
        loss = losses.classification(network, self.class_weights)
        passes = epochs(network, self.site.windows, self.recipe, random, loss)
        for trained in islice(passes, self.recipe.rounds * self.recipe.local_epochs):
            if trained.loss < _CONVERGED:
                break
        return network

    @property
    def training_windows(self) -> int:
        return int(self.site.windows.class_counts(TRAIN).sum())

    @cached_property
    def class_weights(self) -> Tensor | None:
        """By the federation's counts, so that all sites minimise parts of one loss."""
        wanted, counts = self.recipe.class_weights, np.array(self.briefing.class_windows)
        if isinstance(wanted, dict):
            stated = {spelling_key(label): weight for label, weight in wanted.items()}
            weights = [stated.get(spelling_key(label), 1) for label in self.briefing.classes]
            return self.network.tensor(np.array(weights))
        return self.network.tensor(counts.mean() / counts) if wanted == "balanced" else None

    def _new_network(self) -> FlatNetwork:
        return new_network(self.architecture, self.briefing, self.recipe.device)
