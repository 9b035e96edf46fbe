"""What the cloud asks of a ring's site, and how the site answers."""

from typing import ClassVar

import numpy as np
from flwr.app import RecordDict

from fedfault.codec import Payload
from fedfault.diagnosis.model import Classifier
from fedfault.errors import RunError
from fedfault.models.bayesian.gaussians import Gaussians
from fedfault.models.bayesian.importance import important
from fedfault.signals.table import TRAIN
from fedfault.strategies.payloads import RoundCheck, SiteValidation, carries, carrying, unpacked
from fedfault.strategies.rings.baton import Baton, Cargo, Link, Memory, Runner
from fedfault.strategies.rings.bayesian import BayesianStrategy, Curve
from fedfault.strategies.sealing import PublicKeys
from fedfault.strategies.site import Site


class Leg(Payload):
    hop: int
    based_on: int  # the site's last visit that the ring has kept; 0 for none
    link: Link | None
    warming_up: bool
    channels: list[int] | None  # None until a site has chosen them
    recipient: str
    keys: PublicKeys  # the recipient's


class Passed(Payload):
    link: Link
    loss: float
    windows: int


class Reseal(Payload):
    hop: int
    recipients: dict[str, PublicKeys]
    release: bool = False


class Resealed(Payload):
    links: dict[str, Link]
    released: Gaussians | None


class Ending(Payload):
    """Where a site finds its final model: in an envelope, or in its own last visit."""

    link: Link | None
    hop: int


class RingSite(BayesianStrategy):
    cargo: ClassVar[Cargo] = "posterior"

    def train_at_site(self, site: Site, content: RecordDict) -> RecordDict:
        leg, runner = unpacked(content, Leg), self._runner(site)
        before = site.load(leg.based_on, Memory) if leg.based_on else None
        outcome: list[tuple[float, Curve, RoundCheck]] = []

        def fit(prior: Gaussians, start: Gaussians) -> Gaussians:
            check = RoundCheck(confusion=site.held_out_confusion(self.posterior(start).central))
            fitted, loss, curve = self.fit(site, leg.hop, prior, start)
            outcome.append((loss, curve, check))
            return fitted

        prior, posterior = runner.visit(
            before, self.first_weights(), leg.link, self.recipe.damping, fit
        )
        if not np.isfinite(posterior.parameters()).all():
            raise RunError("Training diverged. Lower the learning_rate.")
        memory = Memory(baton=self._baton(site, leg, posterior), prior=prior, posterior=posterior)
        site.save(leg.hop, memory, leg.based_on)
        [(loss, curve, check)], windows = outcome, int(site.windows.class_counts(TRAIN).sum())
        link = runner.seal(memory, leg.recipient, leg.keys)
        return carrying(Passed(link=link, loss=loss, windows=windows), curve, check)

    def answer_at_site(self, site: Site, content: RecordDict) -> Payload:
        if not carries(content, Reseal):
            return site.keys.public()
        asked, runner = unpacked(content, Reseal), self._runner(site)
        memory = site.load(asked.hop, Memory)
        return Resealed(
            links={
                name: runner.seal(memory, name, keys) for name, keys in asked.recipients.items()
            },
            released=memory.posterior.compact() if asked.release and self.recipe.release else None,
        )

    def validate_at_site(self, site: Site, content: RecordDict) -> SiteValidation:
        return self.validation_of(site, self._final(site, content))

    def withheld_at_site(self, site: Site, content: RecordDict) -> Classifier:
        return self.posterior(self._final(site, content))

    def chosen_channels(self, site: Site, posterior: Gaussians) -> list[int]:
        rule = self.recipe.importance
        return important(self.shares(site, posterior)[rule], rule)

    def _baton(self, site: Site, leg: Leg, posterior: Gaussians) -> Baton:
        if self.cargo == "posterior" or (leg.warming_up and self.recipe.warm_up):
            return Baton(sender=site.name, hop=leg.hop, cargo="posterior")
        channels = self.chosen_channels(site, posterior) if leg.channels is None else leg.channels
        return Baton(sender=site.name, hop=leg.hop, cargo=self.cargo, channels=channels)

    def _final(self, site: Site, content: RecordDict) -> Gaussians:
        ending = unpacked(content, Ending)
        if ending.link:
            return self._runner(site).open(ending.link)
        return site.load(ending.hop, Memory).posterior

    def _runner(self, site: Site) -> Runner:
        return Runner(site, self.briefing.run_id, self.layers)
