"""Edges and anchors that join or leave between rounds."""

from flwr.app import Message

from fedfault.servers.federation import Federation
from fedfault.servers.offers import Offers
from fedfault.servers.opening import Opening, counts_of
from fedfault.signals.manifest import spelling_key
from fedfault.strategies.payloads import Census, carrying, sound, unpacked


class Membership:
    """A node is considered once each time that it connects."""

    def __init__(self, federation: Federation, offers: Offers) -> None:
        self.federation, self.offers = federation, offers
        self._invited = set(federation.names)
        self._waiting: set[int] = set()  # they have made an offer, and have had no answer yet

    def await_all_but(self, opening: Opening) -> None:
        """On resume, the sites that the run does not know yet may join in its next round."""
        sites = self.offers.sites
        self._waiting = {node for node in sites if sites[node].site not in opening.censuses}

    def refresh(self, opening: Opening, number: int) -> Opening:
        federation, offers = self.federation, self.offers
        connected = set(federation.connected())
        for node in [node for node in federation.members if node not in connected]:
            federation.members.remove(node)
            federation.note(
                number, "left", f"{federation.names[node]} left.", federation.names[node]
            )
        for node in federation.anchors.keys() - connected:
            federation.lose(node, number)
        if new := connected - self._invited:
            offers.invite(federation, sorted(new), number)
        self._invited = connected
        self._waiting = (self._waiting | (new & federation.names.keys())) & connected
        # A node that restarts waits here until the SuperLink has dropped its former self.
        taken = {
            spelling_key(federation.names[n]) for n in (*federation.members, *federation.anchors)
        }
        ready = {
            key: node
            for node in sorted(self._waiting)
            if (key := spelling_key(federation.names[node])) not in taken
        }.values()
        self._waiting -= set(ready)
        for node in ready & offers.anchors.keys():
            federation.note(
                number,
                "joined",
                f"The anchor {offers.anchors[node].anchor} joined.",
                federation.names[node],
            )
        anchors = {*federation.anchors, *ready}
        federation.anchors = {n: a.anchor for n, a in offers.anchors.items() if n in anchors}
        federation.wishes = offers.wishes()
        edges = [node for node in ready if node in offers.sites]
        return self._admit(edges, opening, number) if edges else opening

    def name_those_waiting(self) -> None:
        for node in sorted(self._waiting & self.offers.sites.keys()):
            reason = "it came after the last round, and needs the run resumed with more rounds"
            self.federation.leave_out(self.federation.names[node], None, reason)

    def _admit(self, nodes: list[int], opening: Opening, number: int) -> Opening:
        """Under the agreement as it stands: its classes, its plan and its scaler."""
        federation, briefing = self.federation, opening.briefing
        classes, messages = set(map(spelling_key, briefing.classes)), []
        for node in nodes:
            offer = self.offers.sites[node]
            unknown = [label for label in offer.labels if spelling_key(label) not in classes]
            if unknown and offer.site not in opening.censuses:
                self._turn_away(node, number, f"the run has no class {', '.join(unknown)}")
            else:
                messages.append(Message(carrying(briefing), node, "query.census"))
        censuses, sites = dict(opening.censuses), set(opening.sites)
        replies = federation.exchange(messages, sound(Census), number, 0, False) if messages else []
        for reply in replies:
            node, census = reply.metadata.src_node_id, unpacked(reply.content, Census)
            name = federation.names[node]
            if census.fingerprint != censuses.get(name, census).fingerprint:
                self._turn_away(node, number, "its recordings have changed since it took part")
            elif not census.summary:
                self._turn_away(node, number, "it has too few windows")
            else:
                censuses[name], sites = counts_of(census), sites | {name}
                federation.members.append(node)
                federation.spreads[name] = census.summary.spread
                federation.note(number, "joined", f"{name} joined.", name)
        federation.members.sort(key=lambda node: spelling_key(federation.names[node]))
        fingerprints = sorted(census.fingerprint for census in censuses.values())
        return opening.model_copy(
            update={
                "briefing": briefing.model_copy(update={"fingerprints": fingerprints}),
                "sites": sorted(sites, key=spelling_key),
                "censuses": {name: censuses[name] for name in sorted(censuses, key=spelling_key)},
            }
        )

    def _turn_away(self, node: int, number: int, reason: str) -> None:
        text = f"{self.federation.names[node]} could not join: {reason}."
        self.federation.note(number, "refused", text, self.federation.names[node])
