"""An edge's move to another anchor, as the cloud's state machine.

    report   edge -> source     its new sketch, sealed, beside its training reply
    choice   source             finds the nearest anchor, which may be itself
    syn      edge -> target     its weights and sketch
    syn-ack  target -> source   the merged encoder
    ack      source -> target   the source has adopted it
    adopt    target             it has too, and the edge changes hands

Only the ledger says where an edge belongs, and only the last step changes that. Any step can be
repeated, an answer to another step is ignored, and a step that gets none times out.
"""

from typing import Literal, Self

from fedfault.codec import Payload
from fedfault.strategies.sealing import Envelope

Step = Literal["choice", "syn", "syn-ack", "ack", "adopt"]
STEPS: tuple[Step, ...] = ("choice", "syn", "syn-ack", "ack", "adopt")
# "kept": another anchor knows the new condition, but the edge may not go. "stay": none does.
Outcome = Literal["moved", "kept", "stay", "alarm", "timeout"]
MAX_TRIES = 3


def edge_party(name: str) -> str:
    return f"edge {name}"


def anchor_party(name: str) -> str:
    return f"anchor {name}"


class Migration(Payload):
    id: str
    edge: str
    source: str
    target: str = ""
    step: Step = "choice"  # the one that is awaited
    tries: int = 0
    outcome: Outcome | None = None
    envelope: Envelope | None  # for the party of that step

    @property
    def party(self) -> str:
        """Who takes the awaited step."""
        if self.step == "syn":
            return edge_party(self.edge)
        return anchor_party(self.source if self.step in ("choice", "ack") else self.target)


class Answer(Payload):
    id: str
    step: Step
    envelope: Envelope | None = None  # for the next party
    parcels: dict[str, Envelope] = {}  # the encoder, for edges
    verdict: Literal["move", "stay", "alarm"] = "move"
    target: str = ""


class Ledger(Payload):
    homes: dict[str, str] = {}  # each edge's anchor
    chosen: dict[str, str] = {}  # the homes that a migration gave, which outrank the manifest's
    migrations: dict[str, Migration] = {}  # each edge's latest
    ended: list[str] = []  # ids
    parcels: dict[str, Envelope] = {}  # that edges have yet to get

    def under_way(self) -> list[Migration]:
        return [each for each in self.migrations.values() if not each.outcome]

    def reported(self, key: str, edge: str, report: Envelope) -> Self:
        """An edge repeats its report until it hears the outcome."""
        if key in self.ended or any(each.edge == edge for each in self.under_way()):
            return self
        return self._with(Migration(id=key, edge=edge, source=self.homes[edge], envelope=report))

    def answered(self, answer: Answer, least: int, allowed: bool = True) -> Self:
        """`least` is the smallest group that a move may leave behind."""
        awaited = [m for m in self.under_way() if (m.id, m.step) == (answer.id, answer.step)]
        if not awaited:
            return self
        [migration], ledger = (
            awaited,
            self.model_copy(update={"parcels": self.parcels | answer.parcels}),
        )
        if answer.step == "choice":
            if answer.verdict != "move":
                return ledger._ended(migration, answer.verdict)
            migration = migration.model_copy(update={"target": answer.target})
        if not (allowed and self._may_move(migration, least)):
            return ledger._ended(migration, "kept")
        if answer.step != STEPS[-1]:
            onward = {
                "step": STEPS[STEPS.index(answer.step) + 1],
                "tries": 0,
                "envelope": answer.envelope,
            }
            return ledger._with(migration.model_copy(update=onward))
        home = {migration.edge: migration.target}
        moved = {"homes": self.homes | home, "chosen": self.chosen | home}
        return ledger.model_copy(update=moved)._ended(migration, "moved")

    def waited(self, edge: str) -> Self:
        """The step that this edge's migration awaits got no answer."""
        migration = self.migrations[edge]
        if migration.tries + 1 >= MAX_TRIES:
            return self._ended(migration, "timeout")
        return self._with(migration.model_copy(update={"tries": migration.tries + 1}))

    def _may_move(self, migration: Migration, least: int) -> bool:
        anchors = list(self.homes.values())
        at_home = self.homes.get(migration.edge) == migration.source != migration.target
        return at_home and anchors.count(migration.source) > least and migration.target in anchors

    def _with(self, migration: Migration) -> Self:
        return self.model_copy(update={"migrations": self.migrations | {migration.edge: migration}})

    def _ended(self, migration: Migration, outcome: Outcome) -> Self:
        ledger = self._with(migration.model_copy(update={"outcome": outcome, "envelope": None}))
        return ledger.model_copy(update={"ended": [*self.ended, migration.id]})
