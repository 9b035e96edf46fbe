"""The stage after training: a meta-learner is fitted, and the sites judge it beside the members."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from flwr.app import Message, RecordDict

from fedfault import parallel
from fedfault.diagnosis.tally import Tally
from fedfault.errors import InputError, RunError
from fedfault.models.meta_learner import LogitMoments, Stacker, fit_learner
from fedfault.models.stack import Learner
from fedfault.servers.choice import Choice
from fedfault.servers.federation import Federation
from fedfault.servers.offers import Offers
from fedfault.servers.opening import Opening
from fedfault.strategies.panel import (
    Candidate,
    Fitted,
    Halves,
    Judgement,
    Judges,
    OwnJudgement,
    Panel,
    Summed,
)
from fedfault.strategies.payloads import Briefing, adding, carries, carrying, flaw_of, unpacked

# The moments of all windows and of two halves, and for each site which half is to judge it.
Parted = tuple[LogitMoments, list[LogitMoments], Mapping[int, list[int] | None]]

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
    judges: dict[int, list[int] | None]
    judges = dict.fromkeys(federation.members, [0] * len(briefing.classes))
    if recipe.meta_learner and recipe.stack_from == "anchor":
        learners = [learner := _from_anchor(briefing, panel, federation, offers)]
    elif recipe.meta_learner:
        summed = _parted_at_sites if briefing.terms.masked else _parted_by_site
        whole, halves, others = summed(briefing, panel, federation)
        counts = whole.counts
        if counts.min() >= (1 if recipe.keep_stack == "always" else _LEAST_WINDOWS):
            fit = partial(_fit, recipe.meta_learner, briefing.seed, not panel.unseen)
            learner, *learners = parallel.each(
                fit, [whole, *halves], "  meta-learners", threaded=True
            )
            judges |= others
        else:
            obstacle = f"too few windows of {briefing.classes[counts.argmin()]} were held out"
    if obstacle and recipe.keep_stack == "always":
        raise InputError(
            f"No meta-learner can be trained, as {obstacle}. Start anew with more recordings, or "
            "resume with --set keep_stack=validated."
        )
    panel = panel.model_copy(update={"learners": learners})
    parts, by_name = _judgements(briefing, panel, judges, federation)
    return Choice(briefing, entries, parts, by_name, learner, obstacle)


def _moments(
    briefing: Briefing,
    panel: Panel,
    federation: Federation,
    parts: Callable[[RecordDict], list[LogitMoments]],
) -> dict[int, list[LogitMoments]]:
    shapes = LogitMoments.shapes(len(panel.candidates), len(briefing.classes))
    content = carrying(briefing, panel)
    replies = federation.exchange(
        (Message(content, node, "query.moments") for node in federation.members),
        lambda reply: next(filter(None, (flaw_of(dict(p), shapes) for p in parts(reply))), None),
    )
    return {each.metadata.src_node_id: parts(each.content) for each in replies}


def _parted_by_site(briefing: Briefing, panel: Panel, federation: Federation) -> Parted:
    """Two halves of the sites that hold each class. A class of a single site is in both."""
    moments = _moments(briefing, panel, federation, lambda reply: [unpacked(reply, LogitMoments)])
    parts = [part for [part] in moments.values()]
    holds = np.array([part.counts > 0 for part in parts])
    sides, alone = (holds.cumsum(0) + 1) % 2, holds.sum(0) == 1
    pairs = list(zip(parts, sides, strict=True))
    halves = [[part.only(alone | (own == side)) for part, own in pairs] for side in (0, 1)]
    others = dict(zip(moments, (1 - sides).tolist(), strict=True))
    return LogitMoments.total(parts), [*map(LogitMoments.total, halves)], others


def _parted_at_sites(briefing: Briefing, panel: Panel, federation: Federation) -> Parted:
    """A class that is too small to part at any site is in both halves."""
    moments = _moments(briefing, panel, federation, lambda reply: unpacked(reply, Halves).moments)
    first, second = (LogitMoments.total(list(half)) for half in zip(*moments.values(), strict=True))
    halves = [first, second + first.only(second.counts == 0)]
    return first + second, halves, dict.fromkeys(federation.members)


def _fit(stacker: Stacker, seed: int, widen: bool, moments: LogitMoments) -> Learner:
    return fit_learner(stacker, *moments.draws(np.random.default_rng(seed), widen), seed)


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
    briefing: Briefing, panel: Panel, judges: Mapping[int, list[int] | None], federation: Federation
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
    messages = (
        Message(adding(content, Judges(by_class=own)), node, "query.judge")
        for node, own in judges.items()
    )
    replies = federation.exchange(messages, flaw)
    return [unpacked(reply.content, Judgement) for reply in replies], {
        federation.names[reply.metadata.src_node_id]: unpacked(
            reply.content, OwnJudgement
        ).judgement
        for reply in replies
        if carries(reply.content, OwnJudgement)
    }
