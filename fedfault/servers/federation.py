"""The run's nodes as a Grid: sites in a fixed order, quick polling, counted bytes."""

import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from fedfault.codec import Payload
from fedfault.diagnosis.metrics import Absence, Event, Traffic, anchor_title
from fedfault.errors import InputError, RunError
from fedfault.servers.totals import masked_exchange, needs_total
from fedfault.signals.manifest import spelling_key
from fedfault.signals.spread import Spread
from fedfault.strategies.payloads import SiteError, WeightSums, carries, carrying, unpacked
from fedfault.strategies.terms import Terms

POLL_SECONDS = 0.05  # Flower's own `send_and_receive` sleeps for 3 s between polls
_NODE_UNAVAILABLE = 5  # Flower's error code


@contextmanager
def events_unlogged() -> Iterator[None]:
    """For a caller that shows a run's events itself."""
    log = logging.getLogger(__name__)
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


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
    def __init__(self, grid: Grid, timeout: float, without: Collection[str] = ()) -> None:
        self.grid = grid
        self.timeout = timeout
        self.terms = Terms()
        self.counted: list[str] = []  # the sites whose sums are in the last exchange's replies
        self._away: set[int] = set()
        self._without = set(map(spelling_key, without))
        self._registered: dict[int, str] = {}  # the names under which the SuperLink knows nodes
        self.names: dict[int, str] = {}  # of every node that was ever met; an anchor's is prefixed
        # Node ids are random. In the order of their names, sums come out the same every time.
        self.members: list[int] = []
        self.anchors: dict[int, str] = {}
        self.wishes: dict[str, str] = {}  # the anchor that a site's manifest names
        self.spreads: dict[str, Spread] = {}  # by site; too large for every checkpoint
        self.events: list[Event] = []
        self.earlier_traffic: dict[str, Traffic] = {}  # of a run that resumes, by name
        self.exchanges = 0
        self.quorum = 1.0  # the share of the asked sites that must answer soundly
        self.left_out: list[Absence] = []
        self._sent: Counter[int] = Counter()
        self._received: Counter[int] = Counter()

    def get_node_ids(self) -> list[int]:
        return list(self.members)

    def connected(self) -> list[int]:
        """Less those that the run is to do without."""
        nodes = list(self.grid.get_nodes())
        self._registered |= {node.node_id: node.name for node in nodes if node.name}
        return [node.node_id for node in nodes if spelling_key(node.name) not in self._without]

    def stand_in_for(self, sites: Sequence[str]) -> None:
        """Keep the place of each of these that is away, as a node that never answers."""
        nodes = {name: node for node, name in self.sites().items()}
        for site in sites:
            if site not in nodes:
                nodes[site] = node = secrets.randbits(63)
                self.names[node] = site
                self._away.add(node)
        self.members = [nodes[site] for site in sites]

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
        return self.exchange(messages)

    def exchange(
        self,
        messages: Iterable[Message],
        flaw: Callable[[RecordDict], str | None] = lambda content: None,
        server_round: int | None = None,
        quorum: float | None = None,
        totalled: bool = True,
    ) -> list[Message]:
        """The sound replies, in the order of the messages. The other sites are named.

        Under masks their sums are zeros, unless they are `totalled`.
        """
        messages, quorum = list(messages), self.quorum if quorum is None else quorum
        names = {
            each.metadata.dst_node_id: self.name_of(each.metadata.dst_node_id) for each in messages
        }

        def once(sent: list[Message]) -> list[Message]:
            return self._sound_replies(sent, flaw, server_round, quorum)

        if not (self.terms.masked and totalled and names.keys() <= self.names.keys()):
            replies = once(messages)
            self.counted = [names[reply.metadata.src_node_id] for reply in replies]
            return replies
        replies, self.counted = masked_exchange(messages, self.terms, names, once)
        lost = [
            r
            for r in replies
            if names[r.metadata.src_node_id] not in self.counted and needs_total(r)
        ]
        for reply in lost:
            reason = "its sums could not be masked among enough sites, and were not counted"
            self.leave_out(names[reply.metadata.src_node_id], server_round, reason)
        if lost and carries(lost[0].content, WeightSums):
            replies = [
                reply for reply in replies if names[reply.metadata.src_node_id] in self.counted
            ]
            if len(replies) < max(quorum * len(messages), 1):
                raise RunError(
                    "Too few sites are left to mask their weights. Start the others, and resume."
                )
        return replies

    def _sound_replies(
        self,
        messages: list[Message],
        flaw: Callable[[RecordDict], str | None],
        server_round: int | None,
        quorum: float,
    ) -> list[Message]:
        sound, failures = [], {}
        asked = [each for each in messages if each.metadata.dst_node_id not in self._away]
        for node in self._away & {each.metadata.dst_node_id for each in messages}:
            failures[self.names[node]] = Error(SiteError.CRASH, "it is not connected")
        for message, reply in zip(asked, self._replies(asked), strict=True):
            if error := _error_in(reply, flaw):
                failures[self.name_of(message.metadata.dst_node_id)] = error
            elif reply:
                sound.append(reply)
        if failures and len(sound) < quorum * len(messages):
            causes = "; ".join(f"{site}: {error.reason}" for site, error in [*failures.items()][:5])
            if any(
                error.code in (SiteError.BAD_INPUT, SiteError.REFUSED)
                for error in failures.values()
            ):
                raise InputError(f"The run stopped at {causes}.")
            raise RunError(
                f"Only {len(sound)} of {len(messages)} sites answered soundly, too few to go on "
                f"({causes}). Mend those sites and resume; on NaN, lower the learning_rate."
            )
        for site, error in failures.items():
            self.leave_out(site, server_round, error.reason or "")
        return sound

    def leave_out(self, name: str, server_round: int | None, reason: str) -> None:
        if (absence := Absence(site=name, round=server_round, reason=reason)) in self.left_out:
            return
        self.left_out.append(absence)
        when = f"round {server_round}" if server_round else "the last step"
        logging.getLogger(__name__).warning("Left %s out of %s: %s.", name, when, reason)

    def lose(self, node: int, server_round: int) -> None:
        """Do without this anchor until it connects anew."""
        name = self.anchors.pop(node)
        self.note(server_round, "lost", f"The anchor {name} was lost.", anchor_title(name))

    def note(self, server_round: int, kind: str, text: str, node: str = "") -> None:
        self.events.append(Event(round=server_round, kind=kind, text=text, node=node))
        logging.getLogger(__name__).info("Round %d: %s", server_round, text)

    def sites(self) -> dict[int, str]:
        return {node: self.names[node] for node in self.members}

    def _replies(self, messages: list[Message]) -> list[Message | None]:
        """A reply per message, or None where none came in time."""
        ids = self.push_messages(messages)
        if len(ids) != len(messages):
            raise RunError("The SuperLink did not accept the messages. Its log says why.")
        self.exchanges += 1
        replies: dict[str, Message] = {}
        deadline = time.monotonic() + self.timeout
        while True:
            for reply in self.pull_messages([key for key in ids if key and key not in replies]):
                replies[reply.metadata.reply_to_message_id] = reply
            if len(replies) == sum(map(bool, ids)) or time.monotonic() > deadline:
                return [replies.get(key) for key in ids]
            time.sleep(POLL_SECONDS)

    def ask[P: Payload](
        self, nodes: list[int], topic: str, question: Payload, answer: type[P]
    ) -> dict[int, P]:
        content = carrying(question)
        replies = self.send_and_receive(Message(content, node, f"query.{topic}") for node in nodes)
        return {
            node: unpacked(reply.content, answer)
            for node, reply in zip(nodes, replies, strict=True)
        }

    def name_of(self, node: int) -> str:
        return self.names.get(node) or self._registered.get(node, f"node {node}")

    def traffic(self) -> dict[str, Traffic]:
        """By name, as a node that restarts may come back under another id."""
        totals = dict(self.earlier_traffic)
        for node, name in self.names.items():
            now = Traffic(sent=self._sent[node], received=self._received[node])
            totals[name] = totals.get(name, Traffic()) + now
        return totals


def _error_in(reply: Message | None, flaw: Callable[[RecordDict], str | None]) -> Error | None:
    if reply is None:
        return Error(SiteError.CRASH, "no reply came within the recipe's timeout")
    if reply.has_error():
        offline = reply.error.code == _NODE_UNAVAILABLE
        return Error(SiteError.CRASH, "it went offline") if offline else reply.error
    try:
        reason = flaw(reply.content)
    except KeyError, TypeError, ValueError:
        reason = "its reply is malformed"
    return Error(SiteError.CRASH, reason) if reason else None


def _size(message: Message) -> int:
    records = message.content.values() if message.has_content() else ()
    return sum(record.count_bytes() for record in records)
