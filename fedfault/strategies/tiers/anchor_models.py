"""What the cloud keeps of the anchors between rounds."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from flwr.app import ArrayRecord

from fedfault.codec import Array, Payload
from fedfault.diagnosis.metrics import AnchorMetrics
from fedfault.strategies.payloads import (
    to_record,
)
from fedfault.strategies.tiers.migration import Ledger


class AnchorModel(Payload):
    edges: list[str] = []
    arrays: dict[str, Array] = {}  # empty until it has aggregated
    state: dict[str, Array] = {}  # of its optimiser
    windows: float = 0  # its weight in a merge
    lost: bool = False


class Tiers(Payload):
    """The anchors' models as they aggregated them. A merge takes effect in the next round."""

    merged: dict[str, Array]
    anchors: dict[str, AnchorModel] = {}
    ledger: Ledger = Ledger()

    @classmethod
    def of(cls, arrays: ArrayRecord) -> Tiers:
        return cls.from_array(arrays["tiers"].numpy())

    def record(self) -> ArrayRecord:
        return to_record({"tiers": self.to_array()})

    def lead(self, merge_every: int) -> ArrayRecord:
        """The merged model or, where networks never merge and their mean is none, the largest."""
        largest = max(self.anchors.values(), key=lambda each: each.windows, default=AnchorModel())
        return to_record(self.merged if merge_every or not largest.windows else largest.arrays)

    def topology(self) -> list[AnchorMetrics]:
        return [
            AnchorMetrics(
                name=name,
                status="lost" if model.lost else "active" if model.edges else "idle",
                edges=dict.fromkeys([] if model.lost else model.edges),
            )
            for name, model in self.anchors.items()
        ]


def mean_of(models: Iterable[AnchorModel]) -> dict[str, Array]:
    """Of networks. Empty if none has a weight."""
    live = [model for model in models if model.windows]
    weights = [model.windows for model in live]
    return {
        key: np.average([each.arrays[key] for each in live], 0, weights).astype(np.float32)
        for key in (live[0].arrays if live else ())
    }


def total_of(sums: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    parts = [each for each in sums if each]
    return {key: np.sum([part[key] for part in parts], axis=0) for key in parts[0]}
