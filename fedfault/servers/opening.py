"""The first two exchanges: the sites' offers, then their census for the scaler."""

import time
from collections import Counter
from uuid import uuid4

import numpy as np

from fedfault import progress
from fedfault.codec import Payload
from fedfault.diagnosis.metrics import Heterogeneity
from fedfault.errors import InputError, RunError, suggest
from fedfault.servers import heterogeneity
from fedfault.servers.agreement import agree_on_classes, agree_on_plan, require_classes
from fedfault.servers.federation import POLL_SECONDS, Federation
from fedfault.servers.job import Job
from fedfault.signals.levels import LevelRange
from fedfault.signals.manifest import spelling_key
from fedfault.signals.scaling import Moments, Scaler
from fedfault.signals.spread import ClassTotals
from fedfault.strategies import strategy_class
from fedfault.strategies.payloads import Briefing, Census, Invitation, Offer, Summary


class Opening(Payload):
    briefing: Briefing
    levels: LevelRange
    heterogeneity: Heterogeneity | None
    sites: list[str]  # those that take part


def open_run(federation: Federation, job: Job) -> tuple[Opening, dict[int, Census]]:
    """Agree with the sites, and leave in `federation` those that have windows to give."""
    with progress.stage("Reading the sites' recordings"):
        offers = _gather_offers(federation, job)
    federation.names = {node: offer.site for node, offer in offers.items()}
    if strategy_class(job.recipe).simulation_only and not all(
        offer.simulated_sites for offer in offers.values()
    ):
        raise InputError(f"{job.recipe.strategy} is a baseline, and runs in simulation only.")
    classes = agree_on_classes(list(offers.values()))
    require_classes(classes, "The sites' manifests")
    healthy = spelling_key(job.recipe.healthy)
    if healthy != "normal" and healthy not in map(spelling_key, classes):
        raise InputError(
            f"healthy names no class '{job.recipe.healthy}'. {suggest(healthy, classes)}"
        )
    plan = agree_on_plan(list(offers.values()), job.recipe)
    briefing = Briefing(
        run_id=uuid4().hex, recipe=job.recipe, seed=job.seed, classes=classes, plan=plan
    )
    strategy_class(job.recipe)(briefing)  # refuses features it cannot take before they are made

    with progress.stage("Extracting features"):
        censuses = federation.ask(list(offers), "census", briefing, Census)
    givers = {node: census.summary for node, census in censuses.items() if census.summary}
    windows = sum((Counter(censuses[node].windows) for node in givers), Counter[str]())
    for k, name in enumerate(classes):
        if windows[name] and not any(each.spread.by_class.counts[k] for each in givers.values()):
            raise InputError(f"Every row of the class {name} is marked validation. Train on some.")
    classes = [name for name in classes if windows[name]]
    require_classes(
        classes,
        "The sites' manifests",
        "A deployed site withholds a class of too few windows: record more, or shorten the window.",
    )
    agreed = {
        "classes": classes,
        "class_windows": [windows[name] for name in classes],
        "scaler": _scaler(list(givers.values())),
        "fingerprints": sorted(census.fingerprint for census in censuses.values()),
    }
    federation.members = list(givers)
    spreads = {federation.names[node]: summary.spread for node, summary in givers.items()}
    return Opening(
        briefing=briefing.model_copy(update=agreed),
        levels=LevelRange.of(np.sum([summary.levels for summary in givers.values()], axis=0)),
        heterogeneity=heterogeneity.assess(spreads),
        sites=list(spreads),
    ), censuses


def _scaler(summaries: list[Summary]) -> Scaler:
    moments = Moments.total([summary.moments for summary in summaries])
    parts: dict[str, list[ClassTotals]] = {}
    for domain, totals in (item for summary in summaries for item in summary.domains.items()):
        parts.setdefault(domain, []).append(totals)
    return Scaler.of(moments, {domain: ClassTotals.total(parts[domain]) for domain in parts})


def _gather_offers(federation: Federation, job: Job) -> dict[int, Offer]:
    """The offers in the order of the sites' names."""
    invitation = Invitation(channels=job.recipe.channels, pooled=job.recipe.strategy == "pooled")
    offers: dict[int, Offer] = {}
    expected = job.sites or 1
    while len(offers) < expected:
        nodes = [node for node in _wait_for_nodes(federation, expected) if node not in offers]
        offers |= federation.ask(nodes, "offer", invitation, Offer)
        # A simulation knows its size. A deployment waits for two unless told otherwise.
        expected = max(job.sites or offer.simulated_sites or 2 for offer in offers.values())
    name, count = Counter(spelling_key(offer.site) for offer in offers.values()).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} nodes call themselves {name}. Give each site its own name.")
    return dict(sorted(offers.items(), key=lambda item: spelling_key(item[1].site)))


def _wait_for_nodes(federation: Federation, count: int) -> list[int]:
    deadline = time.monotonic() + federation.timeout
    while len(nodes := list(federation.grid.get_node_ids())) < count:
        if time.monotonic() > deadline:
            raise RunError(
                f"Only {len(nodes)} of {count} sites connected within {federation.timeout:g} s. "
                "Start the others, or lower `sites` in the run configuration."
            )
        time.sleep(10 * POLL_SECONDS)
    return nodes
