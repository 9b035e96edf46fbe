"""Models that belong to the sites."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedfault.codec import Array, Payload
from fedfault.errors import InputError
from fedfault.models.bayesian.posterior import Posterior
from fedfault.models.neural import Network
from fedfault.signals.manifest import spelling_key


class SiteNetworks(Payload):
    """A network per site, by the spelling key of the site's name."""

    kind: Literal["site_networks"] = "site_networks"
    networks: dict[str, Annotated[Network | Posterior, Field(discriminator="kind")]]

    def at(self, site: str) -> Network | Posterior | SiteNetworks:
        return self.networks.get(spelling_key(site), self)

    def scores(self, features: Array) -> Array:
        """For a recording of none of the sites: the mean of their probabilities."""
        scores = np.stack([network.scores(features) for network in self.networks.values()])
        chances = scores - np.logaddexp.reduce(scores, axis=2, keepdims=True)
        return np.asarray(np.logaddexp.reduce(chances, axis=0))


class Withheld(Payload):
    """In place of a model that the sites kept to themselves."""

    kind: Literal["withheld"] = "withheld"
    folder: str  # below each site's state folder

    def scores(self, features: Array) -> Array:
        raise self.refusal()

    def refusal(self) -> InputError:
        return InputError(
            "This run holds no model, as its recipe has release=false. Each site has one: give "
            f"the site's folder in {self.folder}, below its state folder (in a simulation, below "
            "the run's sites/)."
        )


def posteriors_in(classifier: object) -> list[Posterior]:
    """Empty unless the classifier is Bayesian."""
    own = classifier.networks.values() if isinstance(classifier, SiteNetworks) else [classifier]
    return [each for each in own if isinstance(each, Posterior)]
