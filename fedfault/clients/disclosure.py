"""What the cloud may read of a reply: sums only under masks, and scores by name only if allowed."""

from flwr.app import RecordDict

from fedfault.clients.config import SiteConfig
from fedfault.codec import Payload
from fedfault.errors import Refusal
from fedfault.signals.cache import key_of
from fedfault.signals.manifest import spelling_key
from fedfault.strategies.masks import masked
from fedfault.strategies.panel import Judgement, OwnJudgement
from fedfault.strategies.payloads import (
    Briefing,
    Census,
    Offer,
    OwnValidation,
    SiteValidation,
    adding,
    carries,
    unpacked,
)
from fedfault.strategies.rings.bayesian import Curve
from fedfault.strategies.site import Node
from fedfault.strategies.summands import summands_of, words_for
from fedfault.strategies.terms import Cohort, Masked, Terms


def node_in(config: SiteConfig, briefing: Briefing) -> Node:
    """With the state that all members of the run share."""
    return Node(*config.places(config.rows(growing=True)[0], briefing.whole_run))


def disclosed(
    reply: RecordDict, request: RecordDict, config: SiteConfig, briefing: Briefing | None
) -> RecordDict:
    if not config.policy.by_name:
        reply = _nameless(reply)
    if not briefing:
        return reply
    reply = _with_own_scores_apart(reply, config, briefing)
    if not briefing.terms.masked:
        return reply
    values, emptied = summands_of(reply)
    if not (values.size and carries(request, Cohort)):
        return emptied
    node, cohort, terms = node_in(config, briefing), unpacked(request, Cohort), briefing.terms
    own = [name for name in cohort.sites if spelling_key(name) == spelling_key(node.name)]
    if not own or _changed(node, reply):
        return emptied
    _require_safe(node, terms, cohort)
    keys = {name: terms.circle[name] for name in cohort.sites}
    purpose = f"fedfault mask 1 {briefing.whole_run} {cohort.model_dump_json()}"
    words = masked(values, words_for(reply), node.keys, own[0], keys, purpose)
    return adding(emptied, Masked(words=words))


def _changed(node: Node, reply: RecordDict) -> bool:
    """Whether this is a second census, of other windows. Less the first, it would be the change."""
    if not carries(reply, Census):
        return False
    now = unpacked(reply, Census).model_copy(update={"summary": None})
    if not (first := node.recall("census", Census)):
        node.remember("census", first := now)
    return first.fingerprint != now.fingerprint


def _require_safe(node: Node, terms: Terms, cohort: Cohort) -> None:
    if (pinned := node.recall("terms", Terms)) is None:
        node.remember("terms", terms)
    elif pinned != terms:
        raise Refusal("it has masked for another circle of sites in this run")
    # One site under two spellings would count twice towards a block.
    distinct = len({each.masking for each in terms.circle.values()}) == len(terms.circle)
    if not distinct or cohort.sites != terms.cohort_among(cohort.sites):
        raise Refusal("a total over these sites could give one of them away")
    try:  # two replies under one mask could be subtracted
        (node.folder / f"nonce-{key_of(cohort.nonce)}").touch(exist_ok=False)
    except FileExistsError:
        raise Refusal("it has used this mask before") from None


def _nameless(reply: RecordDict) -> RecordDict:
    if carries(reply, Offer):
        offer = unpacked(reply, Offer)
        return adding(reply, offer.model_copy(update={"labels": dict.fromkeys(offer.labels, 1)}))
    if carries(reply, Census):
        census = unpacked(reply, Census)
        total, classes = sum(census.windows.values()), len(census.windows)
        even = {label: (total + n) // classes for n, label in enumerate(census.windows)}
        blank = {"windows": even, "splits": {}, "scarce": [], "by_name": False}
        return adding(reply, census.model_copy(update=blank))
    return adding(reply, Curve(accuracy=[])) if carries(reply, Curve) else reply


def _with_own_scores_apart(reply: RecordDict, config: SiteConfig, briefing: Briefing) -> RecordDict:
    """The site keeps them for its own report."""
    own: Payload
    if carries(reply, SiteValidation):
        result = unpacked(reply, SiteValidation)
        scores = {key: getattr(result, key) for key in ("federated", "alone", "unseen", "guests")}
        own = OwnValidation(validation=SiteValidation(**scores))
        reply = adding(reply, result.model_copy(update={"alone": None, "guests": {}}))
    elif carries(reply, Judgement):
        own = OwnJudgement(judgement=unpacked(reply, Judgement))
    else:
        return reply
    if not (config.simulated and briefing.recipe.release):
        node_in(config, briefing).remember(type(own).__name__, own)
    return adding(reply, own) if config.policy.by_name else reply
