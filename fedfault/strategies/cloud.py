"""The cloud as a strategy sees it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from flwr.app import Message, RecordDict

from fedfault.codec import Array
from fedfault.strategies.payloads import (
    ARRAYS,
    METRICS,
    WEIGHT,
)


class Cloud(Protocol):
    """What the cloud offers a strategy beyond Flower's Grid."""

    anchors: dict[int, str]  # the names of those present, by node
    wishes: dict[str, str]  # the anchor that a site's manifest names
    quorum: float

    def exchange(
        self,
        messages: Iterable[Message],
        flaw: Callable[[RecordDict], str | None],
        server_round: int | None,
        quorum: float | None = None,
    ) -> list[Message]: ...

    def leave_out(self, name: str, server_round: int | None, reason: str) -> None: ...

    def lose(self, node: int, server_round: int) -> None: ...

    def note(self, server_round: int, kind: str, text: str, node: str = "") -> None: ...


@dataclass(frozen=True)
class Update:
    """One site's reply to a training message."""

    node: int
    content: RecordDict

    @classmethod
    def of(cls, replies: Iterable[Message]) -> list[Update]:
        return [cls(r.metadata.src_node_id, r.content) for r in replies if r.has_content()]

    @property
    def parameters(self) -> Array:
        return self.content.array_records[ARRAYS]["parameters"].numpy().astype(np.float64)

    @property
    def windows(self) -> float:
        return self.metric(WEIGHT)

    def metric(self, name: str) -> float:
        return float(str(self.content.metric_records[METRICS][name]))
