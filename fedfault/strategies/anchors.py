"""`anchors`: each edge belongs to one anchor, which aggregates its group."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid

from fedfault.codec import Array, Payload
from fedfault.diagnosis.metrics import AnchorMetrics, anchor_title
from fedfault.diagnosis.model import Classifier
from fedfault.errors import InputError
from fedfault.models.stack import Stack
from fedfault.signals.sketch import Sketch
from fedfault.signals.table import ALL, TRAIN
from fedfault.strategies.aggregation import SealedUpdate, Task
from fedfault.strategies.exact import Exact
from fedfault.strategies.grouping import Grouping
from fedfault.strategies.optimisers import OPTIMISERS
from fedfault.strategies.panel import Candidate
from fedfault.strategies.payloads import SiteValidation, from_record, to_record, unpacked
from fedfault.strategies.site import Site
from fedfault.strategies.tiered import Enrolment, Tasks, Tiered, Work

MERGED = "merged"


class AnchorModel(Payload):
    edges: list[str] = []
    arrays: dict[str, Array] = {}  # empty until it has aggregated
    state: dict[str, Array] = {}  # of its optimiser
    windows: float = 0  # its weight in a merge
    lost: bool = False


class Tiers(Payload):
    """The anchors' models as they aggregated them. A merge takes effect in the next round."""

    merged: dict[str, Array]
    anchors: dict[str, AnchorModel] = {}

    @classmethod
    def of(cls, arrays: ArrayRecord) -> "Tiers":
        return cls.from_array(arrays["tiers"].numpy())

    def record(self) -> ArrayRecord:
        return to_record({"tiers": self.to_array()})


class Released(Payload):
    group: list[str]


