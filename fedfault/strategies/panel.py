"""Stacking at a site: the members' outputs on windows that they never trained on, as sums."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedfault.codec import Array, Payload
from fedfault.diagnosis.tally import Tally
from fedfault.errors import InputError
from fedfault.models.discriminant import ClassSums, Discriminant
from fedfault.models.meta_learner import LogitMoments, fit_learner
from fedfault.models.stack import Learner, Member, Single, combined, logits_of, scores_of
from fedfault.signals.features import columns_of
from fedfault.signals.plan import FeatureName, Plan
from fedfault.signals.table import ALL, HELD_OUT, TRAIN
from fedfault.strategies.payloads import Briefing
from fedfault.strategies.site import Site

_MAX_ROWS = 20_000  # of a class, for a meta-learner on an anchor's own windows


class Summed(Payload):
    """A discriminant as its sums, from which a site can take its own windows out."""

    kind: Literal["summed"] = "summed"
    sums: ClassSums
    sites: list[str]  # whose sums these are
    shrinkage: float


class Candidate(Payload):
    name: str
    features: list[FeatureName]
    model: Annotated[Single | Summed, Field(discriminator="kind")]
    whole: bool = True  # whether all sites trained it

    def member(self, plan: Plan, without: Site | None = None, unseen: bool = False) -> Member:
        """`without` a site's held-out windows or, if `unseen`, without any of its windows."""
        model, columns = self.model, columns_of(plan, self.features)
        if isinstance(model, Summed):
            sums = model.sums
            if without and without.name in model.sites:
                table, size = replace(without.windows, columns=columns), sums.totals.shape
                sums -= ClassSums.of(table.chunks(ALL if unseen else set(ALL) - set(TRAIN)), *size)
            model = Discriminant.fit(sums, model.shrinkage)
        return Member(name=self.name, columns=columns, classifier=model)


class Panel(Payload):
    candidates: list[Candidate]
    unseen: bool  # whether every member can leave a whole site out
    learners: list[Learner] = []


class Judges(Payload):
    """Which learner is to judge at a site: one that was not fitted to its windows."""

    by_class: list[int]  # among the panel's
    # Under masks the cloud cannot part the sites, so each fits its own to the total less itself.
    total: LogitMoments | None = None
    counted: bool = True  # whether the site's moments are in that total


class Judgement(Payload):
    """A tally for each member, then for their mean, then for the stack if there is one."""

    held_out: list[Tally]
    unseen: list[Tally]


class OwnJudgement(Payload):
    judgement: Judgement


class Fitted(Payload):
    learner: Learner


def moments_at(site: Site, plan: Plan, panel: Panel) -> LogitMoments:
    scored = _scored(site, plan, panel, panel.unseen)
    chunks = ((logits_of(scores), labels) for scores, _, labels in scored)
    moments = LogitMoments.of(chunks, len(panel.candidates), len(site.windows.classes))
    return moments.only(moments.counts >= site.min_windows)


def learner_of(moments: LogitMoments, briefing: Briefing, unseen: bool) -> Learner:
    stacker, seed = briefing.recipe.meta_learner, briefing.seed
    assert stacker
    return fit_learner(stacker, *moments.draws(np.random.default_rng(seed), not unseen), seed)


def judgement_at(site: Site, briefing: Briefing, panel: Panel, judges: Judges) -> Judgement:
    plan = briefing.plan
    if rest := judges.total:
        if judges.counted:  # a class that it alone holds stays in
            own = moments_at(site, plan, panel)
            rest -= own.only(own.counts < rest.counts)
        panel = panel.model_copy(update={"learners": [learner_of(rest, briefing, panel.unseen)]})

    def tallies(unseen: bool) -> list[Tally]:
        count = len(panel.candidates) + 1 + bool(panel.learners)
        totals = [Tally.empty(len(site.windows.classes))] * count
        for scores, alone, labels in _scored(site, plan, panel, unseen):
            outputs = [*alone, combined(scores, None)]
            if panel.learners:
                stacked = np.stack([combined(scores, learner) for learner in panel.learners])
                outputs.append(stacked[np.array(judges.by_class)[labels], np.arange(len(labels))])
            totals = [t + Tally.of(each, labels) for t, each in zip(totals, outputs, strict=True)]
        return totals

    return Judgement(held_out=tallies(False), unseen=tallies(True) if panel.unseen else [])


def learner_at(anchor: Site, briefing: Briefing, panel: Panel) -> Fitted:
    """From an anchor's own recordings, which no member has seen."""
    plan, seed, stacker = briefing.plan, briefing.seed, briefing.recipe.meta_learner
    assert stacker
    table = replace(anchor.windows, columns=None)
    counts = table.class_counts(ALL)
    if not counts.all():
        lacking = table.classes[int(counts.argmin())]
        raise InputError(
            f"The anchor {anchor.name} has too few windows of {lacking} to "
            "train the meta-learner. Add recordings, or set stack_from=sites."
        )
    members = [candidate.member(plan) for candidate in panel.candidates]
    random, rows = np.random.default_rng(seed), []
    for features, labels in table.chunks(ALL):
        if (kept := random.random(len(labels)) < _MAX_ROWS / counts[labels]).any():
            rows.append((logits_of(scores_of(members, features[kept])), labels[kept]))
    logits, labels = map(np.concatenate, zip(*rows, strict=True))
    return Fitted(learner=fit_learner(stacker, logits, labels, seed))


def _scored(
    site: Site, plan: Plan, panel: Panel, unseen: bool
) -> Iterator[tuple[Array, list[Array], Array]]:
    """The scores that a stack gets, each member's if it were the run's model, and the labels."""
    roles = ALL if unseen else HELD_OUT
    if not site.windows.class_counts(roles).any():
        return
    members: Sequence[Member] = [each.member(plan, site, unseen) for each in panel.candidates]
    for features, labels in replace(site.windows, columns=None).chunks(roles):
        scores = scores_of(members, features)
        alone = [
            scores[:, n] if (own := member.at(site.name)) is member else own.scores(features)
            for n, member in enumerate(members)
        ]
        yield scores, alone, labels
