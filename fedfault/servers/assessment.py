"""From the sites' validation counts to the verdict on each site (docs/validation.md)."""

from collections.abc import Sequence

import numpy as np

from fedfault.codec import Array
from fedfault.diagnosis.metrics import (
    RELIABLE_F1,
    Basis,
    Outcome,
    SiteMetrics,
    Traffic,
    Validation,
)
from fedfault.diagnosis.scores import Scores, f1_by_class, macro_f1
from fedfault.diagnosis.tally import Tally
from fedfault.signals.manifest import spelling_key
from fedfault.strategies.payloads import Briefing, Census, SiteValidation

_CLEAR = 0.02  # a smaller difference in macro-F1 is no finding


class Assessment:
    def __init__(
        self,
        briefing: Briefing,
        censuses: Sequence[Census],
        results: Sequence[SiteValidation],
        baseline: bool,
    ) -> None:
        """`censuses` and `results` are those of the sites that took part, in the same order."""
        self.classes, self.results = briefing.classes, results
        self.baseline = baseline  # then nothing is federated, and there is no verdict
        self.spelt = {spelling_key(name): name for name in self.classes}
        self.healthy = self.spelt.get(spelling_key(briefing.recipe.healthy))
        self.holds = np.array(
            [[name in each.windows for name in self.classes] for each in censuses]
        )
        shared = self.holds.sum(0) > (0 if baseline else 1)
        unseen = [result.unseen for result in results if result.unseen]
        self.basis: Basis = "unseen_site" if unseen and shared.sum() > 1 else "held_out"
        self.tally = Tally.total([self._counted(result) for result in results])
        self.validated = shared & (self.tally.confusion.sum(1) > 0)

    def not_validated(self) -> list[str]:
        return [self.classes[k] for k in np.flatnonzero(~self.validated)]

    def validation(self) -> Validation | None:
        confusion = self.tally.confusion
        if not confusion.any():
            return None
        return Validation(
            **dict(Scores.of(confusion, self.classes)),
            basis=self.basis,
            confusion=confusion.tolist(),
            reliability=self.tally.reliability[self.tally.best].tolist(),
        )

    def site(
        self, name: str, position: int | None, census: Census, traffic: Traffic
    ) -> SiteMetrics:
        """`position` is None for a site that had nothing to give."""
        f1 = f1_by_class(self.tally.confusion)
        gained = {
            label: float(f1[k]) if self.validated[k] else None
            for k, label in enumerate(self.classes)
            if label not in census.windows and label != self.healthy and not self.baseline
        }
        basis: Basis = "held_out"
        alone = federated = own_recordings = None
        if position is not None:
            basis, alone, federated = self._compare(position)
            own_recordings = macro_f1(self._counted(self.results[position]).confusion)
        return SiteMetrics(
            name=name,
            outcome="baseline"
            if self.baseline
            else outcome(alone, federated, list(gained.values())),
            basis=basis,
            alone=alone,
            federated=federated,
            own_recordings=own_recordings,
            gained=gained,
            windows=census.windows,
            splits={
                self.spelt[key]: kind for key, kind in census.splits.items() if key in self.spelt
            },
            scarce=[self.spelt.get(key, key) for key in census.scarce],
            withheld=census.withheld,
            traffic=traffic,
        )

    def _counted(self, result: SiteValidation) -> Tally:
        return result.unseen if self.basis == "unseen_site" and result.unseen else result.federated

    def _compare(self, position: int) -> tuple[Basis, float | None, float | None]:
        """The site's own model and the federated one on the same windows, over its own classes."""
        own: Array = self.holds[position]
        hosts = [result for result in self.results if position in result.guests]
        # With one host, the federated model that leaves it out is the site's own.
        if self.basis == "unseen_site" and len(hosts) > 1:
            alone = macro_f1(np.sum([host.guests[position] for host in hosts], axis=0), own)
            together = Tally.total([self._counted(host) for host in hosts]).confusion
            if alone is not None:
                return "unseen_site", alone, macro_f1(together, own)
        result = self.results[position]
        # A model of one class is always right at its own site, which shows nothing.
        alone = None if result.alone is None or own.sum() < 2 else macro_f1(result.alone)
        return "held_out", alone, macro_f1(result.federated.confusion)


def outcome(
    alone: float | None, federated: float | None, gained: Sequence[float | None]
) -> Outcome:
    gains = any(f1 is not None and f1 >= RELIABLE_F1 for f1 in gained)
    if alone is None or federated is None:
        return "helps" if gains else "not validated"
    if federated < alone - _CLEAR:
        return "mixed" if gains else "hurts"
    return "helps" if gains or federated > alone + _CLEAR else "no clear change"
