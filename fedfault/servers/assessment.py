"""From the sites' validation counts to the verdict on each site (docs/validation.md)."""

from collections.abc import Sequence

import numpy as np

from fedfault.codec import Array
from fedfault.diagnosis.metrics import (
    CLEAR_CHANGE,
    CLEAR_LOSS_AT_HOME,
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
        alone = federated = own_recordings = at_home = None
        verdict: Outcome = "baseline" if self.baseline else "not validated"
        if position is not None:
            alone, federated = self._at_home(position)
            at_home = None if alone is None or federated is None else federated - alone
            if elsewhere := self._elsewhere(position):
                basis, (alone, federated) = "unseen_site", elsewhere
            own_recordings = macro_f1(self._counted(self.results[position]).confusion)
            if len(self.results) > 1 and not self.baseline:
                abroad = elsewhere[1] - elsewhere[0] if elsewhere else None
                verdict = outcome(abroad, at_home, own_recordings, list(gained.values()))
        return SiteMetrics(
            name=name,
            outcome=verdict,
            basis=basis,
            alone=alone,
            federated=federated,
            own_recordings=own_recordings,
            change_at_home=at_home,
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

    def _at_home(self, position: int) -> tuple[float | None, float | None]:
        """The site's own model and the federated one, on the site's held-out windows."""
        result = self.results[position]
        # A model of one class is always right at its own site, which shows nothing.
        one_class = self.holds[position].sum() < 2
        alone = None if one_class or result.alone is None else macro_f1(result.alone)
        return alone, macro_f1(result.federated.confusion)

    def _elsewhere(self, position: int) -> tuple[float, float] | None:
        """The two at sites that neither has seen, over the classes that this site holds."""
        hosts = [result for result in self.results if position in result.guests]
        # With one host, the federated model that leaves it out is the site's own.
        if self.basis != "unseen_site" or len(hosts) < 2:
            return None
        own: Array = self.holds[position]
        alone = macro_f1(np.sum([host.guests[position] for host in hosts], axis=0), own)
        federated = macro_f1(Tally.total([self._counted(host) for host in hosts]).confusion, own)
        return None if alone is None or federated is None else (alone, federated)


def outcome(
    elsewhere: float | None,
    at_home: float | None,
    own_recordings: float | None,
    gained: Sequence[float | None],
) -> Outcome:
    """`elsewhere` and `at_home` are the federated macro-F1 less that of the site alone."""
    change = at_home if elsewhere is None else elsewhere
    gains = any(f1 is not None and f1 >= RELIABLE_F1 for f1 in gained)
    better = gains or (change or 0) > CLEAR_CHANGE
    if (at_home or 0) < -(CLEAR_CHANGE if elsewhere is None else CLEAR_LOSS_AT_HOME):
        return "mixed" if better else "hurts"
    if (change or 0) < -CLEAR_CHANGE:
        return "mixed"
    if better:  # what works at other sites says little of a site where their model fails
        return (
            "doubtful" if own_recordings is not None and own_recordings < RELIABLE_F1 else "helps"
        )
    return "not validated" if change is None else "no clear change"
