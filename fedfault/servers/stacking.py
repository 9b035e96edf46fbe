"""The stage after training: a meta-learner is fitted, and the sites judge it beside the members."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from flwr.app import Message, RecordDict

from fedfault import parallel
from fedfault.diagnosis.tally import Tally
from fedfault.errors import InputError, RunError
from fedfault.models.meta_learner import LogitMoments
from fedfault.models.stack import Learner
from fedfault.servers.choice import Choice
from fedfault.servers.federation import Federation
from fedfault.servers.offers import Offers
from fedfault.servers.opening import Opening
from fedfault.strategies.panel import (
    Candidate,
    Fitted,
    Judgement,
    Judges,
    OwnJudgement,
    Panel,
    Summed,
    learner_of,
)
from fedfault.strategies.payloads import Briefing, adding, carries, carrying, flaw_of, unpacked

_LEAST_WINDOWS = 8  # of each class; on fewer, a stack learns the quirks of those that judge it


def stack(
    entries: Sequence[Sequence[Candidate]], opening: Opening, federation: Federation, offers: Offers
) -> Choice:
    """`entries` has the candidates of each strategy that was trained."""
    briefing, recipe = opening.briefing, opening.briefing.recipe
    candidates = [candidate for own in entries for candidate in own]
    windows = [opening.censuses[name].windows for name in opening.sites]
    shared = all(sum(name in each for each in windows) > 1 for name in briefing.classes)
    subtract = all(isinstance(each.model, Summed) and each.whole for each in candidates)
    panel = Panel(candidates=candidates, unseen=shared and subtract)

    learner, obstacle = None, ""
    learners: list[Learner] = []
    first = Judges(by_class=[0] * len(briefing.classes))
    judges = dict.fromkeys(federation.members, first)
    if recipe.meta_learner and recipe.stack_from == "anchor":
        learners = [learner := _from_anchor(briefing, panel, federation, offers)]
    elif recipe.meta_learner:
        moments = _moments(briefing, panel, federation)
        total = LogitMoments.total(list(moments.values()))
        fit = partial(learner_of, briefing=briefing, unseen=panel.unseen)
        if total.counts.min() < (1 if recipe.keep_stack == "always" else _LEAST_WINDOWS):
            obstacle = f"too few windows of {briefing.classes[total.counts.argmin()]} were held out"
        elif briefing.terms.masked:
            learners = [learner := fit(total)]
            for node, site in federation.sites().items():
                counted = site in federation.counted
                judges[node] = Judges(by_class=first.by_class, total=total, counted=counted)
        else:
            halves, others = _halves(moments)
            sets = [total, *halves]
            learner, *learners = parallel.each(fit, sets, "  meta-learners", threaded=True)
            judges |= others
    if obstacle and recipe.keep_stack == "always":
        raise InputError(
            f"No meta-learner can be trained, as {obstacle}. Start anew with more recordings, or "
            "resume with --set keep_stack=validated."
        )
    panel = panel.model_copy(update={"learners": learners})
    parts, by_name = _judgements(briefing, panel, judges, federation)
    return Choice(briefing, entries, parts, by_name, learner, obstacle)


def _moments(briefing: Briefing, panel: Panel, federation: Federation) -> dict[int, LogitMoments]:
    shapes = LogitMoments.shapes(len(panel.candidates), len(briefing.classes))
    content = carrying(briefing, panel)
    replies = federation.exchange(
        (Message(content, node, "query.moments") for node in federation.members),
        lambda reply: flaw_of(dict(unpacked(reply, LogitMoments)), shapes),
    )
    return {each.metadata.src_node_id: unpacked(each.content, LogitMoments) for each in replies}


def _halves(moments: Mapping[int, LogitMoments]) -> tuple[list[LogitMoments], dict[int, Judges]]:
    """Two halves of the sites that hold each class, and for each site the half that it is not in.

    A class of a single site is in both.
    """
    holds = np.array([each.counts > 0 for each in moments.values()])
    sides, alone = (holds.cumsum(0) + 1) % 2, holds.sum(0) == 1
    pairs = list(zip(moments.values(), sides, strict=True))
    halves = [[part.only(alone | (own == side)) for part, own in pairs] for side in (0, 1)]
    others = [Judges(by_class=(1 - own).tolist()) for own in sides]
    return [*map(LogitMoments.total, halves)], dict(zip(moments, others, strict=True))


def _from_anchor(
    briefing: Briefing, panel: Panel, federation: Federation, offers: Offers
) -> Learner:
    teachers = [node for node in offers.teachers(briefing.classes) if node in federation.anchors]
    if not teachers:
        raise RunError("The anchor that holds recordings is gone. Start it, and resume.")
    message = Message(carrying(briefing, panel), teachers[0], "query.learn")
    [reply] = federation.exchange([message])
    return unpacked(reply.content, Fitted).learner


def _judgements(
    briefing: Briefing, panel: Panel, judges: Mapping[int, Judges], federation: Federation
) -> tuple[list[Judgement], dict[str, Judgement]]:
    """Those that add up to the federation's, and those of the sites that give them by name."""
    count = len(panel.candidates) + 1 + bool(panel.learners)
    shapes = {name: values.shape for name, values in Tally.empty(len(briefing.classes))}

    def flaw(content: RecordDict) -> str | None:
        judgement = unpacked(content, Judgement)
        if (len(judgement.held_out), len(judgement.unseen)) != (count, count * panel.unseen):
            return "its reply has wrong shapes"
        tallies = judgement.held_out + judgement.unseen
        return next(filter(None, (flaw_of(dict(each), shapes) for each in tallies)), None)

    content = carrying(briefing, panel)
    messages = (Message(adding(content, own), node, "query.judge") for node, own in judges.items())
    replies = federation.exchange(messages, flaw)
    return [unpacked(reply.content, Judgement) for reply in replies], {
        federation.names[reply.metadata.src_node_id]: unpacked(
            reply.content, OwnJudgement
        ).judgement
        for reply in replies
        if carries(reply.content, OwnJudgement)
    }
