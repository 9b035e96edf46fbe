"""From an edge to its anchor: how an update is sealed, and how the anchor opens and combines it."""

from collections.abc import Mapping

import numpy as np
from flwr.app import ConfigRecord, MetricRecord, RecordDict

from fedfault.codec import Array, Payload
from fedfault.errors import Refusal
from fedfault.signals.cache import key_of
from fedfault.strategies.cloud import Update
from fedfault.strategies.exact import Exact
from fedfault.strategies.fedavg import FedAvg
from fedfault.strategies.payloads import (
    ARRAYS,
    CONFIG,
    LOSS,
    METRICS,
    from_record,
    to_record,
)
from fedfault.strategies.sealing import Address, Envelope, PublicKeys
from fedfault.strategies.site import Anchor

Within = FedAvg | Exact


class Task(Payload):
    """One aggregation. An envelope opens only for the task that it was sealed for."""

    anchor: str
    keys: PublicKeys  # the anchor's
    round: int
    group: list[str]  # its edges
    least: int  # the fewest updates that the edges' policies allow in a total
    specialists: list[int] = []  # the classes, where it concerns only some of the model

    def address(self, run: str, edge: str) -> Address:
        return Address(
            run=run,
            round=self.round,
            purpose=f"update {key_of(self.group, self.least, self.specialists)}",
            sender=f"edge {edge}",
            recipient=f"anchor {self.anchor}",
        )


class SealedUpdate(Payload):
    """A reply to a training message, as an envelope holds it."""

    arrays: dict[str, Array]
    metrics: dict[str, float]
    payloads: dict[str, Array]

    @classmethod
    def of(cls, reply: RecordDict) -> SealedUpdate:
        entries = reply.config_records[CONFIG].items()
        return cls(
            arrays=from_record(reply.array_records[ARRAYS]) if ARRAYS in reply else {},
            metrics=dict(reply.metric_records.get(METRICS, {})),
            payloads={k: np.frombuffer(v, np.uint8) for k, v in entries if isinstance(v, bytes)},
        )

    def content(self) -> RecordDict:
        config = ConfigRecord({key: values.tobytes() for key, values in self.payloads.items()})
        metrics = MetricRecord(dict(self.metrics))
        return RecordDict({ARRAYS: to_record(self.arrays), METRICS: metrics, CONFIG: config})


class Order(Payload):
    """What the cloud hands an anchor."""

    task: Task
    arrays: dict[str, Array]  # the model that the edges started from
    state: dict[str, Array]  # of its optimiser
    senders: dict[str, PublicKeys]
    envelopes: dict[str, Envelope]  # by the edge that sent each


class Aggregate(Payload):
    """An anchor's answer. If it refuses, the cloud learns nothing of the updates."""

    task: Task
    refusal: str = ""
    spent: bool = False  # it refuses because it has done this round, for other edges or classes
    left_out: dict[str, str] = {}  # edges, and why
    accepted: int = 0
    arrays: dict[str, Array] = {}
    state: dict[str, Array] = {}
    windows: float = 0
    loss: float | None = None


def aggregate_at(anchor: Anchor, order: Order, within: Within) -> Aggregate:
    """Once a round: two totals over nearly the same edges would give away the difference."""
    task = order.task.model_copy(update={"anchor": anchor.name})
    done = anchor.saved_rounds()
    if task.round in done:  # as for a run that resumes
        earlier = anchor.load(task.round, Aggregate)
        if earlier.task == task:
            return earlier
    if done and done[-1] >= task.round:
        return Aggregate(
            task=task, refusal=f"it has aggregated round {done[-1]} already", spent=True
        )

    within.adopt(to_record(order.arrays))
    within.state = {name: values.copy() for name, values in order.state.items()}
    within.sites = dict(enumerate(task.group))
    updates, left_out = _opened(anchor, task, order, within)
    least = max(anchor.min_group, task.least, within.needs_every_site * len(task.group))
    if len(updates) < least:
        refusal = f"it needs {least} sound updates, and got {len(updates)}"
        return Aggregate(task=task, refusal=refusal, left_out=left_out)
    arrays, metrics = within.aggregate(task.round, updates)
    aggregate = Aggregate.model_validate(
        {
            "task": task,
            "left_out": left_out,
            "accepted": len(updates),
            "arrays": from_record(arrays),
            "state": within.state,
            "windows": sum(update.windows for update in updates) if metrics else 0,
            "loss": metrics[LOSS] if metrics else None,
        }
    )
    anchor.save(task.round, aggregate, based_on=task.round)
    return aggregate


def _opened(
    anchor: Anchor, task: Task, order: Order, within: Within
) -> tuple[list[Update], Mapping[str, str]]:
    updates, left_out = [], {}
    for position, edge in enumerate(task.group):
        if edge not in order.envelopes or edge in task.group[:position]:
            continue
        address = task.address(within.briefing.run_id, edge)
        try:
            sealed = anchor.keys.open(
                order.envelopes[edge], address, order.senders[edge], SealedUpdate
            )
            flaw = within.flaw(content := sealed.content())
        except Refusal as refusal:
            flaw = str(refusal)
        except KeyError, TypeError, ValueError:
            flaw = "its reply is malformed"
        if flaw:
            left_out[edge] = flaw
        else:
            updates.append(Update(position, content))
    return updates, left_out