class Anchors(Tiered):
    choices = {**OPTIMISERS, "exact": Exact}

    @property
    def _sums(self) -> bool:
        """Whether the updates are fixed sums, the same whenever they are asked for."""
        return self.at_sites(self.recipe) is Exact

    def initial_arrays(self) -> ArrayRecord:
        return Tiers(merged=from_record(self.within().initial_arrays())).record()

    def answer_at_site(self, site: Site, content: RecordDict) -> Enrolment:
        sketch = Sketch.of(
            site.windows.chunks(ALL if self._sums else TRAIN), self.classes, self.shape
        )
        return Enrolment(keys=site.keys.public(), sketch=sketch)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        tiers, every = Tiers.of(arrays), self.recipe.merge_every
        self._edges, anchors = self.present(server_round)
        sketches = {name: self.enrolled[node].sketch for name, node in self._edges.items()}
        self._grouping = Grouping({k: v for k, v in sketches.items() if v}, self.recipe.min_group)
        self._merged, self._models = tiers.merged, self._regrouped(server_round, tiers, [*anchors])
        self.work, messages = [], []
        for name, model in self._models.items():
            if model.edges and not model.lost:
                merges = not model.windows or (every and (server_round - 1) % every == 0)
                start = tiers.merged if merges else model.arrays
                messages += self._plan(server_round, name, model.edges, start, model.state)
        return messages

    def train_at_site(self, site: Site, content: RecordDict) -> RecordDict:
        if self._sums:  # totals over two groups that both hold this edge could be subtracted
            [task] = unpacked(content, Tasks).tasks
            if site.saved_rounds() and site.load(1, Released).group != task.group:
                raise InputError("This site's sums have gone to another group already.")
            site.save(1, Released(group=task.group), based_on=1)
        return self.sealed(site, content, self.within().train_at_site(site, content))

    def part_for(self, task: Task, update: SealedUpdate) -> SealedUpdate:
        return update

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord | None]:
        models, left = self._models, self.cloud.anchors.values()
        for name, model in models.items():
            if aggregate := self.aggregates.get(name):
                fresh = {key: getattr(aggregate, key) for key in ("arrays", "state", "windows")}
                models[name] = model.model_copy(update=fresh)
            elif name not in left:
                models[name] = model.model_copy(update={"lost": True, "windows": 0})
        loss = self.mean_loss()
        if self._sums:
            self._sum_elsewhere(server_round)
            self._merged = _total([model.arrays for model in models.values() if model.arrays])
        elif live := [model for model in models.values() if model.windows]:
            weights = [model.windows for model in live]
            self._merged = {
                key: np.average([each.arrays[key] for each in live], 0, weights).astype(np.float32)
                for key in self._merged
            }
        return Tiers(merged=self._merged, anchors=models).record(), loss

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        merged = to_record(Tiers.of(arrays).merged)
        return self.within().configure_evaluate(server_round, merged, config, grid)

    def validate_at_site(self, site: Site, content: RecordDict) -> SiteValidation:
        return self.within().validate_at_site(site, content)

    def classifier(self, arrays: ArrayRecord) -> Classifier:
        if (candidates := self.candidates(arrays))[0].whole:
            return self.within().classifier(to_record(Tiers.of(arrays).merged))
        return Stack(members=[each.member(self.briefing.view) for each in candidates], learner=None)

    def candidates(self, arrays: ArrayRecord) -> list[Candidate]:
        tiers, within = Tiers.of(arrays), self.within()
        trained = {name: model for name, model in tiers.anchors.items() if model.arrays}

        def candidate(name: str, values: Mapping[str, Array], edges: Sequence[str]) -> Candidate:
            within.sites = dict(enumerate(edges))
            [only] = within.candidates(to_record(values))
            return only.model_copy(update={"name": name, "whole": name == MERGED})

        every_edge = [edge for model in trained.values() for edge in model.edges]
        merged = candidate(MERGED, tiers.merged, every_edge)
        if len(trained) < 2:
            return [merged]
        own = [candidate(anchor_title(name), m.arrays, m.edges) for name, m in trained.items()]
        return [merged, *own] if self.recipe.merge_every else own

    def topology(self, arrays: ArrayRecord) -> list[AnchorMetrics]:
        return [
            AnchorMetrics(
                name=name,
                status="lost" if model.lost else "active" if model.edges else "idle",
                edges=dict.fromkeys([] if model.lost else model.edges),
            )
            for name, model in Tiers.of(arrays).anchors.items()
        ]

    def _regrouped(self, number: int, tiers: Tiers, live: list[str]) -> dict[str, AnchorModel]:
        models = dict(tiers.anchors)
        before = {name: model.edges for name, model in models.items()}
        joined = any(name not in models or models[name].lost for name in live)
        groups = self._grouping.assign(live, self.cloud.wishes, before, afresh=joined)
        homes = {edge: name for name, edges in before.items() for edge in edges}
        for name in sorted({*models, *live}):
            model, edges = models.get(name, AnchorModel()), groups.get(name, [])
            changes: dict[str, object] = {"edges": edges, "lost": name not in live}
            if edges != model.edges:  # SCAFFOLD's variate, for one, is the mean of its edges'
                changes |= {"state": {}, "windows": model.windows if edges else 0}
            models[name] = model.model_copy(update=changes)
            for edge in edges:
                if homes.get(edge, name) != name:
                    self.cloud.note(number, "moved", f"{edge} moved from {homes[edge]} to {name}.")
        return dict(sorted(models.items()))

    def _plan(
        self,
        number: int,
        anchor: str,
        group: list[str],
        start: Mapping[str, Array],
        state: Mapping[str, Array],
    ) -> list[Message]:
        """Add an anchor's work to the round's, and give the messages to its edges."""
        keys = self.enrolled[self.anchors_left(number)[anchor]].keys
        task, within = Task(anchor=anchor, keys=keys, round=number, group=group), self.within()
        within.adopt(arrays := to_record(start))
        within.state, within.sites = dict(state), {self._edges[edge]: edge for edge in group}
        content = within.content(number, arrays, ConfigRecord())
        nodes = [self._edges[edge] for edge in self.asked(number, group)]
        messages = [self.message(n, within.content_for(n, content, True), [task]) for n in nodes]
        self.work.append(Work(task, start, within.state))
        return messages

    def _sum_elsewhere(self, number: int) -> None:
        """There is no next round, so a lost anchor's group goes to the nearest other one at once.

        It stays a group of its own, whose total is the one that was to be released anyway.
        """
        models = self._models
        for lost in [name for name, model in models.items() if model.lost and model.edges]:
            while group := models[lost].edges:
                number, self.work = number + 1, []
                others = {name: models[name].edges for name in self.anchors_left(number)}
                name = self._grouping.nearest(group, others)
                self.converse(1, self._plan(number, name, group, {}, {}))
                if aggregate := self.aggregates.get(name):
                    arrays = _total(
                        [each for each in (models[name].arrays, aggregate.arrays) if each]
                    )
                    models[name] = AnchorModel(edges=sorted(others[name] + group), arrays=arrays)
                    models[lost] = AnchorModel(lost=True)
                    self.cloud.note(1, "moved", f"{', '.join(group)} moved from {lost} to {name}.")


def _total(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {key: np.sum([part[key] for part in parts], axis=0) for key in parts[0]}
