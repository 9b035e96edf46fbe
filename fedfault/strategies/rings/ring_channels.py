"""Rings that pass on only the important channels' first-layer weights. Each site has its model."""

from collections.abc import Mapping
from typing import ClassVar

from flwr.app import ArrayRecord
from flwr.serverapp import Grid

from fedfault.diagnosis.model import Classifier
from fedfault.models.bayesian.gaussians import Gaussians
from fedfault.models.site_networks import SiteNetworks
from fedfault.signals.manifest import spelling_key
from fedfault.strategies.payloads import sound, unpacked
from fedfault.strategies.rings.baton import Cargo
from fedfault.strategies.rings.ring import Course, Ring
from fedfault.strategies.rings.ring_site import Ending, Reseal, Resealed
from fedfault.strategies.site import Site


class RingChannels(Ring):
    cargo: ClassVar[Cargo] = "channels"

    def before_validation(self, arrays: ArrayRecord, grid: Grid) -> ArrayRecord:
        course = Course.of(arrays)
        visits = {site: hop for site in self.sites.values() if (hop := course.last_visit(site))}
        released = {}
        if self.recipe.release:
            messages = [
                self.message(site, "query.strategy", Reseal(hop=hop, recipients={}, release=True))
                for site, hop in visits.items()
            ]
            released = {
                self.sites[reply.metadata.src_node_id]: unpacked(reply.content, Resealed).released
                for reply in self.cloud.exchange(messages, sound(Resealed), None)
            }
        endings = {site: Ending(link=None, hop=hop) for site, hop in visits.items()}
        return course.model_copy(update={"endings": endings, "released": released}).record()

    def released(self, weights: Mapping[str, Gaussians]) -> Classifier:
        return SiteNetworks(
            networks={spelling_key(site): self.posterior(own) for site, own in weights.items()}
        )


class RingVariance(RingChannels):
    cargo: ClassVar[Cargo] = "variances"


class RingAlone(RingChannels):
    """The baseline: the same visits, with nothing passed on."""

    simulation_only = True

    def chosen_channels(self, site: Site, posterior: Gaussians) -> list[int]:
        return []
