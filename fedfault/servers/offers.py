"""The first exchange: which sites and anchors there are."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from flwr.app import Message, RecordDict

from fedfault.diagnosis.metrics import anchor_title
from fedfault.errors import InputError, RunError
from fedfault.servers.federation import POLL_SECONDS, Federation
from fedfault.servers.job import Job
from fedfault.signals.manifest import spelling_key
from fedfault.strategies import obstacle_to_masks, strategy_class
from fedfault.strategies.payloads import AnchorOffer, Invitation, Offer, carries, carrying, unpacked
from fedfault.strategies.recipe import Recipe
from fedfault.strategies.terms import MASKS, Terms


def anchors_wanted(recipe: Recipe, all_sites_name_one: bool) -> int:
    """The fewest anchors with which a run starts."""
    tiered = {each.strategy for each in recipe.with_members() if strategy_class(each).uses_anchors}
    return (
        0 if not tiered else 1 if tiered == {"anchors"} and all_sites_name_one else recipe.anchors
    )


@dataclass
class Offers:
    invitation: Invitation
    sites: dict[int, Offer] = field(default_factory=dict)  # in the order of their names
    anchors: dict[int, AnchorOffer] = field(default_factory=dict)  # likewise

    def invite(self, federation: Federation, nodes: Iterable[int], number: int | None) -> None:
        """Between rounds, a node that fails is only left out."""
        messages = [Message(carrying(self.invitation), node, "query.offer") for node in nodes]
        for reply in federation.exchange(messages, _flaw, number, 0 if number else 1):
            node, offer = reply.metadata.src_node_id, _offer_in(reply.content)
            if isinstance(offer, Offer):
                self.sites[node], federation.names[node] = offer, offer.site
            else:
                self.anchors[node], federation.names[node] = offer, anchor_title(offer.anchor)
        self.sites = dict(sorted(self.sites.items(), key=lambda each: spelling_key(each[1].site)))
        self.anchors = dict(sorted(self.anchors.items(), key=lambda each: each[1].anchor))

    def wishes(self) -> dict[str, str]:
        """The anchor that each site names, as that anchor spells itself."""
        spelt = {spelling_key(each.anchor): each.anchor for each in self.anchors.values()}
        return {
            offer.site: spelt.get(spelling_key(name), name)
            for offer in self.sites.values()
            for name in offer.anchors
        }

    def terms(self, recipe: Recipe, idle: Collection[str] = ()) -> Terms:
        """What the recipe says, or else the strictest policy. A site refuses less than its own."""
        offers = self.sites.values()
        mask = recipe.mask or max((each.mask for each in offers), key=MASKS.index)
        least = recipe.min_group or max(each.min_group for each in offers)
        if mask == "none":
            return Terms(min_group=least)
        circle = {each.site: each.keys for each in offers if each.keys and each.site not in idle}
        obstacle = obstacle_to_masks(recipe, mask)
        if len(circle) < least:
            obstacle = f"masks need {least} sites with enough windows, and there are {len(circle)}"
        if obstacle:
            raise InputError(
                f"This run cannot have mask={mask}, as {obstacle}. Change the run, or lower `mask` "
                "in its recipe and in the sites' policies."
            )
        return Terms(mask=mask, min_group=least, circle=circle)

    def missing_anchors(self, recipe: Recipe) -> str:
        """What a run still waits for, in words."""
        wishes, present = self.wishes(), {each.anchor for each in self.anchors.values()}
        wanted = anchors_wanted(recipe, len(wishes) == len(self.sites))
        if _groups_edges(recipe) and (absent := sorted(set(wishes.values()) - present)):
            return f"the anchor {absent[0]}, which a manifest names"
        deployed = not any(each.simulated_nodes for each in self.sites.values())
        wanted = max(wanted, int(deployed and recipe.stack_from == "anchor"))
        return f"{wanted - len(present)} of {wanted} anchors" if len(present) < wanted else ""

    def check_anchors(self, recipe: Recipe, classes: Sequence[str], edges: int) -> None:
        """Refuse before training what would fail during or after it."""
        if anchors_wanted(recipe, False) and edges < (least := self.terms(recipe).min_group):
            raise InputError(
                f"An anchor aggregates at least {least} edges, and there are {edges}. "
                "Add sites, or use --strategy fedavg."
            )
        if _groups_edges(recipe):
            for offer in self.sites.values():
                if len(offer.anchors) > 1:
                    raise InputError(
                        f"The rows of {offer.site} name several anchors "
                        f"({', '.join(offer.anchors)}). Give all of a site's rows the same."
                    )
        if recipe.stack_from == "anchor" and not self.teachers(classes):
            raise InputError(
                f"stack_from=anchor needs an anchor whose own recordings have just these labels: "
                f"{', '.join(classes)}. In simulation they are the rows with an anchor and no site."
            )

    def teachers(self, classes: Sequence[str]) -> list[int]:
        """The anchors that have recordings of every class, and of no other."""
        wanted = set(map(spelling_key, classes))
        return [
            n for n, each in self.anchors.items() if {*map(spelling_key, each.labels)} == wanted
        ]


def gather_offers(federation: Federation, job: Job, patient: bool) -> Offers:
    """Unless `patient`, one anchor is enough, since a run that resumes may have lost the others."""
    recipe, deadline = job.recipe, time.monotonic() + federation.timeout
    offers = Offers(
        Invitation(
            channels=recipe.channels,
            pooled=recipe.strategy == "pooled",
            anchor_labels=recipe.stack_from == "anchor",
            masked=recipe.mask not in (None, "none"),
        )
    )
    while True:
        if nodes := [n for n in federation.connected() if n not in federation.names]:
            offers.invite(federation, nodes, None)
        every: list[Offer | AnchorOffer] = [*offers.sites.values(), *offers.anchors.values()]
        # A simulation knows its size. A deployment waits for two sites unless told otherwise.
        simulated = max((each.simulated_nodes or 0 for each in every), default=0)
        sites = job.sites or (simulated - len(offers.anchors) if simulated else 2)
        anchors = offers.missing_anchors(recipe) if patient or not offers.anchors else ""
        if len(offers.sites) >= sites and len(every) >= simulated:
            if not anchors:
                break
            if simulated:
                raise InputError(f"The simulation lacks {anchors}. Raise num-supernodes.")
        if time.monotonic() > deadline:
            raise RunError(
                f"Only {len(offers.sites)} of {sites} sites connected within "
                f"{federation.timeout:g} s. Start the others, or lower `sites` in the run "
                "configuration."
                if len(offers.sites) < sites
                else f"The run still lacks {anchors} after {federation.timeout:g} s. Start a "
                "SuperNode for each with --node-config 'anchor=\"NAME\"'."
            )
        time.sleep(10 * POLL_SECONDS)
    name, count = Counter(map(spelling_key, federation.names.values())).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} nodes call themselves {name}. Give each its own name.")
    federation.anchors = {node: each.anchor for node, each in offers.anchors.items()}
    federation.wishes = offers.wishes()
    return offers


def _groups_edges(recipe: Recipe) -> bool:
    return any(each.strategy == "anchors" for each in recipe.with_members())


def _offer_in(content: RecordDict) -> Offer | AnchorOffer:
    return (
        unpacked(content, AnchorOffer)
        if carries(content, AnchorOffer)
        else unpacked(content, Offer)
    )


def _flaw(content: RecordDict) -> None:
    _offer_in(content)
