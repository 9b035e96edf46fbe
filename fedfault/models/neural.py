"""A neural network as data, so that it can be stored and sent without importing torch."""

from functools import cached_property
from typing import TYPE_CHECKING, Literal

from fedfault.codec import Array, Payload

if TYPE_CHECKING:
    from fedfault.models.flat_network import FlatNetwork

# "parameters", and "buffers" if the network has any: each is one flat float32 array.
Weights = dict[str, Array]


class Architecture(Payload):
    name: str
    channels: int
    length: int  # values per channel
    classes: int
    waveform: bool  # whether a position along the input is a moment in time, and so means nothing


class Network(Payload):
    kind: Literal["network"] = "network"
    architecture: Architecture
    weights: Weights

    @cached_property
    def _network(self) -> "FlatNetwork":
        from fedfault.models.flat_network import FlatNetwork

        return FlatNetwork(self.architecture, "cpu").load(self.weights)

    def scores(self, features: Array) -> Array:
        return self._network.scores(features)
