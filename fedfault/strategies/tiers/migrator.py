"""The cloud's side of migrations: it relays each step, and logs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flwr.app import Message

from fedfault.codec import Array
from fedfault.signals.manifest import spelling_key
from fedfault.strategies.payloads import carries, carrying, sound, unpacked
from fedfault.strategies.tiers.drift_watch import Drifted, Tidings
from fedfault.strategies.tiers.handover import Request
from fedfault.strategies.tiers.migration import Answer, Ledger, Migration, anchor_party, edge_party
from fedfault.strategies.tiers.tiered import Tiered

_STEPS = {
    "syn": "SYN: {edge} sent its weights and sketch to {target}.",
    "syn-ack": "SYN-ACK: {target} merged them, and sent the encoder to {source}.",
    "ack": "ACK: {source} adopted the encoder.",
}
_OUTCOMES = {
    "moved": ("migrated", "{edge} migrated from {source} to {target}."),
    "kept": (
        "kept",
        "{edge} now runs like the edges of {target}, but stays with {source}: migration is off, "
        "or would leave too small a group.",
    ),
    "stay": (
        "held",
        "No other anchor knows how {edge} now runs. It stays, and does not train on those of the "
        "new recordings that are labelled healthy.",
    ),
    "alarm": (
        "alarm",
        "New recordings at {edge} are labelled healthy and look like a fault, or did so last. "
        "Inspect the machine. The edge stays, keeps its reference, and does not train on them.",
    ),
    "timeout": (
        "timeout",
        "The migration of {edge} timed out at its {step}. The edge will report again.",
    ),
}


@dataclass
class Migrator:
    strategy: Tiered
    ledger: Ledger

    def tidings(self, edge: str) -> Tidings:
        last, parcel = self.ledger.migrations.get(edge), self.ledger.parcels.get(edge)
        node = self._nodes().get(parcel.address.sender) if parcel else None
        return Tidings(
            outcomes={last.id: last.outcome} if last and last.outcome else {},
            parcel=parcel if node else None,
            sender=self.strategy.enrolled[node].keys if node else None,
        )

    def carry_on(
        self,
        number: int,
        replies: Sequence[Message],
        models: Mapping[str, tuple[dict[str, Array], float]],
    ) -> None:
        """After a round's training: take each migration as far as its parties answer.

        `models` has each anchor's weights, and the windows behind them.
        """
        self._hear(number, replies)
        stalled: set[str] = set()
        while open_ones := [each for each in self.ledger.under_way() if each.edge not in stalled]:
            migration, nodes, answers = open_ones[0], self._nodes(), []
            if migration.party in nodes:
                content = carrying(self.strategy.briefing, self._request(number, migration, models))
                message = Message(content, nodes[migration.party], "query.migrate")
                answers = self.strategy.cloud.exchange([message], sound(Answer), number, 0)
            recipe = self.strategy.recipe
            for reply in answers:
                answer = unpacked(reply.content, Answer)
                self.ledger = self.ledger.answered(answer, self.strategy.least, recipe.migrate)
            now = self.ledger.migrations[migration.edge]
            if (now.step, now.outcome) == (migration.step, None):
                self.ledger = self.ledger.waited(migration.edge)
                stalled.add(migration.edge)
            elif migration.step in _STEPS:
                self._note(number, migration.step, _STEPS[migration.step], now)
            if outcome := (now := self.ledger.migrations[migration.edge]).outcome:
                self._note(number, *_OUTCOMES[outcome], now)

    def _hear(self, number: int, replies: Sequence[Message]) -> None:
        strategy = self.strategy
        for reply in replies:
            node = reply.metadata.src_node_id
            edge, ledger = strategy.sites[node], self.ledger
            last = ledger.migrations.get(edge)
            if last and last.outcome and not carries(reply.content, Drifted):
                # It has heard the outcome.
                rest = {name: each for name, each in ledger.migrations.items() if name != edge}
                self.ledger = ledger = ledger.model_copy(update={"migrations": rest})
            if edge in ledger.parcels:
                parcels = {name: each for name, each in ledger.parcels.items() if name != edge}
                self.ledger = ledger.model_copy(update={"parcels": parcels})
            if not carries(reply.content, Drifted):
                continue
            drifted, before = unpacked(reply.content, Drifted), self.ledger
            self.ledger = before.reported(drifted.id, edge, drifted.report)
            if self.ledger is not before:
                figures = f"distance {drifted.distance:.2f}, threshold {drifted.threshold:.2f}"
                strategy.cloud.note(number, "drift", f"{edge} reported a change: {figures}.", edge)

    def _request(
        self,
        number: int,
        migration: Migration,
        models: Mapping[str, tuple[dict[str, Array], float]],
    ) -> Request:
        strategy, nodes, homes = self.strategy, self._nodes(), self.ledger.homes
        keys = {party: strategy.enrolled[node].keys for party, node in nodes.items()}
        request = Request(migration=migration, keys=keys)
        if migration.step == "choice":
            classes = [spelling_key(name) for name in strategy.briefing.classes]
            healthy = spelling_key(strategy.recipe.healthy)
            position = classes.index(healthy) if healthy in classes else None
            sketches = strategy.sketches_for(nodes[migration.party], number)
            return request.model_copy(
                update={"sketches": sketches, "homes": self._settled_homes(), "healthy": position}
            )
        if migration.step == "syn-ack":
            weights, windows = models[migration.target]
            return request.model_copy(update={"weights": weights, "windows": windows})
        own = migration.source if migration.step == "ack" else migration.target
        edges = [edge for edge in homes if homes[edge] == own and edge_party(edge) in keys]
        return request.model_copy(update={"edges": edges})

    def _settled_homes(self) -> dict[str, str]:
        """Less the edges that have yet to hear of their move, whose sketches are the old ones."""
        moved = {
            e for e, each in self.ledger.migrations.items() if each.outcome in ("moved", "kept")
        }
        nodes, homes = self._nodes(), self.ledger.homes.items()
        return {
            e: anchor for e, anchor in homes if e not in moved and anchor_party(anchor) in nodes
        }

    def _nodes(self) -> dict[str, int]:
        strategy = self.strategy
        parties = {edge_party(name): node for node, name in strategy.sites.items()}
        parties |= {anchor_party(name): node for node, name in strategy.cloud.anchors.items()}
        return {party: node for party, node in parties.items() if node in strategy.enrolled}

    def _note(self, number: int, kind: str, text: str, migration: Migration) -> None:
        self.strategy.cloud.note(number, kind, text.format(**dict(migration)), migration.edge)
