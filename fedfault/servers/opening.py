"""The first two exchanges: the sites' offers, then their census for the scaler."""

import time
from collections import Counter

import numpy as np

from fedfault import progress
from fedfault.codec import Payload
from fedfault.errors import InputError, RunError
from fedfault.servers.agreement import agree_on_classes, agree_on_plan, require_classes
from fedfault.servers.federation import POLL_SECONDS, Federation
from fedfault.servers.job import Job
from fedfault.signals.levels import LevelRange
from fedfault.signals.manifest import spelling_key
from fedfault.signals.scaling import Moments, Scaler
from fedfault.strategies import strategy_class
from fedfault.strategies.payloads import Briefing, Census, Invitation, Offer


class Opening(Payload):
    briefing: Briefing
    levels: LevelRange


def open_run(federation: Federation, job: Job) -> tuple[Opening, dict[int, Census]]:
    """Agree with the sites, and leave in `federation` those that have windows to give."""
    with progress.stage("Reading the sites' recordings"):
        offers = _gather_offers(federation, job)
    federation.names = {node: offer.site for node, offer in offers.items()}
    classes = agree_on_classes(list(offers.values()))
    require_classes(classes, "The sites' manifests")
    plan = agree_on_plan(list(offers.values()), job.recipe)
    briefing = Briefing(recipe=job.recipe, seed=job.seed, classes=classes, plan=plan)
    strategy_class(job.recipe)(briefing)  # refuses features it cannot take before they are made

    with progress.stage("Extracting features"):
        censuses = federation.ask(list(offers), "census", briefing, Census)
    givers = {node: census for node, census in censuses.items() if census.moments}
    classes = [name for name in classes if any(name in each.windows for each in givers.values())]
    require_classes(
        classes,
        "The sites' manifests",
        "A deployed site withholds a class of too few windows: record more, or shorten the window.",
    )
    moments = Moments.total([census.moments for census in givers.values() if census.moments])
    agreed = {
        "classes": classes,
        "scaler": Scaler.of(moments),
        "fingerprints": sorted(census.fingerprint for census in censuses.values()),
    }
    levels = LevelRange.of(np.sum([census.levels for census in givers.values()], axis=0))
    federation.members = list(givers)
    return Opening(briefing=briefing.model_copy(update=agreed), levels=levels), censuses


def _gather_offers(federation: Federation, job: Job) -> dict[int, Offer]:
    """The offers in the order of the sites' names."""
    invitation = Invitation(channels=job.recipe.channels)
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
