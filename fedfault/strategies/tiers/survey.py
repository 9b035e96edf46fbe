"""Edges are compared at an anchor, so that the cloud never reads a sketch."""

from collections.abc import Mapping

import numpy as np

from fedfault.codec import Payload
from fedfault.errors import Refusal
from fedfault.signals.sketch import Sketch
from fedfault.strategies.payloads import flaw_of
from fedfault.strategies.sealing import Address, Envelope, PublicKeys
from fedfault.strategies.site import Node
from fedfault.strategies.tiers.grouping import Grouping
from fedfault.strategies.tiers.migration import anchor_party, edge_party


class Surveyor(Payload):
    """Asks an edge for its sketch, sealed to this anchor."""

    anchor: str
    keys: PublicKeys
    round: int

    def address(self, run: str, edge: str) -> Address:
        return Address(
            run=run,
            round=self.round,
            purpose="sketch",
            sender=edge_party(edge),
            recipient=anchor_party(self.anchor),
        )


class Sketches(Payload):
    surveyor: Surveyor
    shape: tuple[int, int, int]
    envelopes: dict[str, Envelope]  # by edge
    senders: dict[str, PublicKeys]

    def opened(self, anchor: Node, run: str) -> dict[str, Sketch]:
        """Those that are sound."""
        sketches = {}
        for edge, envelope in self.envelopes.items():
            address = self.surveyor.address(run, edge)
            try:
                sketch = anchor.keys.open(envelope, address, self.senders[edge], Sketch)
            except Refusal:
                continue
            if not flaw_of(dict(sketch), {"counts": self.shape}):
                sketches[edge] = sketch
        return sketches


class Question(Payload):
    """For `Grouping.assign` or, if some edges must stay `together`, for `Grouping.nearest`."""

    edges: list[str]
    least: int
    anchors: list[str]
    before: dict[str, list[str]]
    wishes: dict[str, str] = {}
    afresh: bool = False
    together: list[str] = []

    def answered(self, sketches: Mapping[str, Sketch | None]) -> Groups:
        grouping = Grouping({edge: sketches.get(edge) for edge in self.edges}, self.least)
        if self.together:
            others = {name: self.before[name] for name in self.anchors}
            return Groups(by_anchor={grouping.nearest(self.together, others): self.together})
        return Groups(
            by_anchor=grouping.assign(self.anchors, self.wishes, self.before, self.afresh)
        )


class Groups(Payload):
    by_anchor: dict[str, list[str]]


def survey_at(anchor: Node, run: str, question: Question, sketches: Sketches) -> Groups:
    """An edge without a sound sketch is like no other, and goes to the smallest group."""
    blank = Sketch(counts=np.zeros(sketches.shape, np.int64))
    return question.answered(dict.fromkeys(question.edges, blank) | sketches.opened(anchor, run))
