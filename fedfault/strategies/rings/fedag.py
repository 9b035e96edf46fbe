"""`fedag`: no ring. Every site trains the Bayesian CNN, and the cloud averages the Gaussians."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ArrayRecord, RecordDict

from fedfault.codec import Array, Payload
from fedfault.diagnosis.beliefs import BayesianMetrics
from fedfault.models.bayesian.gaussians import Gaussians
from fedfault.models.bayesian.posterior import Posterior
from fedfault.strategies.cloud import Update
from fedfault.strategies.fedavg import FedAvg
from fedfault.strategies.local_round import LocalRound
from fedfault.strategies.payloads import ARRAYS, SiteValidation, unpacked
from fedfault.strategies.rings.bayesian import BayesianStrategy, Curve, Curves
from fedfault.strategies.site import Site

if TYPE_CHECKING:
    from fedfault.models.training import Loss


class FedAg(BayesianStrategy, FedAvg):
    def loss(self, local: LocalRound) -> Loss:
        """Each site takes its share of the KL term, so that their mean is the pooled ELBO."""
        self._curve = self.watch(local)
        prior = Gaussians.prior(self.layers.size)
        return self.free_energy(local, prior, sum(self.briefing.class_windows))

    def extras(self, local: LocalRound) -> list[Payload]:
        return [self._curve]

    def flaw(self, reply: RecordDict) -> str | None:
        unpacked(reply, Curve)
        return super().flaw(reply)

    def server_step(
        self, server_round: int, current: Array, mean: Array, updates: Sequence[Update]
    ) -> Array:
        curves = self._curves()
        for update in updates:
            curves = curves.extended(self.sites[update.node], unpacked(update.content, Curve))
        self.state = {"curves": curves.to_array()}
        parts = [Gaussians.of_parameters(update.parameters) for update in updates]
        variance = np.average([each.variance for each in parts], 0, [u.windows for u in updates])
        return Gaussians(mean=Gaussians.of_parameters(mean).mean, variance=variance).parameters()

    def classifier(self, arrays: ArrayRecord) -> Posterior:
        return self.posterior(Gaussians.of_parameters(arrays["parameters"].numpy()))

    def validate_at_site(self, site: Site, content: RecordDict) -> SiteValidation:
        return self.validation_of(site, self.classifier(content.array_records[ARRAYS]).weights)

    def bayesian_metrics(
        self, arrays: ArrayRecord, results: Sequence[SiteValidation]
    ) -> BayesianMetrics | None:
        return self.findings(results, self._curves(), [], [])

    def _curves(self) -> Curves:
        return Curves.from_array(self.state["curves"]) if self.state else Curves()
