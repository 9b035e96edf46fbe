"""The first two exchanges: the sites' offers, then their census for the scaler."""

from uuid import uuid4

import numpy as np

from fedfault import progress
from fedfault.codec import Payload
from fedfault.diagnosis.metrics import Heterogeneity
from fedfault.diagnosis.model import Model
from fedfault.diagnosis.run_folder import AGREEMENT
from fedfault.errors import InputError, suggest
from fedfault.servers import heterogeneity
from fedfault.servers.agreement import agree_on_classes, agree_on_plan, require_classes
from fedfault.servers.federation import Federation
from fedfault.servers.job import Job
from fedfault.servers.offers import Offers
from fedfault.signals.levels import LevelRange
from fedfault.signals.manifest import first_spellings, spelling_key
from fedfault.signals.scaling import Moments, Scaler
from fedfault.signals.spread import ClassTotals, Spread
from fedfault.strategies import strategy_class
from fedfault.strategies.payloads import Briefing, Census, Summary
from fedfault.strategies.terms import Terms


class Opening(Payload):
    briefing: Briefing
    levels: LevelRange
    heterogeneity: Heterogeneity | None
    sites: list[str]  # those that take part, or did
    censuses: dict[str, Census] = {}  # of all sites, without their summaries
    total: Spread | None = None  # under masks: the census is never opened a second time


class Agreement(Payload):
    """What binds a run under masks, from before its first total on."""

    briefing: Briefing
    opening: Opening | None = None


def open_run(
    federation: Federation, job: Job, met: Offers, earlier: Model | None, begun: Briefing | None
) -> Opening:
    """Agree with the sites, and leave in `federation` those that have windows to give.

    A run that extends an `earlier` model keeps its plan, its scaler and its classes' names. One
    that had `begun` keeps its id and its circle, so that no total is over other sites.
    """
    offers = met.sites
    if strategy_class(job.recipe).simulation_only and not all(
        offer.simulated_nodes for offer in offers.values()
    ):
        raise InputError(f"{job.recipe.strategy} is a baseline, and runs in simulation only.")
    classes = agree_on_classes(list(offers.values()))
    require_classes(classes, "The sites' manifests")
    healthy = spelling_key(job.recipe.healthy)
    if healthy != "normal" and healthy not in map(spelling_key, classes):
        raise InputError(
            f"healthy names no class '{job.recipe.healthy}'. {suggest(healthy, classes)}"
        )
    plan = earlier.plan if earlier else agree_on_plan(list(offers.values()), job.recipe)
    settled = earlier.classes if earlier else []
    classes = [first_spellings(settled).get(spelling_key(name), name) for name in classes]
    briefing = Briefing(
        run_id=begun.run_id if begun else uuid4().hex,
        recipe=job.recipe,
        seed=job.seed,
        classes=classes,
        plan=plan,
        terms=terms_of(job, met, begun),
    )
    # Each refuses features that it cannot take, before they are made.
    for member in briefing.of_members():
        strategy_class(member.recipe)(member)

    with progress.stage("Extracting features"):
        censuses = _censuses(federation, job, met, briefing)
        idle = [federation.names[node] for node, each in censuses.items() if not each.summary]
        if briefing.terms.circle.keys() & set(idle):  # without their masks no total has opened
            anew = {"run_id": uuid4().hex, "terms": met.terms(job.recipe, idle)}
            censuses = _censuses(federation, job, met, briefing := briefing.model_copy(update=anew))
        require_unchanged(bool(federation.counted), job)  # or a site would have masked its sums
    givers = {node: census.summary for node, census in censuses.items() if census.summary}
    counts = sum((each.windows for each in givers.values()), np.zeros(len(classes), int))
    windows = dict(zip(classes, counts.tolist(), strict=True))
    for k, name in enumerate(classes):
        if windows[name] and not any(each.spread.by_class.counts[k] for each in givers.values()):
            raise InputError(f"Every row of the class {name} is marked validation. Train on some.")
    classes = [name for name in classes if windows[name]]
    require_classes(
        classes,
        "The sites' manifests",
        "A deployed site withholds a class of too few windows: record more, or shorten the window.",
    )
    if earlier:
        _require_more_classes(settled, classes)
        for domain in {d for each in givers.values() for d in each.domains} - {
            *earlier.scaler.offsets
        }:
            raise InputError(f"The extended run cannot align {domain}, which is new. Train anew.")
    met.check_anchors(job.recipe, classes, len(givers))
    agreed = {
        "settled": settled,
        "classes": classes,
        "class_windows": [windows[name] for name in classes],
        "scaler": earlier.scaler if earlier else _scaler(list(givers.values())),
        "fingerprints": sorted(census.fingerprint for census in censuses.values()),
    }
    federation.members = list(givers)
    spreads = {federation.names[node]: summary.spread for node, summary in givers.items()}
    kept = np.isin(briefing.classes, classes)
    federation.spreads = {site: spread.of_classes(kept) for site, spread in spreads.items()}
    return Opening(
        briefing=briefing.model_copy(update=agreed),
        levels=LevelRange.of(np.sum([summary.levels for summary in givers.values()], axis=0)),
        heterogeneity=None if briefing.terms.masked else heterogeneity.assess(spreads),
        sites=list(spreads),
        total=_total(list(federation.spreads.values())) if briefing.terms.masked else None,
        censuses={federation.names[node]: counts_of(each) for node, each in censuses.items()},
    )


def _censuses(
    federation: Federation, job: Job, met: Offers, briefing: Briefing
) -> dict[int, Census]:
    federation.terms = briefing.terms
    if briefing.terms.masked:
        if not job.folder.is_run():
            job.folder.write_record(job.record())
        job.folder.write(AGREEMENT, Agreement(briefing=briefing).to_bytes())
    return federation.ask(list(met.sites), "census", briefing, Census)


def require_unchanged(unchanged: bool, job: Job, sites: str = "the sites") -> None:
    if not unchanged:
        raise InputError(
            f"{job.folder.path}: {sites} or their recordings have changed since this run began. "
            "Restore them, or start a new run in another folder."
        )


def terms_of(job: Job, met: Offers, begun: Briefing | None) -> Terms:
    """Once a run has masked, its terms stay. Until then they follow the sites' policies."""
    return begun.terms if begun and begun.terms.masked else met.terms(job.recipe)


def _total(spreads: list[Spread]) -> Spread:
    by_class = ClassTotals.total([each.by_class for each in spreads])
    squares = np.sum([each.squares for each in spreads], axis=0)
    return spreads[0].model_copy(update={"by_class": by_class, "squares": squares})


def counts_of(census: Census) -> Census:
    return census.model_copy(update={"summary": None})


def _require_more_classes(settled: list[str], classes: list[str]) -> None:
    if gone := [name for name in settled if name not in classes]:
        raise InputError(
            f"No site has recordings of {', '.join(gone)}. A new specialist and the meta-learner "
            "learn against the earlier classes, so keep those in the manifests."
        )
    if len(classes) == len(settled):
        raise InputError("The manifests hold no class that the extended run lacks. Add its rows.")


def _scaler(summaries: list[Summary]) -> Scaler:
    moments = Moments.total([summary.moments for summary in summaries])
    parts: dict[str, list[ClassTotals]] = {}
    for domain, totals in (item for summary in summaries for item in summary.domains.items()):
        parts.setdefault(domain, []).append(totals)
    return Scaler.of(moments, {domain: ClassTotals.total(parts[domain]) for domain in parts})
