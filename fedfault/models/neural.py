"""A neural network as data, so that it can be stored and sent without importing torch."""

from functools import cached_property
from typing import TYPE_CHECKING, Literal

from pydantic import field_validator

from fedfault.codec import Array, Payload
from fedfault.errors import InputError
from fedfault.plugins import require_allowed

if TYPE_CHECKING:
    from fedfault.models.flat_network import FlatNetwork

# "parameters", and "buffers" if the network has any: each is one flat float32 array.
Weights = dict[str, Array]

NETWORKS = ("cnn1d", "cnn2d", "gru", "lstm", "tcn", "transformer", "mlp")
ENCODER = "encoder"  # as published; not among those that `study models` compares
_OF_SEQUENCES = ("gru", "lstm", "tcn", "transformer")


class Architecture(Payload):
    name: str  # one of NETWORKS, or the import path of a torch module
    channels: int
    length: int  # values per channel
    classes: int
    waveform: bool  # whether a position along the input is a moment in time, and so means nothing
    specialists: list[int] = []  # if any, it is one network for each of these classes

    @field_validator("name")
    @classmethod
    def _allowed_here(cls, name: str) -> str:
        """A model that a site only stores would import its plug-in later, in `predict`."""
        if not name.isidentifier():
            require_allowed(name)
        return name

    @property
    def has_axis(self) -> bool:
        """Whether a channel's values run along time or frequency, or are a few statistics."""
        return self.length >= 16

    def objection(self) -> str | None:
        """Why this network makes no sense on this input."""
        if self.name == "mlp" and self.waveform:
            return "a window starts at any phase, so no input of it has a fixed meaning"
        if self.name == "cnn2d" and self.channels == 1 and not self.waveform:
            return "one channel of features makes no image"
        if self.name in _OF_SEQUENCES and not self.has_axis and self.channels < 3:
            return f"{self.channels} channel(s) of {self.length} values make no sequence"
        return None


class Network(Payload):
    kind: Literal["network"] = "network"
    architecture: Architecture
    weights: Weights

    @cached_property
    def flat(self) -> FlatNetwork:
        from fedfault.models.flat_network import FlatNetwork

        return FlatNetwork(self.architecture, "cpu").load(self.weights)

    def scores(self, features: Array) -> Array:
        return self.flat.scores(features)

    @property
    def has_head(self) -> bool:
        """Whether it ends in a layer before which there is an embedding."""
        try:
            return bool(self.flat.head)
        except InputError:
            return False

    def embeddings(self, features: Array) -> Array:
        return self.flat.embeddings(features)
