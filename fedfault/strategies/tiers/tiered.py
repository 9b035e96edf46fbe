"""What `anchors` and `specialists` share: edges seal their updates, and the cloud relays them."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid

from fedfault.codec import Array, Payload
from fedfault.diagnosis.metrics import anchor_title
from fedfault.errors import InputError, Refusal, RunError, suggest
from fedfault.signals.sketch import Sketch
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.payloads import (
    CONFIG,
    LOSS,
    Briefing,
    RoundCheck,
    adding,
    carries,
    carrying,
    flaw_of,
    sound,
    unpacked,
)
from fedfault.strategies.recipe import Recipe
from fedfault.strategies.sealing import Envelope, PublicKeys
from fedfault.strategies.site import Site
from fedfault.strategies.tiers.aggregation import Aggregate, Order, SealedUpdate, Task, Within
from fedfault.strategies.tiers.grouping import Unsurveyed
from fedfault.strategies.tiers.survey import Groups, Question, Sketches, Surveyor


class Enrolment(Payload):
    keys: PublicKeys
    min_group: int = 0  # an anchor's own


class Tasks(Payload):
    tasks: list[Task]


class Envelopes(Payload):
    by_anchor: dict[str, Envelope]


@dataclass(frozen=True)
class Work:
    """A task, with the model and the optimiser's state that it starts from."""

    task: Task
    arrays: Mapping[str, Array]
    state: Mapping[str, Array]


