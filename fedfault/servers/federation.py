"""The run's sites as a Grid: fixed members in a fixed order, quick polling, counted bytes."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any, TypeVar

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedfault.codec import Payload
from fedfault.diagnosis.metrics import Traffic
from fedfault.errors import InputError, RunError
from fedfault.strategies.payloads import SiteError, carrying, unpacked

P = TypeVar("P", bound=Payload)

POLL_SECONDS = 0.05  # Flower's own `send_and_receive` sleeps for 3 s between polls


class BareGrid(Grid):
    """The parts of Flower's interface that no strategy uses."""

    def set_run(self, run: Any) -> None:
        raise NotImplementedError("the run is fixed when the grid is made")

    @property
    def run(self) -> Any:
        raise NotImplementedError("read the run from the Context")

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, group_id=group_id, ttl=ttl)


class Federation(BareGrid):
    def __init__(self, grid: Grid, timeout: float) -> None:
        self.grid = grid
        self.timeout = timeout
        self.names: dict[int, str] = {}
        # Node ids are random. In the order of their names, sums come out the same every time.
        self.members: list[int] = []
        self.exchanges = 0
        self._sent: Counter[int] = Counter()
        self._received: Counter[int] = Counter()

    def get_node_ids(self) -> list[int]:
        return list(self.members)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        for message in messages:
            self._received[message.metadata.dst_node_id] += _size(message)
        return list(self.grid.push_messages(messages))

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        replies = list(self.grid.pull_messages(message_ids))
        for reply in replies:
            self._sent[reply.metadata.src_node_id] += _size(reply)
        return replies

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """Every site's reply, in the order of the messages."""
        messages, timeout = list(messages), timeout or self.timeout
        ids = self.push_messages(messages)
        if len(ids) != len(messages) or not all(ids):
            raise RunError("The SuperLink did not accept the messages. Its log says why.")
        self.exchanges += 1
        waiting = {key: each.metadata.dst_node_id for key, each in zip(ids, messages, strict=True)}
        replies, deadline = {}, time.monotonic() + timeout
        while True:
            for reply in self.pull_messages(list(waiting)):
                key = reply.metadata.reply_to_message_id
                self._require_success(reply, waiting.pop(key))
                replies[key] = reply
            if not waiting:
                return [replies[key] for key in ids]
            if time.monotonic() > deadline:
                raise RunError(
                    f"No reply within {timeout:g} s from "
                    f"{', '.join(map(self.name_of, waiting.values()))}. Check those sites, or "
                    "raise the recipe's timeout, then resume."
                )
            time.sleep(POLL_SECONDS)

    def ask(self, nodes: list[int], topic: str, question: Payload, answer: type[P]) -> dict[int, P]:
        content = carrying(question)
        replies = self.send_and_receive(Message(content, node, f"query.{topic}") for node in nodes)
        return {
            node: unpacked(reply.content, answer)
            for node, reply in zip(nodes, replies, strict=True)
        }

    def name_of(self, node: int) -> str:
        return self.names.get(node, f"node {node}")

    def traffic(self, node: int) -> Traffic:
        return Traffic(sent=self._sent[node], received=self._received[node])

    def add_traffic(self, node: int, earlier: Traffic) -> None:
        self._sent[node] += earlier.sent
        self._received[node] += earlier.received

    def _require_success(self, reply: Message, node: int) -> None:
        if reply.has_error():
            failure = InputError if reply.error.code == SiteError.BAD_INPUT else RunError
            raise failure(f"The run stopped at {self.name_of(node)}: {reply.error.reason}.")


def _size(message: Message) -> int:
    records = message.content.values() if message.has_content() else ()
    return sum(record.count_bytes() for record in records)
