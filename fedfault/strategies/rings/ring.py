"""`ring`: a posterior goes from site to site, each taking it as its prior. A round is a lap.

The cloud relays sealed envelopes, and keeps only the trail of the visits that they hold.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid

from fedfault.codec import Payload
from fedfault.diagnosis.beliefs import BayesianMetrics, Hop
from fedfault.diagnosis.model import Classifier
from fedfault.errors import InputError, RunError
from fedfault.models.bayesian.gaussians import Gaussians
from fedfault.models.site_networks import Withheld
from fedfault.strategies.delivery import models_folder
from fedfault.strategies.payloads import LOSS, SiteValidation, carrying, sound, to_record, unpacked
from fedfault.strategies.recipe import Recipe
from fedfault.strategies.rings.baton import Baton, Link
from fedfault.strategies.rings.bayesian import Curve, Curves
from fedfault.strategies.rings.itinerary import order_of, warm_up_of
from fedfault.strategies.rings.ring_site import Ending, Leg, Passed, Reseal, Resealed, RingSite
from fedfault.strategies.sealing import PublicKeys


class Course(Payload):
    trail: list[Baton] = []  # the visits that the posterior holds, oldest first
    last_hop: int = 0
    channels: list[int] | None = None
    curves: Curves = Curves()
    hops: list[Hop] = []
    endings: dict[str, Ending] = {}  # from the last lap on
    released: dict[str, Gaussians] = {}

    @classmethod
    def of(cls, arrays: ArrayRecord) -> Course:
        return cls.from_array(arrays["course"].numpy())

    def record(self) -> ArrayRecord:
        return to_record({"course": self.to_array()})

    def last_visit(self, site: str) -> int:
        return next((baton.hop for baton in reversed(self.trail) if baton.sender == site), 0)


class Ring(RingSite):
    _keys: Mapping[str, PublicKeys] = {}
    _link: Link | None = None  # the trail's end, as it was last sealed

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        super().check(recipe)
        if not recipe.release and (recipe.meta_learner or recipe.members):
            raise InputError("The cloud cannot stack a model that it never gets. Set release=true.")
        if recipe.participation < 1:
            raise InputError("A lap visits every site. Leave participation out.")

    def initial_arrays(self) -> ArrayRecord:
        return Course().record()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """None yet: each hop needs the one before, so `converse` sends them one by one."""
        self.course = Course.of(arrays)
        return []

    def converse(self, server_round: int, messages: Iterable[Message]) -> list[Message]:
        holdings = {site: self.holdings[site] for site in self._enrolled(server_round)}
        order = order_of(holdings)
        warm = self.recipe.warm_up and not self.course.trail
        warm_up = warm_up_of(holdings, order[0]) if warm else []
        stops = [*((site, True) for site in warm_up), *((site, False) for site in order)]
        replies, dead = {}, set()
        for position, (site, warming_up) in enumerate(stops):
            ahead = [each for each, _ in stops[position + 1 :]] + order
            if site not in dead:
                recipient = next(each for each in ahead if each not in dead)
                if reply := self._hop(server_round, site, recipient, warming_up):
                    replies[site] = reply
                else:
                    dead.add(site)
        self._require_quorum(len(replies), server_round)
        return list(replies.values())

    def flaw(self, reply: RecordDict) -> str | None:
        unpacked(reply, Curve)
        return None if np.isfinite(unpacked(reply, Passed).loss) else "its loss is not finite"

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        visits = [unpacked(reply.content, Passed) for reply in replies]
        loss = np.average([each.loss for each in visits], 0, [each.windows for each in visits])
        return self.course.record(), MetricRecord({LOSS: float(loss)})

    def before_validation(self, arrays: ArrayRecord, grid: Grid) -> ArrayRecord:
        """The last site seals the posterior to all, and to the cloud only if the recipe says so."""
        self.course = Course.of(arrays)
        answer = self._from_the_trail(self._enrolled(None), None, self.recipe.release)
        if answer is None:
            raise RunError("No site that holds the posterior answers. Start them, and resume.")
        self._require_quorum(len({baton.sender for baton in self.course.trail}), None)
        endings = {site: Ending(link=link, hop=0) for site, link in answer.links.items()}
        released = {"": answer.released} if answer.released else {}
        return self.course.model_copy(update={"endings": endings, "released": released}).record()

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        endings = Course.of(arrays).endings
        return [self.message(site, "evaluate", ending) for site, ending in endings.items()]

    def classifier(self, arrays: ArrayRecord) -> Classifier:
        released = Course.of(arrays).released
        folder = models_folder(self.briefing.whole_run)
        return self.released(released) if released else Withheld(folder=folder)

    def released(self, weights: Mapping[str, Gaussians]) -> Classifier:
        return self.posterior(weights[""])

    def bayesian_metrics(
        self, arrays: ArrayRecord, results: Sequence[SiteValidation]
    ) -> BayesianMetrics | None:
        course = Course.of(arrays)
        hops = [] if self.simulation_only else course.hops
        return self.findings(results, course.curves, course.channels or [], hops)

    def parcel_for(self, site: str, arrays: ArrayRecord) -> list[Payload] | None:
        if self.recipe.release:
            return []
        ending = Course.of(arrays).endings.get(site)
        return [ending] if ending else None

    def message(self, site: str, kind: str, *payloads: Payload) -> Message:
        node = next(node for node, name in self.sites.items() if name == site)
        return Message(carrying(self.briefing, *payloads), node, kind)

    def _enrolled(self, lap: int | None) -> list[str]:
        """The sites whose keys are known; those that have not given them are asked again."""
        if unknown := [site for site in self.sites.values() if site not in self._keys]:
            messages = [self.message(site, "query.strategy") for site in unknown]
            for reply in self.cloud.exchange(messages, sound(PublicKeys), lap, 0):
                site = self.sites[reply.metadata.src_node_id]
                self._keys = {**self._keys, site: unpacked(reply.content, PublicKeys)}
        self._require_quorum(len(self._keys), lap)
        return [site for site in self.sites.values() if site in self._keys]

    def _require_quorum(self, answered: int, lap: int | None) -> None:
        if answered < self.quorum * len(self.sites):
            raise RunError(
                f"Only {answered} of {len(self.sites)} sites answered soundly"
                f"{f' in lap {lap}' if lap else ''}, too few to go on. Mend the others, and resume."
            )

    def _hop(self, lap: int, site: str, recipient: str, warming_up: bool) -> Message | None:
        """A site's visit. If it fails, the trail stays as it was."""
        link = self._link
        if not link or link.envelope.address != link.baton.address(self.briefing.run_id, site):
            answer = self._from_the_trail([site], lap, release=False)
            link = answer.links[site] if answer else None
        course = self.course = self.course.model_copy(update={"last_hop": self.course.last_hop + 1})
        leg = Leg(
            hop=course.last_hop,
            based_on=course.last_visit(site),
            link=link,
            warming_up=warming_up,
            channels=course.channels,
            recipient=recipient,
            keys=self._keys[recipient],
        )
        for reply in self.cloud.exchange([self.message(site, "train", leg)], self.flaw, lap, 0):
            self._link = unpacked(reply.content, Passed).link
            baton, hops = self._link.baton, list(course.hops)
            if link:
                size = link.envelope.ciphertext.size
                hops.append(Hop(lap=lap, sender=link.baton.sender, recipient=site, bytes=size))
            self.course = Course(
                trail=[*course.trail, baton],
                last_hop=course.last_hop,
                channels=course.channels if baton.cargo == "posterior" else baton.channels,
                curves=course.curves.extended(site, unpacked(reply.content, Curve)),
                hops=hops,
            )
            return reply
        return None

    def _from_the_trail(
        self, recipients: Sequence[str], lap: int | None, release: bool
    ) -> Resealed | None:
        """The last good posterior, sealed anew. A visit whose site does not answer is given up."""
        keys = {site: self._keys[site] for site in recipients}
        while trail := self.course.trail:
            asked = Reseal(hop=trail[-1].hop, recipients=keys, release=release)
            message = self.message(trail[-1].sender, "query.strategy", asked)
            for reply in self.cloud.exchange([message], sound(Resealed), lap, 0):
                return unpacked(reply.content, Resealed)
            self.cloud.leave_out(trail[-1].sender, lap, "its last visit had to be given up")
            self.course, self._link = self.course.model_copy(update={"trail": trail[:-1]}), None
        return None
