"""From the sites' judgements to the model that is kept: the stack, or its best member."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fedfault.diagnosis.metrics import CLEAR_CHANGE, AnchorMetrics, Stacking, Traffic, anchor_title
from fedfault.diagnosis.model import Classifier
from fedfault.diagnosis.scores import macro_f1
from fedfault.diagnosis.tally import Tally
from fedfault.models.site_networks import Withheld
from fedfault.models.stack import Learner, Member, Stack
from fedfault.signals.features import columns_of
from fedfault.strategies.panel import Candidate, Judgement
from fedfault.strategies.payloads import Briefing

MEAN = "mean of the members"


class Choice:
    """Models are known by their position in a judgement: the members, their mean, the stack.

    A difference within the `margin` is a tie, and goes to the simpler or the earlier model.
    """

    def __init__(
        self,
        briefing: Briefing,
        entries: Sequence[Sequence[Candidate]],
        parts: Sequence[Judgement],
        by_name: Mapping[str, Judgement],
        learner: Learner | None,
        obstacle: str,
    ) -> None:
        """`entries` has the candidates of each strategy, and `obstacle` why no stack was fitted."""
        self.briefing, self.by_name = briefing, by_name
        self.learner, self.obstacle = learner, obstacle
        self.candidates = [candidate for own in entries for candidate in own]
        self._owners = [number for number, own in enumerate(entries) for _ in own]
        self.total = Judgement(
            held_out=_totals(part.held_out for part in parts),
            unseen=_totals(part.unseen for part in parts),
        )
        confusions = [tally.confusion for tally in self.total.unseen or self.total.held_out]
        self.f1 = [macro_f1(confusion) for confusion in confusions]
        self.rivals = list(range(len(self.candidates)))
        if not any(each.whole for each in self.candidates):
            self.rivals.insert(0, len(self.candidates))
        top = self.top = max(self.f1[position] or 0 for position in self.rivals)
        error = np.sqrt(top * (1 - top) / max(confusions[0].sum(), 1))
        self.margin = max(CLEAR_CHANGE, 2 * float(error))
        self.best = next(n for n in self.rivals if (self.f1[n] or 0) >= top - self.margin)
        self.helps = learner is not None and (self.f1[-1] or 0) > top + self.margin
        self.kept = learner is not None and (self.helps or briefing.recipe.keep_stack == "always")

    @property
    def lead(self) -> int:
        """The strategy that the best member comes from."""
        return self._owners[self.best] if self.best < len(self.candidates) else 0

    @property
    def _plain(self) -> bool:
        """Whether the model is just what the lead strategy gives."""
        return (
            not self.kept and self.best < len(self.candidates) and self.candidates[self.best].whole
        )

    def classifier(self, of_lead: Classifier) -> Classifier:
        plan = self.briefing.plan
        if self._plain and not isinstance(of_lead, Stack | Withheld):
            columns = columns_of(plan, self.candidates[self.best].features)
            if columns is None:
                return of_lead
            member = Member(name=self._name(self.best), columns=columns, classifier=of_lead)
            return Stack(members=[member], learner=None)
        used = self.candidates[self.best : self.best + 1]
        members = [
            each.member(plan) for each in (self.candidates if self.kept or not used else used)
        ]
        return Stack(members=members, learner=self.learner if self.kept else None)

    @property
    def position(self) -> int | None:
        """Of the model that is kept, or None if it is just what the lead strategy gives."""
        return None if self._plain else -1 if self.kept else self.best

    def findings(self) -> Stacking:
        recipe, stack = self.briefing.recipe, self.f1[-1] if self.learner else None
        if not self.learner:
            reason = self.obstacle or "the recipe asks for none"
        elif stack is None:
            reason = "no window was held out to judge it on"
        else:
            reason = (
                f"it scored {stack:.2f} against the members' best of {self.top:.2f}, and a gain "
                f"counts from {self.margin:.2f}"
            )
        return Stacking(
            stacker=recipe.meta_learner,
            source=recipe.stack_from,
            basis="unseen_site" if self.total.unseen else "held_out",
            members={self._name(position): self.f1[position] for position in self.rivals},
            best_member=self._name(self.best),
            stack=stack,
            helps=self.helps,
            kept=self.kept,
            reason=reason,
        )

    def scored(self, anchor: AnchorMetrics, traffic: Mapping[str, Traffic]) -> AnchorMetrics:
        """An anchor of the first strategy, with the scores of its model or its specialists."""
        title, names = anchor_title(anchor.name), [each.name for each in self.candidates]
        anchor = anchor.model_copy(update={"traffic": traffic.get(title, Traffic())})
        if title not in names and (
            anchor.status != "active" or (not anchor.classes and self._owners.count(0) > 1)
        ):
            return anchor
        position = names.index(title) if title in names else 0  # a lone anchor's is the whole model
        among = np.isin(self.briefing.classes, anchor.classes or self.briefing.classes)
        at = {site: each.held_out[position].confusion for site, each in self.by_name.items()}
        edges = {edge: macro_f1(at[edge]) if edge in at else None for edge in anchor.edges}
        f1 = macro_f1(self.total.held_out[position].confusion, among)
        return anchor.model_copy(update={"edges": edges, "macro_f1": f1})

    def _name(self, position: int) -> str:
        if position == len(self.candidates):
            return MEAN
        candidate = self.candidates[position]
        if not self.briefing.recipe.members:
            return candidate.name
        return f"{self._owners[position] + 1}: {candidate.name} on {', '.join(candidate.features)}"


def _totals(by_site: Iterable[list[Tally]]) -> list[Tally]:
    return [Tally.total(list(tallies)) for tallies in zip(*by_site, strict=True)]