class Tiered(FaultStrategy):
    uses_anchors = True
    choices: ClassVar[Mapping[str, type[Within]]]  # for `within`

    def __init__(self, briefing: Briefing) -> None:
        super().__init__(briefing)
        self.enrolled: dict[int, Enrolment] = {}
        self.work: list[Work] = []  # of this round
        self.aggregates: dict[str, Aggregate] = {}  # of this round, by anchor
        self.within()  # refuses features that it cannot take

    @classmethod
    def at_sites(cls, recipe: Recipe) -> type[Within]:
        name = recipe.within or "fedavg"
        if name not in cls.choices:
            raise InputError(
                f"{recipe.strategy} cannot use within={name}. {suggest(name, cls.choices)}"
            )
        return cls.choices[name]

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        cls.at_sites(recipe).check(recipe)
        if recipe.refit or recipe.wrapper:
            raise InputError(
                f"{recipe.strategy} takes no refit and no wrapper, as the cloud would read each "
                "edge's part in them. Leave those keys out."
            )

    def within(self) -> Within:
        within = self.at_sites(self.recipe)(self.briefing)
        within.sites = self.sites
        return within

    @property
    def rounds(self) -> int:
        return self.within().rounds

    @property
    def least(self) -> int:
        """The smallest group that every anchor accepts."""
        return max(
            self.briefing.terms.min_group, *(each.min_group for each in self.enrolled.values()), 0
        )

    @abstractmethod
    def untrained(self, arrays: ArrayRecord) -> bool:
        """Whether part of the model is still as it began."""

    def before_validation(self, arrays: ArrayRecord, grid: Grid) -> ArrayRecord:
        if self.untrained(arrays):
            raise RunError(
                "Anchors were lost before they had aggregated anything, so part of the model is "
                "untrained. Start them, and resume with more rounds."
            )
        return arrays

    @abstractmethod
    def part_for(self, task: Task, update: SealedUpdate) -> SealedUpdate:
        """At an edge: what that task's anchor gets of its update."""

    def sealed(self, site: Site, content: RecordDict, reply: RecordDict) -> RecordDict:
        """At an edge: the reply to a training message, as the cloud may see it."""
        checks = [unpacked(reply, RoundCheck)] if carries(reply, RoundCheck) else []
        reply.config_records[CONFIG].pop(RoundCheck.__name__, None)
        update, run = SealedUpdate.of(reply), self.briefing.run_id
        if any(
            task.least < self.briefing.terms.min_group for task in unpacked(content, Tasks).tasks
        ):
            raise Refusal("its policy demands a larger group")
        envelopes = {
            task.anchor: site.keys.seal(
                self.part_for(task, update), task.address(run, site.name), task.keys
            )
            for task in unpacked(content, Tasks).tasks
        }
        return carrying(Envelopes(by_anchor=envelopes), *checks)

    def flaw(self, reply: RecordDict) -> None:
        unpacked(reply, Envelopes)

    def present(self, server_round: int) -> tuple[dict[str, int], dict[str, int]]:
        """The edges' and the anchors' nodes, by name. Newcomers are asked for their keys."""
        content, cloud = carrying(self.briefing), self.cloud
        # One that comes back is asked again, as it may have new keys.
        self.enrolled = {
            n: e for n, e in self.enrolled.items() if n in self.sites or n in cloud.anchors
        }
        edges = [
            Message(content, n, "query.strategy") for n in self.sites if n not in self.enrolled
        ]
        anchors = [
            Message(content, n, "query.keys") for n in cloud.anchors if n not in self.enrolled
        ]
        if edges or anchors:
            for reply in cloud.exchange(edges + anchors, sound(Enrolment), server_round, 0):
                self.enrolled[reply.metadata.src_node_id] = unpacked(reply.content, Enrolment)
        for node in cloud.anchors.keys() - self.enrolled.keys():
            cloud.lose(node, server_round)
        present = {name: node for node, name in self.sites.items() if node in self.enrolled}
        if len(present) < max(self.least, cloud.quorum * len(self.sites)):
            raise RunError(
                f"Round {server_round} has only {len(present)} edges, too few for the quorum or "
                f"for an anchor, which needs {self.least}. Start more, and resume."
            )
        return present, self.anchors_left(server_round)

    def anchors_left(self, server_round: int) -> dict[str, int]:
        if not self.cloud.anchors:
            raise RunError(f"No anchor is left in round {server_round}. Start one, and resume.")
        return {name: node for node, name in self.cloud.anchors.items()}

    def sketches_for(self, anchor: int, server_round: int) -> Sketches:
        surveyor = Surveyor(
            anchor=self.cloud.anchors[anchor], keys=self.enrolled[anchor].keys, round=server_round
        )
        content, edges = carrying(self.briefing, surveyor), self.sites.keys() & self.enrolled.keys()
        messages = [Message(content, node, "query.strategy") for node in sorted(edges)]
        replies = self.cloud.exchange(messages, sound(Envelope), server_round, 0)
        return Sketches(
            surveyor=surveyor,
            shape=Sketch.shape(self.classes, self.shape),
            envelopes={
                self.sites[reply.metadata.src_node_id]: unpacked(reply.content, Envelope)
                for reply in replies
            },
            senders={self.sites[node]: self.enrolled[node].keys for node in edges},
        )

    def survey(self, server_round: int, question: Question) -> Groups | None:
        """Answered here if it needs no sketch. None if the anchor that was asked is lost."""
        with suppress(Unsurveyed):
            return question.answered({})
        node = next(iter(self.anchors_left(server_round).values()))
        content = carrying(self.briefing, question, self.sketches_for(node, server_round))
        message = Message(content, node, "query.survey")
        for reply in self.cloud.exchange([message], sound(Groups), server_round, 0):
            return unpacked(reply.content, Groups)
        self.cloud.lose(node, server_round)
        return None

    def asked(self, server_round: int, group: Sequence[str]) -> list[str]:
        """The recipe's share of a group, but no fewer than an anchor accepts."""
        share = 1 if self.at_sites(self.recipe).needs_every_site else self.recipe.participation
        random = np.random.default_rng([self.briefing.seed, server_round])
        chosen = random.permutation(len(group))[: max(self.least, round(share * len(group)))]
        return [group[position] for position in sorted(chosen.tolist())]

    def message(self, node: int, content: RecordDict, tasks: Sequence[Task]) -> Message:
        return Message(adding(content, Tasks(tasks=list(tasks))), node, "train")

    def converse(self, server_round: int, messages: Iterable[Message]) -> list[Message]:
        replies = super().converse(server_round, messages)
        self.aggregates = self._relay(server_round, replies)
        return replies

    def mean_loss(self) -> MetricRecord | None:
        trained = [each for each in self.aggregates.values() if each.loss is not None]
        losses, windows = [each.loss or 0 for each in trained], [each.windows for each in trained]
        return MetricRecord({LOSS: float(np.average(losses, 0, windows))}) if trained else None

    def _relay(self, server_round: int, replies: Sequence[Message]) -> dict[str, Aggregate]:
        """Hand each anchor its envelopes. One that does not answer is lost."""
        nodes = {name: node for node, name in self.cloud.anchors.items()}
        sent = {r.metadata.src_node_id: unpacked(r.content, Envelopes).by_anchor for r in replies}
        orders = {}
        for work in self.work:
            anchor = work.task.anchor
            own = [node for node in sent if anchor in sent[node]]
            orders[nodes[anchor]] = Order(
                task=work.task,
                arrays=dict(work.arrays),
                state=dict(work.state),
                senders={self.sites[node]: self.enrolled[node].keys for node in own},
                envelopes={self.sites[node]: sent[node][anchor] for node in own},
            )
        messages = [
            Message(carrying(self.briefing, order), node, "query.aggregate")
            for node, order in orders.items()
        ]
        answers = {
            reply.metadata.src_node_id: unpacked(reply.content, Aggregate)
            for reply in self.cloud.exchange(messages, _flaw_in_aggregate, server_round, 0)
        }
        for node in orders.keys() - answers.keys():
            self.cloud.lose(node, server_round)
        self._account(server_round, list(answers.values()), len(replies))
        return {each.task.anchor: each for each in answers.values() if not each.refusal}

    def _account(self, server_round: int, answers: Sequence[Aggregate], asked: int) -> None:
        left_out = {edge: why for each in answers for edge, why in each.left_out.items()}
        refusals = [
            f"the anchor {a.task.anchor}: {a.refusal}" for a in answers if a.refusal and not a.spent
        ]
        tolerated = 0 if self.cloud.quorum == 1 else len(answers) - 1
        if asked - len(left_out) < self.cloud.quorum * asked or len(refusals) > max(tolerated, 0):
            causes = [*(f"{edge}: {why}" for edge, why in left_out.items()), *refusals]
            raise RunError(
                f"Round {server_round} had too few sound updates ({'; '.join(causes[:5])})."
                " Mend those nodes and resume; on NaN, lower the learning_rate."
            )
        for edge, why in left_out.items():
            self.cloud.leave_out(edge, server_round, why)
        for each in (each for each in answers if each.refusal):
            self.cloud.leave_out(anchor_title(each.task.anchor), server_round, each.refusal)


def _flaw_in_aggregate(content: RecordDict) -> str | None:
    arrays = unpacked(content, Aggregate).arrays
    return flaw_of(arrays, {name: values.shape for name, values in arrays.items()})
