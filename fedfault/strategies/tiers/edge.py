"""The edge's side of `anchors`."""

from flwr.app import RecordDict

from fedfault.codec import Payload
from fedfault.errors import InputError
from fedfault.models.neural import Network
from fedfault.signals.sketch import Sketch
from fedfault.signals.spread import ClassTotals
from fedfault.signals.table import ALL, TRAIN
from fedfault.strategies.cloud import Update
from fedfault.strategies.exact import Exact
from fedfault.strategies.optimisers import OPTIMISERS
from fedfault.strategies.payloads import (
    ARRAYS,
    SiteValidation,
    adding,
    carries,
    unpacked,
)
from fedfault.strategies.refit import embedding_sums
from fedfault.strategies.sealing import Envelope
from fedfault.strategies.site import Site
from fedfault.strategies.tiers.aggregation import SealedUpdate, Task
from fedfault.strategies.tiers.drift_watch import DriftWatch, Tidings
from fedfault.strategies.tiers.survey import Surveyor
from fedfault.strategies.tiers.tiered import Enrolment, Tasks, Tiered


class Released(Payload):
    group: list[str]


class Edge(Tiered):
    choices = {**OPTIMISERS, "exact": Exact}

    @property
    def of_sums(self) -> bool:
        """Whether the updates are fixed sums, the same whenever they are asked for."""
        return self.at_sites(self.recipe) is Exact

    def grown(self, site: Site, content: RecordDict) -> Site:
        self._watch = DriftWatch(site, self.briefing)
        if carries(content, Tidings):
            [task] = unpacked(content, Tasks).tasks
            model = self.within().classifier(content.array_records[ARRAYS])
            assert isinstance(model, Network)
            self._watch.advance(task.round, unpacked(content, Tidings), model)
        return self._watch.site()

    def answer_at_site(self, site: Site, content: RecordDict) -> Enrolment | Envelope:
        if not carries(content, Surveyor):
            return Enrolment(keys=site.keys.public())
        sketch = Sketch.of(
            self._watch.present().chunks(ALL if self.of_sums else TRAIN), self.classes, self.shape
        )
        to = unpacked(content, Surveyor)
        return site.keys.seal(sketch, to.address(self.briefing.run_id, site.name), to.keys)

    def train_at_site(self, site: Site, content: RecordDict) -> RecordDict:
        [task], within = unpacked(content, Tasks).tasks, self.within()
        if self.of_sums:  # totals over two groups that both hold this edge could be subtracted
            if site.saved_rounds() and site.load(1, Released).group != task.group:
                raise InputError("This site's sums have gone to another group already.")
            site.save(1, Released(group=task.group), based_on=1)
        reply = within.train_at_site(site, content)
        sealed = self.sealed(site, content, reply)
        if not self._watch.pending:
            return sealed
        trained = within.classifier(reply.array_records[ARRAYS])
        assert isinstance(trained, Network)
        return adding(sealed, self._watch.report(task, trained, Update(0, reply).windows))

    def part_for(self, task: Task, update: SealedUpdate) -> SealedUpdate:
        return update

    def validate_at_site(self, site: Site, content: RecordDict) -> SiteValidation:
        within = self.within()
        result = within.validate_at_site(site, content)
        model = within.classifier(content.array_records[ARRAYS])
        if not (isinstance(model, Network) and model.has_head):
            return result
        counted = self._watch.base if self.briefing.terms.masked else site  # as in the census
        sums = embedding_sums(model.flat, counted, TRAIN)
        totals = ClassTotals(counts=sums.counts, totals=sums.totals)
        return result.model_copy(update={"embeddings": totals})
