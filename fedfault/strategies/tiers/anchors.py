"""`anchors`: each edge belongs to one anchor, which aggregates its group."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid

from fedfault.codec import Array
from fedfault.diagnosis.metrics import AnchorMetrics, anchor_title
from fedfault.diagnosis.model import Classifier
from fedfault.models.neural import Network
from fedfault.models.prototypes import Prototypes
from fedfault.models.stack import Stack
from fedfault.signals.spread import ClassTotals
from fedfault.strategies.panel import Candidate
from fedfault.strategies.payloads import (
    SiteValidation,
    adding,
    from_record,
    to_record,
)
from fedfault.strategies.tiers.aggregation import Task
from fedfault.strategies.tiers.anchor_models import AnchorModel, Tiers, mean_of, total_of
from fedfault.strategies.tiers.edge import Edge
from fedfault.strategies.tiers.migrator import Migrator
from fedfault.strategies.tiers.survey import Question
from fedfault.strategies.tiers.tiered import Work

MERGED = "merged"


class Anchors(Edge):
    def initial_arrays(self) -> ArrayRecord:
        return Tiers(merged=from_record(self.within().initial_arrays())).record()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        tiers, every = Tiers.of(arrays), self.recipe.merge_every
        self._migrator = Migrator(self, tiers.ledger)
        self._edges = self.present(server_round)[0]
        self._merged, self._models = tiers.merged, self._regrouped(server_round, tiers)
        homes = {edge: name for name, model in self._models.items() for edge in model.edges}
        self._migrator.ledger = tiers.ledger.model_copy(update={"homes": homes})
        self.work, messages = [], []
        for name, model in self._models.items():
            if model.edges and not model.lost:
                merges = not model.windows or (every and (server_round - 1) % every == 0)
                start = tiers.merged if merges else model.arrays
                messages += self._plan(server_round, name, model.edges, start, model.state)
        return messages

    def untrained(self, arrays: ArrayRecord) -> bool:
        return not any(model.arrays for model in Tiers.of(arrays).anchors.values())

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
        if self.of_sums:
            self._sum_elsewhere(server_round)
            self._merged = total_of([model.arrays for model in models.values()])
        else:
            self._merged = mean_of(models.values()) or self._merged
        if self.recipe.follows_arrivals:
            own = {name: (m.arrays or self._merged, m.windows) for name, m in models.items()}
            self._migrator.carry_on(server_round, list(replies), own)
        tiers = Tiers(merged=self._merged, anchors=models, ledger=self._migrator.ledger)
        return tiers.record(), loss

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.within().configure_evaluate(
            server_round, Tiers.of(arrays).lead(self.recipe.merge_every), config, grid
        )

    def prototypes(
        self, arrays: ArrayRecord, results: Mapping[str, SiteValidation]
    ) -> Prototypes | None:
        """The encoder is refreshed after the last round."""
        groups = {name: model.edges for name, model in Tiers.of(arrays).anchors.items()}
        if self.briefing.terms.masked:  # there is only one total
            groups = {"": [*results]}
        sums = {
            name: total
            for name, edges in groups.items()
            if (parts := [own for edge in edges if (own := results[edge].embeddings)])
            if (total := ClassTotals.total(parts)).groups
        }
        encoder = self.within().classifier(Tiers.of(arrays).lead(self.recipe.merge_every))
        if self.recipe.members or not (sums and isinstance(encoder, Network)):
            return None
        return Prototypes(
            encoder=encoder,
            measure=self.recipe.similarity,
            anchors=list(sums),
            counts=np.stack([each.counts for each in sums.values()]),
            totals=np.stack([each.totals for each in sums.values()]),
        )

    def model_of(self, edge: str, arrays: ArrayRecord) -> Classifier | None:
        """That of the anchor which the edge had in this round."""
        own = [m.arrays for m in Tiers.of(arrays).anchors.values() if edge in m.edges and m.arrays]
        return self.within().classifier(to_record(own[0])) if own else None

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
        return Tiers.of(arrays).topology()

    def _regrouped(self, number: int, tiers: Tiers) -> dict[str, AnchorModel]:
        models = dict(tiers.anchors)
        before = {name: model.edges for name, model in models.items()}
        answer = None
        while not answer:
            live = [*self.anchors_left(number)]
            question = Question(
                edges=[*self._edges],
                least=self.least,
                anchors=live,
                before=before,
                wishes=self.cloud.wishes | tiers.ledger.chosen,
                afresh=any(name not in models or models[name].lost for name in live),
            )
            answer = self.survey(number, question)
        groups = answer.by_anchor
        homes = {edge: name for name, edges in before.items() for edge in edges}
        for name in sorted({*models, *live}):
            model, edges = models.get(name, AnchorModel()), groups.get(name, [])
            changes: dict[str, object] = {"edges": edges, "lost": name not in live}
            if edges != model.edges:  # SCAFFOLD's variate, for one, is the mean of its edges'
                changes |= {"state": {}, "windows": model.windows if edges else 0}
            models[name] = model.model_copy(update=changes)
            for edge in edges:
                if name not in (homes.get(edge, name), tiers.ledger.homes.get(edge)):
                    self.cloud.note(
                        number, "moved", f"{edge} moved from {homes[edge]} to {name}.", edge
                    )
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
        least, within = self.briefing.terms.min_group, self.within()
        task = Task(anchor=anchor, keys=keys, round=number, group=group, least=least)
        within.adopt(arrays := to_record(start))
        within.state, within.sites = dict(state), {self._edges[edge]: edge for edge in group}
        content = within.content(number, arrays, ConfigRecord())
        messages = []
        for edge in self.asked(number, group):
            own = within.content_for(self._edges[edge], content, True)
            own = adding(own, self._migrator.tidings(edge)) if self.recipe.follows_arrivals else own
            messages.append(self.message(self._edges[edge], own, [task]))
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
                question = Question(
                    edges=[*self._edges], least=0, anchors=[*others], before=others, together=group
                )
                if not (answer := self.survey(number, question)):
                    continue
                [name] = answer.by_anchor
                self.converse(1, self._plan(number, name, group, {}, {}))
                if aggregate := self.aggregates.get(name):
                    arrays = total_of([models[name].arrays, aggregate.arrays])
                    models[name] = AnchorModel(edges=sorted(others[name] + group), arrays=arrays)
                    models[lost] = AnchorModel(lost=True)
                    text = f"{', '.join(group)} moved from {lost} to {name}."
                    self.cloud.note(1, "moved", text, anchor_title(lost))
