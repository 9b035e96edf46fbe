"""A site's part in a ring: what it takes from the site before it, keeps, and passes on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.errors import Refusal
from fedfault.models.bayesian.gaussians import Gaussians, damped, without
from fedfault.models.bayesian.layers import Layers
from fedfault.strategies.payloads import flaw_of
from fedfault.strategies.sealing import Address, Envelope, PublicKeys
from fedfault.strategies.site import Site

Cargo = Literal["posterior", "channels", "variances"]


class Variances(Payload):
    variance: Array


class Baton(Payload):
    """What an envelope holds. The cloud knows this much of it."""

    sender: str
    hop: int
    cargo: Cargo
    channels: list[int] = []  # whose first-layer weights, unless it is the whole posterior

    def address(self, run: str, recipient: str) -> Address:
        return Address(
            run=run,
            round=self.hop,
            purpose=f"{self.cargo} {self.channels}",
            sender=f"edge {self.sender}",
            recipient=f"edge {recipient}",
        )

    def positions(self, layers: Layers) -> Array:
        whole = self.cargo == "posterior"
        return np.arange(layers.size) if whole else layers.of_channels(self.channels)


class Link(Payload):
    baton: Baton
    keys: PublicKeys  # the sender's
    envelope: Envelope


class Memory(Payload):
    """What a site keeps of a visit. Its factor is the posterior divided by the prior."""

    baton: Baton  # that it passed on, and can seal again for another site
    prior: Gaussians
    posterior: Gaussians


@dataclass(frozen=True)
class Runner:
    site: Site
    run: str
    layers: Layers

    def seal(self, memory: Memory, recipient: str, keys: PublicKeys) -> Link:
        part = memory.posterior.at(memory.baton.positions(self.layers)).compact()
        cargo = Variances(variance=part.variance) if memory.baton.cargo == "variances" else part
        envelope = self.site.keys.seal(cargo, memory.baton.address(self.run, recipient), keys)
        return Link(baton=memory.baton, keys=self.site.keys.public(), envelope=envelope)

    def open(self, link: Link) -> Gaussians:
        sealed = (link.envelope, link.baton.address(self.run, self.site.name), link.keys)
        if link.baton.cargo == "variances":
            variance = self.site.keys.open(*sealed, Variances).variance
            part = Gaussians(mean=np.zeros_like(variance), variance=variance)
        else:
            part = self.site.keys.open(*sealed, Gaussians)
        shape = link.baton.positions(self.layers).shape
        if flaw_of(dict(part), {"mean": shape, "variance": shape}) or (part.variance <= 0).any():
            raise Refusal("it was passed no sound posterior")
        return part

    def visit(
        self,
        before: Memory | None,
        first: Gaussians,
        link: Link | None,
        damping: float,
        fit: Callable[[Gaussians, Gaussians], Gaussians],
    ) -> tuple[Gaussians, Gaussians]:
        """The prior and the posterior of this visit. `fit` takes a prior and a starting point."""
        prior = before.prior if before else Gaussians.prior(self.layers.size)
        start = before.posterior if before else first
        if link is None:
            return prior, fit(prior, start)
        positions, passed = link.baton.positions(self.layers), self.open(link)
        others = passed
        if before:
            others = without(passed, start.at(positions).natural() - prior.at(positions).natural())
        if link.baton.cargo == "variances":  # the prior's mean stays 0
            others = Gaussians(mean=passed.mean, variance=others.variance)
            passed = Gaussians(mean=start.mean[positions], variance=passed.variance)
        prior = prior.replacing(positions, others)
        posterior = fit(prior, start.replacing(positions, passed))
        if before:  # a first visit is not damped, or the site's data would count for too little
            posterior = posterior.replacing(
                positions, damped(passed, posterior.at(positions), damping)
            )
        return prior, posterior
