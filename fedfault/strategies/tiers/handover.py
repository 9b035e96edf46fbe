"""A migration's steps at the nodes. Each gives the same result however often it is asked."""

from collections.abc import Mapping

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.errors import Refusal
from fedfault.signals.sketch import Sketch
from fedfault.strategies.sealing import Address, Envelope, PublicKeys
from fedfault.strategies.site import Node
from fedfault.strategies.tiers.migration import Answer, Migration, anchor_party, edge_party
from fedfault.strategies.tiers.survey import Sketches

_CLEARLY_NEARER = 0.7  # of the distance to the edge's own anchor; less would let it flap
MOSTLY = 0.5  # of an edge's healthy windows; if so many more look like a fault, that is an alarm
_AT_HOME = 2.0  # times as far from an anchor's edges as the farthest of those is


class Report(Payload):
    sketch: Sketch  # of the recordings that drifted
    alarm: bool  # whether the edge's last alarm still stands
    anomalous: float  # the share of their healthy windows that its encoder takes for a fault


class Syn(Payload):
    sketch: Sketch
    weights: dict[str, Array]
    windows: float


class Encoder(Payload):
    weights: dict[str, Array] = {}
    migrations: list[str] = []  # that the node has adopted an encoder from


class Territory(Payload):
    """What an anchor's edges look like."""

    sketch: Sketch
    reach: float  # the largest distance between one of them and the rest


class Request(Payload):
    migration: Migration
    keys: dict[str, PublicKeys]  # of the parties concerned
    edges: list[str] = []  # that are to get the encoder from this party
    sketches: Sketches | None = None  # for the choice
    homes: dict[str, str] = {}  # of the edges whose sketches stand for their anchors
    healthy: int | None = None
    weights: dict[str, Array] = {}  # for the SYN-ACK: the target's model
    windows: float = 0


def address(run: str, key: str, content: str, sender: str, recipient: str) -> Address:
    """A migration may span rounds, so its id binds the envelope instead."""
    return Address(run=run, round=0, purpose=f"{content} {key}", sender=sender, recipient=recipient)


def territories_of(
    sketches: Mapping[str, Sketch], homes: Mapping[str, str]
) -> dict[str, Territory]:
    groups: dict[str, list[Sketch]] = {}
    for edge in sorted(sketches.keys() & homes.keys()):
        groups.setdefault(homes[edge], []).append(sketches[edge])
    territories = {}
    for anchor, own in groups.items():
        whole = Sketch.total(own)
        reach = max(each.distance(whole - each) or 0 for each in own)
        territories[anchor] = Territory(sketch=whole, reach=reach)
    return territories


def decide(
    report: Report, source: str, territories: Mapping[str, Territory], healthy: int | None
) -> dict[str, str]:
    """A move needs an anchor that already knows this condition, so a new fault never causes one."""
    sketch = report.sketch
    apart = {
        name: distance
        for name, each in territories.items()
        if (distance := sketch.distance(each.sketch)) is not None
    }
    nearest = min(apart, key=lambda name: apart[name], default=source)
    moves = (
        nearest != source
        and apart[nearest] < _CLEARLY_NEARER * apart.get(source, np.inf)
        and apart[nearest] < _AT_HOME * territories[nearest].reach
    )
    faulty = False
    if healthy is not None and sketch.held[healthy] and territories:
        by_class = np.min(
            [each.sketch.distances_from(sketch, healthy) for each in territories.values()], 0
        )
        faulty = by_class.argmin() != healthy
    if report.alarm or faulty or (report.anomalous >= MOSTLY and not moves):
        return {"verdict": "alarm"}
    return {"verdict": "move", "target": nearest} if moves else {"verdict": "stay"}


def adopt(node: Node, key: str, weights: dict[str, Array]) -> Encoder:
    kept = node.recall("encoder", Encoder) or Encoder()
    if key not in kept.migrations:
        node.remember("encoder", Encoder(weights=weights, migrations=[*kept.migrations, key]))
    return Encoder(weights=weights)


def take_step(node: Node, run: str, request: Request) -> Answer:
    migration, key = request.migration, request.migration.id
    edge = edge_party(migration.edge)
    source, target = anchor_party(migration.source), anchor_party(migration.target)
    answer = Answer(id=key, step=migration.step)

    def opened[P: Payload](content: str, sender: str, kind: type[P]) -> P:
        if not migration.envelope:
            raise Refusal("the step before left no envelope")
        expected = address(run, key, content, sender, migration.party)
        return node.keys.open(migration.envelope, expected, request.keys[sender], kind)

    def sealed(payload: Payload, content: str, recipient: str) -> Envelope:
        own = address(run, key, content, migration.party, recipient)
        return node.keys.seal(payload, own, request.keys[recipient])

    if migration.step == "choice":
        report = opened("report", edge, Report)
        sketches = request.sketches.opened(node, run) if request.sketches else {}
        territories = territories_of(sketches, request.homes)
        verdict = decide(report, migration.source, territories, request.healthy)
        return answer.model_copy(update=verdict)
    if migration.step == "syn":
        if not (syn := node.recall(f"syn {key}", Syn)):
            raise Refusal("this edge made no such report")
        return answer.model_copy(update={"envelope": sealed(syn, "syn", target)})
    if migration.step == "syn-ack":
        if not (merged := node.recall(f"merged {key}", Encoder)):
            node.remember(f"merged {key}", merged := _merged(opened("syn", edge, Syn), request))
        return answer.model_copy(update={"envelope": sealed(merged, "syn-ack", source)})
    if migration.step == "ack":
        encoder = adopt(node, key, opened("syn-ack", target, Encoder).weights)
        answer = answer.model_copy(update={"envelope": sealed(Encoder(), "ack", target)})
    else:
        opened("ack", source, Encoder)
        encoder = adopt(node, key, (node.recall(f"merged {key}", Encoder) or Encoder()).weights)
    parcels = {name: sealed(encoder, "encoder", edge_party(name)) for name in request.edges}
    return answer.model_copy(update={"parcels": parcels})


def _merged(syn: Syn, request: Request) -> Encoder:
    """Sealed from here on: the cloud knows the target's model, and could subtract it."""
    shares = [request.windows, syn.windows]
    return Encoder(
        weights={
            name: np.average([values, syn.weights[name]], 0, shares).astype(np.float32)
            for name, values in request.weights.items()
        }
    )
