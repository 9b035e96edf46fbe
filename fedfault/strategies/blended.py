"""`blend`: `exact` on several views at once, weighted by how each does at a site left out.

A machine's spectrum tells its faults apart best, but is also its fingerprint. Where that does not
carry over to other sites, the weight goes to views that depend less on the machine.
"""

from collections.abc import Collection
from functools import cached_property

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedfault.codec import Array
from fedfault.models.blend import Blend, Views, chosen_mix, losses_of, mixes
from fedfault.models.discriminant import ClassSums, Linear
from fedfault.signals.features.views import parts_of
from fedfault.signals.splits import Role
from fedfault.signals.table import ALL, HELD_OUT, TRAIN
from fedfault.strategies.exact import Exact, sums_in
from fedfault.strategies.payloads import (
    ARRAYS,
    SiteValidation,
    Trial,
    flaw_of,
    from_record,
    to_record,
    unpacked,
)
from fedfault.strategies.site import Site

_TRIED_WINDOWS = 16  # of each class at each site


class Blended(Exact):
    _mix: Array

    @cached_property
    def views(self) -> Views:
        plan, scaler = self.briefing.plan, self.briefing.scaler
        speed = parts_of(plan).get("speed")
        scale = scaler.deviation[0, speed.start] if scaler and speed else 1
        return Views(plan, self.recipe.shrinkage, float(scale))

    @property
    def size(self) -> int:
        return len(self.views.used)

    def before_validation(self, arrays: ArrayRecord, grid: Grid) -> ArrayRecord:
        counts = {
            "losses": len(self.views.names(True)),
            "without_speed": len(self.views.names(False)),
        }
        shapes = {name: (len(mixes(count)),) for name, count in counts.items()}
        content = self.content(1, arrays, ConfigRecord())
        replies = self.cloud.exchange(
            (Message(content, node, "query.strategy") for node in self.sites),
            lambda reply: flaw_of(dict(unpacked(reply, Trial)), shapes),
            None,
        )
        trials = [dict(unpacked(reply.content, Trial)) for reply in replies]
        chosen = {
            name: chosen_mix(np.sum([trial[name] for trial in trials], axis=0), count)
            for name, count in counts.items()
        }
        self._mix = chosen["losses"]
        more = {"mix": self._mix, "mix_without_speed": chosen["without_speed"]}
        return ArrayRecord({**arrays, **to_record(more)})

    def answer_at_site(self, site: Site, content: RecordDict) -> Trial:
        """By a model that never saw this site or, if it shares no class, its held-out windows."""
        sums = sums_in(content.array_records[ARRAYS]) - self._sums(site, ALL)
        roles: Collection[Role] = ALL
        if (
            not (sums.counts * site.windows.class_counts(ALL)).any()
            or np.count_nonzero(sums.counts) < 2
        ):
            sums, roles = sums + self._sums(site, TRAIN), HELD_OUT
        features, labels = self._sample(site, roles, sums.counts > 0)

        def losses(speed: bool) -> Array:
            if not len(labels):
                return np.zeros(len(mixes(len(self.views.names(speed)))))
            return losses_of(self.views.members(sums, speed), features, labels)

        with_speed = losses(True)
        return Trial(
            losses=with_speed, without_speed=losses(False) if self.views.has_speed else with_speed
        )

    def validate_at_site(self, site: Site, content: RecordDict) -> SiteValidation:
        self._mix = content.array_records[ARRAYS]["mix"].numpy()
        return super().validate_at_site(site, content)

    def classifier(self, arrays: ArrayRecord) -> Blend:
        values = from_record(arrays)
        if "mix" not in values:  # between the rounds and the trial, all views count alike
            values["mix"] = np.ones(len(self.views.names(True)))
        return self.views.blend(sums_in(arrays), values["mix"], values.get("mix_without_speed"))

    def _sample(self, site: Site, roles: Collection[Role], known: Array) -> tuple[Array, Array]:
        """Windows spread evenly over each known class."""
        counts, seen = site.windows.class_counts(roles), np.zeros(self.classes, int)
        wanted = np.maximum(_TRIED_WINDOWS, site.min_windows)
        steps = np.maximum(counts // wanted, 1).astype(int)
        kept = [(np.zeros((0, self.size)), np.zeros(0, int))]
        for features, labels in site.windows.chunks(roles):
            members = labels[:, None] == np.arange(self.classes)
            ranks = (seen + members.cumsum(0) - 1)[members]
            seen, chosen = seen + members.sum(0), known[labels] & (ranks % steps[labels] == 0)
            kept.append((self._used(features)[chosen], labels[chosen]))
        features, labels = map(np.concatenate, zip(*kept, strict=True))
        return features, labels

    def _used(self, features: Array) -> Array:
        return features.reshape(len(features), -1).take(self.views.used, axis=1)

    def _sums(self, site: Site, roles: Collection[Role]) -> ClassSums:
        chunks = ((self._used(features), labels) for features, labels in site.windows.chunks(roles))
        return ClassSums.of(chunks, self.classes, self.size)

    def _fit(self, sums: ClassSums) -> Blend:
        return self.views.blend(sums, self._mix, None)

    def _lent(self, sums: ClassSums) -> Linear:
        return self.views.members(sums, speed=True)

    def _as_rival(self, lent: Linear) -> Linear:
        return self.views.mixed(lent, self._mix)
