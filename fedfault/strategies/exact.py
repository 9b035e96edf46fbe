"""`exact`: the very model that pooling all windows would give, from one exchange of sums.

Sums also subtract, so each site can score itself with a model that never saw it.
"""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

from fedfault.codec import Array, Payload
from fedfault.diagnosis.scores import confusion_of
from fedfault.diagnosis.tally import Tally
from fedfault.errors import InputError
from fedfault.models.blend import Blend
from fedfault.models.discriminant import MAX_FEATURES, ClassSums, Discriminant, Linear, fit_linear
from fedfault.signals.splits import Role
from fedfault.signals.table import ALL, HELD_OUT, TRAIN
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.cloud import Update
from fedfault.strategies.panel import Candidate, Summed
from fedfault.strategies.payloads import (
    ARRAYS,
    Briefing,
    SiteValidation,
    adding,
    carries,
    carrying,
    flaw_of,
    to_record,
    unpacked,
)
from fedfault.strategies.recipe import CommonKeys, Recipe
from fedfault.strategies.site import Site

MAX_GUESTS = 16  # per site, so that the work grows with the number of sites and not its square


class Guests(Payload):
    """Models that other simulated sites trained alone, by the position of their site."""

    models: dict[int, Linear]


class Exact(FaultStrategy):
    fits_held_out = True
    needs_every_site = True  # a site that was left out would subtract sums that were never added

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        if recipe.model != "lda":
            raise InputError(
                f"{recipe.strategy} fits lda, not {recipe.model}. Train networks with --strategy "
                "fedavg, and trees with --strategy pooled."
            )
        if recipe.alignment != "none" or recipe.wrapper:
            raise InputError(
                f"{recipe.strategy} takes no alignment and no wrapper. Use --strategy fedavg."
            )

    @classmethod
    def idle_keys(cls, recipe: Recipe) -> list[str]:
        return list(recipe.model_dump(exclude_defaults=True, exclude=set(CommonKeys.model_fields)))

    def __init__(self, briefing: Briefing) -> None:
        super().__init__(briefing)
        if self.size > MAX_FEATURES or briefing.view.is_waveform:
            raise InputError(
                f"exact fits a linear model to at most {MAX_FEATURES} features, and not to raw "
                f"windows; this recipe gives {self.size} ({', '.join(self.recipe.features)}). "
                "Use other features, fewer bands or channels, or --strategy fedavg."
            )

    @property
    def size(self) -> int:
        """How many features are summed."""
        return math.prod(self.shape)

    @property
    def rounds(self) -> int:
        return 1  # a second round would give the same model

    def initial_arrays(self) -> ArrayRecord:
        return ArrayRecord()

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord | None]:
        return self.aggregate(server_round, Update.of(replies))

    def aggregate(self, server_round: int, updates: Sequence[Update]) -> tuple[ArrayRecord, None]:
        contents = [update.content for update in updates]
        if all(carries(content, Linear) for content in contents):
            lent = [unpacked(content, Linear) for content in contents]
            self.state = {
                "weights": np.stack([model.weights for model in lent]),
                "bias": np.stack([model.bias for model in lent]),
            }
        total = unpacked(contents[0], ClassSums)
        for content in contents[1:]:
            total += unpacked(content, ClassSums)
        return to_record(dict(total)), None

    def content_for(self, node: int, content: RecordDict, training: bool) -> RecordDict:
        return content if training else adding(content, self._guests(self.position_of(node)))

    def flaw(self, reply: RecordDict) -> str | None:
        return flaw_of(dict(unpacked(reply, ClassSums)), ClassSums.shapes(self.classes, self.size))

    def classifier(self, arrays: ArrayRecord) -> Discriminant | Blend:
        return self._fit(sums_in(arrays))

    def candidates(self, arrays: ArrayRecord) -> list[Candidate]:
        sums = Summed(
            sums=sums_in(arrays),
            sites=list(self.sites.values()),
            shrinkage=self.recipe.shrinkage,
        )
        return [Candidate(name=self.recipe.model, features=self.recipe.features, model=sums)]

    def train_at_site(self, site: Site, content: RecordDict) -> RecordDict:
        own = self._sums(site, ALL)
        # A deployed site does not show its own model to other sites, nor an edge to the cloud.
        if not site.simulated or self.recipe.strategy == "anchors":
            return carrying(own)
        return carrying(own, self._lent(own))

    def validate_at_site(self, site: Site, content: RecordDict) -> SiteValidation:
        others = sums_in(content.array_records[ARRAYS]) - self._sums(site, ALL)
        trained = self._sums(site, TRAIN)
        federated, alone = Tally.empty(self.classes), None
        if site.windows.class_counts(HELD_OUT).any() and (others.counts + trained.counts).any():
            own_model = {0: self._as_rival(self._lent(trained))} if trained.counts.any() else {}
            federated, confusions = self._score(site, HELD_OUT, others + trained, own_model)
            alone = confusions.get(0)
        if not others.counts.any():
            return SiteValidation(federated=federated, alone=alone)
        unseen, guests = self._score(site, ALL, others, unpacked(content, Guests).models)
        return SiteValidation(federated=federated, alone=alone, unseen=unseen, guests=guests)

    def _score(
        self,
        site: Site,
        roles: Collection[Role],
        sums: ClassSums,
        rivals: dict[int, Linear],
    ) -> tuple[Tally, dict[int, Array]]:
        """The model of `sums` and its rivals, on the windows of the classes in those sums."""
        model = self._fit(sums)
        tally = Tally.empty(self.classes)
        confusions = {key: np.zeros_like(tally.confusion) for key in rivals}
        for chunk, chunk_labels in site.windows.chunks(roles):
            if (known := sums.counts[chunk_labels] > 0).any():
                features, labels = chunk[known], chunk_labels[known]
                tally += Tally.of(model.scores(features), labels, model.distances(features))
                for key, rival in rivals.items():
                    guess = rival.scores(features).argmax(1)
                    confusions[key] += confusion_of(labels, guess, self.classes)
        return tally, confusions

    def _guests(self, host: int) -> Guests:
        count = len(self.state.get("bias", ()))
        sites = [(host + step) % count for step in range(1, min(count, MAX_GUESTS + 1))]
        return Guests(
            models={
                site: self._as_rival(
                    Linear(weights=self.state["weights"][site], bias=self.state["bias"][site])
                )
                for site in sites
            }
        )

    def _sums(self, site: Site, roles: Collection[Role]) -> ClassSums:
        return ClassSums.of(site.windows.chunks(roles), self.classes, self.size)

    def _fit(self, sums: ClassSums) -> Discriminant | Blend:
        return Discriminant.fit(sums, self.recipe.shrinkage)

    def _lent(self, sums: ClassSums) -> Linear:
        """A site's own model, as it is lent to others."""
        return fit_linear(sums, self.recipe.shrinkage)

    def _as_rival(self, lent: Linear) -> Linear:
        return lent


def sums_in(arrays: ArrayRecord) -> ClassSums:
    return ClassSums(**{name: arrays[name].numpy() for name in ClassSums.model_fields})
