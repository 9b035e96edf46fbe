"""From the sites' validation counts to the verdict on each site (docs/validation.md)."""

from collections.abc import Sequence

import numpy as np

from fedfault.codec import Array, Payload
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
from fedfault.signals.manifest import first_spellings, spelling_key
from fedfault.strategies.panel import Judgement
from fedfault.strategies.payloads import Briefing, Census, SiteValidation


def validation_of_kept(
    of_lead: SiteValidation, judgement: Judgement | None, position: int | None
) -> SiteValidation:
    """Of the model at this position of a judgement. None stands for the lead strategy's own."""
    if position is None:
        return of_lead
    if judgement is None:
        return SiteValidation(federated=Tally.empty(len(of_lead.federated.confusion)), alone=None)
    return SiteValidation(
        federated=judgement.held_out[position],
        alone=of_lead.alone,
        unseen=judgement.unseen[position] if judgement.unseen else None,
        guests=of_lead.guests if judgement.unseen else {},
    )


class Assessment(Payload):
    """Of totals only, so that a site can be given it and work out its own verdict."""

    classes: list[str]
    healthy: str | None
    baseline: bool  # then nothing is federated, and there is no verdict
    sites: int
    basis: Basis
    tally: Tally
    validated: Array

    @classmethod
    def of(
        cls,
        briefing: Briefing,
        censuses: Sequence[Census],
        results: Sequence[SiteValidation],
        baseline: bool,
    ) -> Assessment:
        """`censuses` are those of the sites that took part, and `results` add up to theirs."""
        classes = briefing.classes
        holders = np.array([sum(name in each.windows for each in censuses) for name in classes])
        shared = holders > (0 if baseline else 1)
        unseen = any(result.unseen for result in results)
        basis: Basis = "unseen_site" if unseen and shared.sum() > 1 else "held_out"
        tally = Tally.total([_counted(result, basis) for result in results])
        return cls(
            classes=classes,
            healthy=first_spellings(classes).get(spelling_key(briefing.recipe.healthy)),
            baseline=baseline,
            sites=len(censuses),
            basis=basis,
            tally=tally,
            validated=shared & (tally.confusion.sum(1) > 0),
        )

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
        self,
        name: str,
        census: Census,
        result: SiteValidation | None,
        traffic: Traffic,
        hosts: Sequence[tuple[SiteValidation, Array]] = (),
    ) -> SiteMetrics:
        """`hosts` has the results of other sites, each with the confusion of this site's model."""
        f1, spelt = f1_by_class(self.tally.confusion), first_spellings(self.classes)
        gained = {
            label: float(f1[k]) if self.validated[k] else None
            for k, label in enumerate(self.classes)
            if label not in census.windows and label != self.healthy and not self.baseline
        }
        basis: Basis = "held_out"
        alone = federated = own_recordings = at_home = None
        verdict: Outcome = "baseline" if self.baseline else "not validated"
        if result:
            # A model of one class is always right at its own site, which shows nothing.
            if len(census.windows) > 1 and result.alone is not None:
                alone = macro_f1(result.alone)
            federated = macro_f1(result.federated.confusion)
            at_home = None if alone is None or federated is None else federated - alone
            if elsewhere := self._elsewhere(census, hosts):
                basis, (alone, federated) = "unseen_site", elsewhere
            own_recordings = macro_f1(_counted(result, self.basis).confusion)
            if self.sites > 1 and not self.baseline:
                abroad = elsewhere[1] - elsewhere[0] if elsewhere else None
                verdict = outcome(abroad, at_home, own_recordings, list(gained.values()))
        return SiteMetrics(
            name=name,
            outcome=verdict if census.by_name else "kept at the site",
            basis=basis,
            alone=alone,
            federated=federated,
            own_recordings=own_recordings,
            change_at_home=at_home,
            gained=gained if census.by_name else {},
            windows=census.windows if census.by_name else {},
            splits={spelt[key]: kind for key, kind in census.splits.items() if key in spelt},
            scarce=[spelt.get(key, key) for key in census.scarce],
            withheld=census.withheld,
            traffic=traffic,
        )

    def _elsewhere(
        self, census: Census, hosts: Sequence[tuple[SiteValidation, Array]]
    ) -> tuple[float, float] | None:
        """The two at sites that neither has seen, over the classes that this site holds."""
        # With one host, the federated model that leaves it out is the site's own.
        if self.basis != "unseen_site" or len(hosts) < 2:
            return None
        own = np.isin(self.classes, list(census.windows))
        alone = macro_f1(np.sum([confusion for _, confusion in hosts], axis=0), own)
        confusions = [_counted(host, self.basis).confusion for host, _ in hosts]
        federated = macro_f1(np.sum(confusions, axis=0), own)
        return None if alone is None or federated is None else (alone, federated)


def _counted(result: SiteValidation, basis: Basis) -> Tally:
    return result.unseen if basis == "unseen_site" and result.unseen else result.federated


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
