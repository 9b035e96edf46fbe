"""Where a run starts: from nothing, from an earlier run's specialists, or from its checkpoints."""

from fedfault.diagnosis.model import Model
from fedfault.errors import InputError
from fedfault.servers.federation import Federation
from fedfault.servers.job import Job
from fedfault.servers.membership import Membership
from fedfault.servers.offers import Offers
from fedfault.servers.opening import Opening, open_run, terms_of
from fedfault.servers.rounds import Checkpoint
from fedfault.strategies import strategy_class
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.payloads import Briefing, from_record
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
    begun = last.opening.briefing if last else job.folder.agreement(Briefing.from_bytes)
    present = {offer.site for offer in offers.sites.values()}
    same_circle = not begun or begun.terms.circle.keys() <= present
    if not last:
        _require(same_circle, job)
        opening = open_run(federation, job, offers, earlier, begun)
        _require(not begun or opening.briefing.fingerprints == begun.fingerprints, job)
        return opening, membership
    federation.terms = terms_of(job, offers, begun)
    agreed = {"recipe": job.recipe, "terms": federation.terms}
    briefing = last.opening.briefing.model_copy(update=agreed)
    opening = last.opening.model_copy(update={"briefing": briefing})
    if membership:
        offers.check_anchors(job.recipe, briefing.classes, len(offers.sites))
        _require(not membership.readmit(opening), job)
        return opening, membership
    _require(same_circle, job)
    now = open_run(federation, job, offers, None, briefing)
    _require(now.briefing.fingerprints == briefing.fingerprints, job)
    return opening.model_copy(update={"censuses": now.censuses}), membership


def _require(unchanged: bool, job: Job) -> None:
    if not unchanged:
        raise InputError(
            f"{job.folder.path}: the sites or their recordings have changed since this run began. "
            "Restore them, or start a new run in another folder."
        )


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
