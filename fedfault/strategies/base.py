"""What a strategy provides: Flower's five methods for the cloud, and two for the sites."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from logging import getLogger
from typing import ClassVar
from zlib import crc32

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedfault.codec import Array, Payload
from fedfault.diagnosis.model import Classifier
from fedfault.diagnosis.scores import macro_f1
from fedfault.signals.features import feature_shape
from fedfault.signals.table import WindowTable
from fedfault.strategies.payloads import (
    ARRAYS,
    CONFIG,
    ROUND,
    Briefing,
    SiteValidation,
    packed,
    unpacked,
)


@dataclass(frozen=True)
class Site:
    """A site as a strategy sees it."""

    name: str
    windows: WindowTable
    simulated: bool  # one person holds all sites' data

    def random(self, seed: int, server_round: int) -> np.random.Generator:
        """The same numbers in whichever process and order the site runs."""
        return np.random.default_rng([seed, server_round, crc32(self.name.encode())])


class FaultStrategy(Strategy):
    """The cloud and every site each make their own instance from the briefing.

    A site's instance lasts for one message. The cloud's lasts for the run, and what it keeps in
    `state` is checkpointed.
    """

    fits_held_out: ClassVar[bool] = False  # whether the final model learns from held-out windows

    def __init__(self, briefing: Briefing) -> None:
        self.briefing = briefing
        self.recipe = briefing.recipe
        self.classes = len(briefing.classes)
        self.shape = feature_shape(briefing.plan)
        self.state: dict[str, Array] = {}

    @property
    def rounds(self) -> int:
        return self.recipe.rounds

    @abstractmethod
    def initial_arrays(self) -> ArrayRecord: ...

    @abstractmethod
    def classifier(self, arrays: ArrayRecord) -> Classifier:
        """The model that the aggregated arrays stand for."""

    @abstractmethod
    def train_at_site(self, site: Site, content: RecordDict) -> RecordDict: ...

    @abstractmethod
    def validate_at_site(self, site: Site, content: RecordDict) -> SiteValidation: ...

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        content = self.content(server_round, arrays, config)
        return [Message(content, node, "train") for node in grid.get_node_ids()]

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        content = self.content(server_round, arrays, config)
        return [Message(content, node, "evaluate") for node in grid.get_node_ids()]

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        results = [unpacked(reply.content, SiteValidation) for reply in replies]
        score = macro_f1(np.sum([result.federated.confusion for result in results], axis=0))
        return None if score is None else MetricRecord({"macro_f1": score})

    def summary(self) -> None:
        getLogger("flwr").info("\t%s on %s", self.recipe.model, ", ".join(self.recipe.features))

    def content(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, *extras: Payload
    ) -> RecordDict:
        settings = packed(self.briefing, *extras, onto=config)
        settings[ROUND] = server_round
        return RecordDict({ARRAYS: arrays, CONFIG: settings})
