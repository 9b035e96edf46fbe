"""Where a run starts: from nothing, from an earlier run's specialists, or from its checkpoints."""

from flwr.app import Message

from fedfault.diagnosis.model import Model
from fedfault.diagnosis.run_folder import AGREEMENT
from fedfault.errors import InputError
from fedfault.servers.federation import Federation
from fedfault.servers.job import Job
from fedfault.servers.membership import Membership
from fedfault.servers.offers import Offers
from fedfault.servers.opening import Agreement, Opening, open_run, require_unchanged, terms_of
from fedfault.servers.rounds import Checkpoint
from fedfault.strategies import strategy_class
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.payloads import Briefing, Census, carrying, from_record, unpacked
from fedfault.strategies.tiers.specialists import Specialists


def last_checkpoints(job: Job) -> dict[int, Checkpoint]:
    """Of each member that has one, by its number."""
    folders = {n: job.folder.of_member(n) for n in range(1, len(job.recipe.members) + 2)}
    return {
        number: folder.read_checkpoint(files[-1], Checkpoint.from_bytes)
        for number, folder in folders.items()
        if (files := folder.checkpoints())
    }


def meet(
    federation: Federation, job: Job, offers: Offers, last: Checkpoint | None, earlier: Model | None
) -> tuple[Opening, Membership | None]:
    kind = strategy_class(job.recipe)
    fixed = job.recipe.members or kind.at_sites(job.recipe).needs_every_site
    membership = Membership(federation, offers) if kind.uses_anchors and not fixed else None
    agreement = job.folder.agreement(Agreement.from_bytes)
    opening = last.opening if last else agreement.opening if agreement else None
    if not opening:
        begun = agreement.briefing if agreement else None
        present = {offer.site for offer in offers.sites.values()}
        absent = sorted(begun.terms.circle.keys() - present) if begun else []
        require_unchanged(not absent, job, f"the sites, now without {', '.join(absent)},")
        opening = open_run(federation, job, offers, earlier, begun)
        if opening.total:
            job.folder.write(
                AGREEMENT, Agreement(briefing=opening.briefing, opening=opening).to_bytes()
            )
        return opening, membership
    federation.terms = terms_of(job, offers, opening.briefing)
    briefing = opening.briefing.model_copy(update={"recipe": job.recipe, "terms": federation.terms})
    opening = opening.model_copy(update={"briefing": briefing})
    if membership:
        offers.check_anchors(job.recipe, briefing.classes, len(offers.sites))
        _readmit(federation, job, offers, opening)
        membership.await_all_but(opening)
    elif opening.total:
        _readmit(federation, job, offers, opening)
        federation.stand_in_for(opening.sites)
    else:
        now = open_run(federation, job, offers, None, briefing)
        require_unchanged(now.briefing.fingerprints == briefing.fingerprints, job)
        opening = opening.model_copy(update={"censuses": now.censuses, "total": now.total})
    return opening, membership


def _readmit(federation: Federation, job: Job, offers: Offers, opening: Opening) -> None:
    """Take back the sites that the run knows, if their recordings are the same."""
    known = [node for node, offer in offers.sites.items() if offer.site in opening.censuses]
    content = carrying(opening.briefing)
    messages = [Message(content, node, "query.census") for node in known]
    censuses = {
        federation.names[reply.metadata.src_node_id]: unpacked(reply.content, Census)
        for reply in federation.exchange(messages, totalled=False)
    }
    changed = [s for s, c in censuses.items() if c.fingerprint != opening.censuses[s].fingerprint]
    federation.members = [node for node in known if federation.names[node] in opening.sites]
    named = f"the sites ({', '.join(changed)})" if changed else "the sites"
    require_unchanged(bool(federation.members) and not changed, job, named)
    federation.spreads = {site: c.summary.spread for site, c in censuses.items() if c.summary}


def continue_counts(federation: Federation, latest: Checkpoint) -> None:
    federation.left_out, federation.events = list(latest.left_out), list(latest.events)
    federation.exchanges += latest.exchanges
    federation.earlier_traffic = latest.traffic


def starting_point(
    job: Job,
    opening: Opening,
    briefing: Briefing,
    federation: Federation,
    checkpoint: Checkpoint | None,
    earlier: Model | None,
) -> tuple[FaultStrategy, Checkpoint]:
    strategy = strategy_class(briefing.recipe)(briefing)
    strategy.cloud, strategy.sites = federation, federation.sites()
    strategy.holdings = {site: census.windows for site, census in opening.censuses.items()}
    if not checkpoint:
        if earlier and isinstance(strategy, Specialists):
            arrays = strategy.extending(earlier)
        else:
            arrays = strategy.initial_arrays()
        return strategy, Checkpoint(opening=opening, arrays=from_record(arrays))
    if strategy.rounds < len(checkpoint.history):
        raise InputError(
            f"{job.folder.path}: has done {len(checkpoint.history)} rounds already. "
            "Ask for at least as many."
        )
    if not checkpoint.whole and strategy.rounds > len(checkpoint.history):
        raise InputError(
            f"{job.folder.path}: its Flower strategy or wrapper keeps state that no checkpoint "
            "holds, so it cannot resume. Start a new run."
        )
    return strategy, checkpoint.model_copy(update={"opening": opening})
