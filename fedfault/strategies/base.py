"""What a strategy provides: Flower's five methods, and their counterparts at a site."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from logging import getLogger
from typing import ClassVar

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedfault.codec import Array, Payload
from fedfault.diagnosis.beliefs import BayesianMetrics
from fedfault.diagnosis.metrics import AnchorMetrics
from fedfault.diagnosis.model import Classifier
from fedfault.diagnosis.scores import macro_f1
from fedfault.errors import InputError
from fedfault.models.bayesian.layers import BAYESIAN
from fedfault.models.blend import Blend
from fedfault.models.prototypes import Prototypes
from fedfault.models.site_networks import Withheld
from fedfault.models.stack import Stack
from fedfault.signals.features import feature_shape
from fedfault.strategies.cloud import Cloud
from fedfault.strategies.panel import Candidate
from fedfault.strategies.payloads import (
    ARRAYS,
    CONFIG,
    ROUND,
    Briefing,
    SiteValidation,
    packed,
    unpacked,
)
from fedfault.strategies.recipe import ANCHOR_KEYS, BAYESIAN_KEYS, Recipe
from fedfault.strategies.site import Site


class FaultStrategy(Strategy):
    """The cloud and every site each make their own instance from the briefing.

    A site's instance lasts for one message. The cloud's lasts for the run, and what it keeps in
    `state` is checkpointed.
    """

    fits_held_out: ClassVar[bool] = False  # whether the final model learns from held-out windows
    needs_every_site: ClassVar[bool] = False  # if not, a round goes on above the recipe's quorum
    simulation_only: ClassVar[bool] = False
    uses_anchors: ClassVar[bool] = False  # if so, nodes may also join and leave between rounds

    cloud: Cloud  # in the cloud

    def __init__(self, briefing: Briefing) -> None:
        self.briefing = briefing
        self.recipe = briefing.recipe
        self.classes = len(briefing.classes)
        self.shape = feature_shape(briefing.view)
        self.state: dict[str, Array] = {}
        self.sites: dict[int, str] = {}  # in the cloud: names by node, in the order of the names
        self.holdings: dict[str, dict[str, int]] = {}  # in the cloud: windows by site and class

    @classmethod
    @abstractmethod
    def check(cls, recipe: Recipe) -> None:
        """Raise InputError if this strategy cannot follow the recipe."""

    @classmethod
    def at_sites(cls, recipe: Recipe) -> type[FaultStrategy]:
        """The strategy by which the sites learn."""
        return cls

    @classmethod
    def idle_keys(cls, recipe: Recipe) -> list[str]:
        """Keys that the recipe changes and this strategy does not read."""
        idle = set() if cls.uses_anchors or recipe.members else ANCHOR_KEYS
        idle = idle if recipe.model == BAYESIAN else idle | BAYESIAN_KEYS
        return list(recipe.model_dump(exclude_defaults=True, include=idle))

    @property
    def rounds(self) -> int:
        return self.recipe.rounds

    @property
    def quorum(self) -> float:
        return 1 if self.at_sites(self.recipe).needs_every_site else self.recipe.quorum

    @abstractmethod
    def initial_arrays(self) -> ArrayRecord: ...

    @abstractmethod
    def classifier(self, arrays: ArrayRecord) -> Classifier:
        """The model that the aggregated arrays stand for."""

    @abstractmethod
    def flaw(self, reply: RecordDict) -> str | None:
        """Why a reply to a training message must be left out."""

    def converse(self, server_round: int, messages: Iterable[Message]) -> list[Message]:
        """From a round's training messages to the sound replies that are aggregated."""
        return self.cloud.exchange(messages, self.flaw, server_round)

    def candidates(self, arrays: ArrayRecord) -> list[Candidate]:
        """The members that it brings to a stack."""
        classifier, recipe = self.classifier(arrays), self.recipe
        if self.fits_held_out or isinstance(classifier, Blend | Stack | Withheld):
            raise InputError(f"{recipe.strategy} cannot be stacked. Set stacker=none.")
        return [Candidate(name=recipe.model, features=recipe.features, model=classifier)]

    def topology(self, arrays: ArrayRecord) -> list[AnchorMetrics]:
        """Its anchors, as yet without scores."""
        return []

    def before_validation(self, arrays: ArrayRecord, grid: Grid) -> ArrayRecord:
        """A last step after the rounds; its `query.strategy` messages reach `answer_at_site`."""
        return arrays

    def after_validation(
        self, arrays: ArrayRecord, results: Sequence[SiteValidation]
    ) -> ArrayRecord:
        return arrays

    def bayesian_metrics(
        self, arrays: ArrayRecord, results: Sequence[SiteValidation]
    ) -> BayesianMetrics | None:
        return None

    def prototypes(
        self, arrays: ArrayRecord, results: Mapping[str, SiteValidation]
    ) -> Prototypes | None:
        return None

    def grown(self, site: Site, content: RecordDict) -> Site:
        """At a site, before any message: with whatever it has gained since its census."""
        return site

    def parcel_for(self, site: str, arrays: ArrayRecord) -> list[Payload] | None:
        """What a site needs beside a model that was withheld. None if it can get none."""
        return []

    def withheld_at_site(self, site: Site, content: RecordDict) -> Classifier:
        raise NotImplementedError("this strategy withholds no model")

    def answer_at_site(self, site: Site, content: RecordDict) -> Payload:
        raise NotImplementedError("this strategy asks no questions of its own")

    @abstractmethod
    def train_at_site(self, site: Site, content: RecordDict) -> RecordDict: ...

    @abstractmethod
    def validate_at_site(self, site: Site, content: RecordDict) -> SiteValidation: ...

    def participants(self, server_round: int, grid: Grid) -> list[int]:
        nodes = list(grid.get_node_ids())
        share = 1 if self.needs_every_site else self.recipe.participation
        random = np.random.default_rng([self.briefing.seed, server_round])
        chosen = random.permutation(len(nodes))[: max(1, round(share * len(nodes)))]
        return [nodes[position] for position in sorted(chosen)]

    def content_for(self, node: int, content: RecordDict, training: bool) -> RecordDict:
        """What one node gets, where that differs from what all get."""
        return content

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        content = self.content(server_round, arrays, config)
        nodes = self.participants(server_round, grid)
        return [Message(self.content_for(node, content, True), node, "train") for node in nodes]

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        content, nodes = self.content(server_round, arrays, config), grid.get_node_ids()
        return [Message(self.content_for(node, content, False), node, "evaluate") for node in nodes]

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        results = [unpacked(reply.content, SiteValidation) for reply in replies]
        score = macro_f1(np.sum([result.federated.confusion for result in results], axis=0))
        return None if score is None else MetricRecord({"macro_f1": score})

    def summary(self) -> None:
        getLogger("flwr").info("\t%s on %s", self.recipe.model, ", ".join(self.recipe.features))

    def content(self, server_round: int, arrays: ArrayRecord, config: ConfigRecord) -> RecordDict:
        settings = packed(self.briefing, onto=config)
        settings[ROUND] = server_round
        return RecordDict({ARRAYS: arrays, CONFIG: settings})

    def adopt(self, arrays: ArrayRecord) -> None:
        """Take these as the round's starting point, where another instance sent its messages."""

    def position_of(self, node: int) -> int:
        """A node's id may change on resume; its site's position does not."""
        return list(self.sites).index(node)
