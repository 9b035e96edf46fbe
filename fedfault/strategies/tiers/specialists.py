"""`specialists`: a model per class, one against the rest, each aggregated at one of the anchors.

An edge trains them all at once, and seals to each anchor the rows of those that it hosts.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid

from fedfault.codec import Array, Payload
from fedfault.diagnosis.metrics import AnchorMetrics
from fedfault.diagnosis.model import Classifier, Model
from fedfault.errors import InputError
from fedfault.models.neural import Network
from fedfault.models.stack import Stack
from fedfault.strategies.fedavg import FedAvg
from fedfault.strategies.optimisers import OPTIMISERS
from fedfault.strategies.panel import Candidate
from fedfault.strategies.payloads import CONFIG, RoundCheck, SiteValidation, to_record
from fedfault.strategies.recipe import Recipe
from fedfault.strategies.site import Site
from fedfault.strategies.tiers.aggregation import SealedUpdate, Task
from fedfault.strategies.tiers.tiered import Enrolment, Tiered, Work

_HOSTS, _PARAMETERS = "hosts", "parameters"


class Hosts(Payload):
    anchors: dict[str, AnchorMetrics] = {}


class Specialists(Tiered):
    # SCAFFOLD's edges would need to know which of their rows each anchor has accepted.
    choices = {name: each for name, each in OPTIMISERS.items() if name != "scaffold"}

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        super().check(recipe)
        if recipe.model != "cnn1d" or recipe.distillation:
            raise InputError(
                "specialists are 1D-CNNs, and take no distillation. Leave model and distillation "
                "out, or use --strategy anchors."
            )

    @property
    def in_training(self) -> list[int]:
        settled = self.briefing.settled
        return [k for k, name in enumerate(self.briefing.classes) if name not in settled]

    def within(self, classes: Sequence[int] = ()) -> FedAvg:
        """For these classes' specialists; all, if none is given."""
        within = super().within()
        assert isinstance(within, FedAvg)
        wanted = {"specialists": list(classes or range(self.classes))}
        within.architecture = within.architecture.model_copy(update=wanted)
        return within

    def initial_arrays(self) -> ArrayRecord:
        return self.within().initial_arrays()

    def extending(self, earlier: Model) -> ArrayRecord:
        """New specialists beside an earlier run's."""
        kept = earlier.classifier
        network = kept.members[0].classifier if isinstance(kept, Stack) else kept
        assert isinstance(network, Network)
        rows, known = self._rows(self.initial_arrays()), earlier.classes
        positions = [self.briefing.classes.index(name) for name in known]
        rows[positions] = network.weights[_PARAMETERS].reshape(len(known), -1)
        return to_record({_PARAMETERS: rows.ravel()})

    def answer_at_site(self, site: Site, content: RecordDict) -> Enrolment:
        return Enrolment(keys=site.keys.public())

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        edges, anchors = self.present(server_round)
        self._all, self.work = self._rows(arrays), []
        shares = np.array_split(self.in_training, len(anchors))
        for (name, node), share in zip(anchors.items(), shares, strict=True):
            if classes := share.tolist():
                keys = self.enrolled[node].keys
                task = Task(
                    anchor=name,
                    keys=keys,
                    round=server_round,
                    group=[*edges],
                    least=self.briefing.terms.min_group,
                    specialists=classes,
                )
                start = {_PARAMETERS: self._all[classes].ravel()}
                self.work.append(Work(task, start, self._state_of(classes)))
        trained = to_record({_PARAMETERS: self._all[self.in_training].ravel()})
        content, tasks = self.content(server_round, trained, config), [w.task for w in self.work]
        return [self.message(edges[e], content, tasks) for e in self.asked(server_round, [*edges])]

    def train_at_site(self, site: Site, content: RecordDict) -> RecordDict:
        reply = self.within(self.in_training).train_at_site(site, content)
        if self.briefing.settled:  # the new ones alone give no verdict
            del reply.config_records[CONFIG][RoundCheck.__name__]
        return self.sealed(site, content, reply)

    def untrained(self, arrays: ArrayRecord) -> bool:
        same = self._rows(arrays) == self._rows(self.initial_arrays())
        return bool(same[self.in_training].all(1).any())

    def part_for(self, task: Task, update: SealedUpdate) -> SealedUpdate:
        rows = update.arrays[_PARAMETERS].reshape(len(self.in_training), -1)
        own = rows[[self.in_training.index(k) for k in task.specialists]]
        return update.model_copy(update={"arrays": {_PARAMETERS: own.ravel()}})

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord | None]:
        """A lost anchor's specialists stay as they were, and the others host them from now on."""
        for aggregate in self.aggregates.values():
            classes = aggregate.task.specialists
            self._all[classes] = aggregate.arrays[_PARAMETERS].reshape(len(classes), -1)
            for key, values in aggregate.state.items():
                rows = values.reshape(len(classes), -1)
                self.state |= {f"{key} {k}": row for k, row in zip(classes, rows, strict=True)}
        present = {
            name: AnchorMetrics(name=name, status="idle", edges={})
            for name in self.cloud.anchors.values()
        }
        hosts = {}
        for name in {*self._hosts().anchors, *present, *(work.task.anchor for work in self.work)}:
            hosts[name] = present.get(name, AnchorMetrics(name=name, status="lost", edges={}))
        for task in (work.task for work in self.work if work.task.anchor in present):
            hosts[task.anchor] = AnchorMetrics(
                name=task.anchor,
                status="active",
                edges=dict.fromkeys(task.group),
                classes=[self.briefing.classes[k] for k in task.specialists],
            )
        self.state[_HOSTS] = Hosts(anchors=dict(sorted(hosts.items()))).to_array()
        return to_record({_PARAMETERS: self._all.ravel()}), self.mean_loss()

    def validate_at_site(self, site: Site, content: RecordDict) -> SiteValidation:
        within = self.within()
        if not self.briefing.settled:
            return within.validate_at_site(site, content)
        # To show how the site does alone, it would have to train every specialist after all.
        network = within.local_round(site, content).network
        return SiteValidation(federated=site.held_out_tally(network.scores), alone=None)

    def classifier(self, arrays: ArrayRecord) -> Classifier:
        return self.within().classifier(arrays)

    def candidates(self, arrays: ArrayRecord) -> list[Candidate]:
        return [c.model_copy(update={"name": "specialists"}) for c in super().candidates(arrays)]

    def topology(self, arrays: ArrayRecord) -> list[AnchorMetrics]:
        return list(self._hosts().anchors.values())

    def _hosts(self) -> Hosts:
        return Hosts.from_array(self.state[_HOSTS]) if _HOSTS in self.state else Hosts()

    def _rows(self, arrays: ArrayRecord) -> Array:
        return arrays[_PARAMETERS].numpy().reshape(self.classes, -1)

    def _state_of(self, classes: Sequence[int]) -> dict[str, Array]:
        """An optimiser's state is kept per specialist, and so follows it to another anchor."""
        keys = {key.split()[0] for key in self.state} - {_HOSTS}
        if not all(f"{key} {k}" in self.state for key in keys for k in classes):
            return {}
        return {key: np.concatenate([self.state[f"{key} {k}"] for k in classes]) for key in keys}
