"""What every strategy with the Bayesian CNN shares: its loss, its validation and its findings."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ConfigRecord

from fedfault.codec import Array, Payload
from fedfault.diagnosis.beliefs import BayesianMetrics, Beliefs, ChannelImportance, Hop
from fedfault.diagnosis.tally import Tally, probabilities
from fedfault.errors import InputError
from fedfault.models.bayesian import importance
from fedfault.models.bayesian.gaussians import Gaussians
from fedfault.models.bayesian.layers import BAYESIAN, Layers
from fedfault.models.bayesian.posterior import Posterior
from fedfault.signals.splits import Role
from fedfault.signals.table import HELD_OUT, TRAIN
from fedfault.strategies.local_round import LocalRound
from fedfault.strategies.neural import NeuralStrategy
from fedfault.strategies.payloads import Insight, SiteValidation, to_record
from fedfault.strategies.recipe import Recipe
from fedfault.strategies.site import Site

if TYPE_CHECKING:
    from fedfault.models.training import Loss

_AMPLE_WINDOWS = 5000  # at a site; with fewer, the prior would drown the data
_CHECKED_WINDOWS = 512  # after each epoch, and for each channel's importance


class Curve(Payload):
    accuracy: list[float]  # on the held-out windows, after each epoch


class Curves(Payload):
    by_site: dict[str, list[float]] = {}

    def extended(self, site: str, curve: Curve) -> Curves:
        return Curves(by_site=self.by_site | {site: self.by_site.get(site, []) + curve.accuracy})


class BayesianStrategy(NeuralStrategy):
    @classmethod
    def check(cls, recipe: Recipe) -> None:
        if recipe.model != BAYESIAN or recipe.refit or recipe.wrapper or recipe.distillation:
            raise InputError(
                f"{recipe.strategy} trains the model {BAYESIAN}, with no refit, wrapper or "
                "distillation. Leave those keys out, or use --strategy fedavg."
            )

    @cached_property
    def layers(self) -> Layers:
        return Layers(self.architecture)

    @property
    def kl_weight(self) -> float:
        usual = sum(self.briefing.class_windows) / len(self.briefing.fingerprints)
        return self.recipe.kl_weight or min(1, usual / _AMPLE_WINDOWS)

    def posterior(self, weights: Gaussians) -> Posterior:
        return Posterior(
            architecture=self.architecture, weights=weights.compact(), draws=self.recipe.draws
        )

    def free_energy(self, local: LocalRound, prior: Gaussians, windows: int) -> Loss:
        from fedfault.models.bayesian.variational import BayesianCnn, free_energy

        network, module = local.network, local.network.module
        assert isinstance(module, BayesianCnn)
        belief = network.tensor(prior.mean), network.tensor(prior.variance)
        weight = windows / self.kl_weight
        return free_energy(module, module.likelihood, belief, weight, local.class_weights)

    def fit(
        self, site: Site, number: int, prior: Gaussians, start: Gaussians
    ) -> tuple[Gaussians, float, Curve]:
        """The posterior, the loss and the curve of visit `number`. Number 0 is not watched."""
        content = self.content(
            number, to_record({"parameters": start.parameters()}), ConfigRecord()
        )
        local = self.local_round(site, content)
        curve, loss = self.watch(local), self.free_energy(local, prior, local.training_windows)
        local.watchers = local.watchers if number else []
        trained = local.train(loss, lambda parameters: None)
        return Gaussians.of_parameters(local.network.weights()["parameters"]), trained.loss, curve

    def watch(self, local: LocalRound) -> Curve:
        """A curve that grows as the site trains."""
        curve = Curve(accuracy=[])
        features, labels = _sample(local.site, HELD_OUT)
        if len(labels):

            def note(local: LocalRound) -> None:
                mean = local.network.weights()["parameters"][: self.layers.size]
                guess = self.layers.scores(mean, features).argmax(1)
                curve.accuracy.append(round(float((guess == labels).mean()), 3))

            local.watchers.append(note)
        return curve

    def shares(self, site: Site, weights: Gaussians) -> dict[str, Array]:
        """Each channel's importance, by each rule."""
        means, variances = self.layers.kernels(weights.mean), self.layers.kernels(weights.variance)
        traced = importance.traced(means, variances, self.recipe.variance_limit)
        return {
            "published": importance.votes(traced, self.shape[0]),
            "evidence": importance.evidence(self.posterior(weights), *_sample(site, TRAIN)),
        }

    def validation_of(self, site: Site, weights: Gaussians) -> SiteValidation:
        posterior = self.posterior(weights)
        tally, beliefs = Tally.empty(self.classes), Beliefs.empty(self.classes)
        for chunk, chunk_labels in site.windows.chunks(HELD_OUT):
            for sampled, labels in posterior.in_blocks(chunk, chunk_labels):
                tally += Tally.of(sampled, labels)
                beliefs += Beliefs.of(sampled, labels)
        falls, shuffled = self._shuffled(site, posterior)
        insight = Insight(
            beliefs=beliefs, falls=falls, shuffled=shuffled, **self.shares(site, weights)
        )
        one_class = np.count_nonzero(site.windows.class_counts(TRAIN)) < 2
        needless = one_class or self.simulation_only or not tally.confusion.any()
        return SiteValidation(
            federated=tally, alone=None if needless else self._alone(site), insight=insight
        )

    def findings(
        self, results: Sequence[SiteValidation], curves: Curves, passed: list[int], hops: list[Hop]
    ) -> BayesianMetrics | None:
        if not (insights := [result.insight for result in results if result.insight]):
            return None
        if not (total := Insight.total(insights)).sites:
            return None
        roc, intervals = total.beliefs.by_class(self.briefing.classes)
        return BayesianMetrics(
            roc=roc,
            intervals=intervals,
            channels=[
                ChannelImportance(
                    name=channel.name,
                    published=total.published[n] / total.sites,
                    evidence=total.evidence[n] / total.sites,
                    permutation=total.falls[n] / total.shuffled if total.shuffled else None,
                    passed=n in passed,
                )
                for n, channel in enumerate(self.briefing.plan.layout)
            ],
            accuracy_by_epoch={site: curve for site, curve in curves.by_site.items() if curve},
            hops=hops,
        )

    def _alone(self, site: Site) -> Array:
        """The confusion of the same network alone, trained as long or until it makes no error."""
        weights, prior = self.first_weights(), Gaussians.prior(self.layers.size)
        for _ in range(self.rounds):
            weights = self.fit(site, 0, prior, weights)[0]
            guess = self.posterior(weights).central
            if all((guess(x).argmax(1) == y).all() for x, y in site.windows.chunks(TRAIN)):
                break
        return site.held_out_confusion(self.posterior(weights).scores)

    def first_weights(self) -> Gaussians:
        return Gaussians.of_parameters(self.initial_weights["parameters"])

    def _shuffled(self, site: Site, posterior: Posterior) -> tuple[Array, int]:
        """Permutation importance. Within one class a shuffle shows nothing, so none is made."""
        falls, sample = np.zeros(self.shape[0]), _sample(site, HELD_OUT)
        if len(set(sample[1])) < 2:
            return falls, 0
        (features, labels), random = sample, site.random(self.briefing.seed, 0)

        def belief(values: Array) -> float:
            chances = probabilities(posterior.central(values), 1)
            return float(chances[np.arange(len(labels)), labels].sum())

        intact = belief(features)
        for channel in range(self.shape[0]):
            mixed = features.copy()
            mixed[:, channel] = random.permutation(features[:, channel])
            falls[channel] = intact - belief(mixed)
        return falls, len(labels)


def _sample(site: Site, roles: Collection[Role]) -> tuple[Array, Array]:
    nothing = np.zeros(0), np.zeros(0)
    features, labels = next(site.windows.chunks(roles, site.random(0, 0)), nothing)
    return features[:_CHECKED_WINDOWS].astype(np.float32), labels[:_CHECKED_WINDOWS]
