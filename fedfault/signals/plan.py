"""How recordings become feature windows: the user's settings, and what the sites agreed."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field

from fedfault.codec import Array, Payload
from fedfault.signals.manifest import spelling_key
from fedfault.signals.recording import Channel

MIN_WINDOW, MAX_WINDOW = 32, 2**20

FeatureName = Literal["spectrum", "orders", "stats", "fft", "harmonics", "phasors", "views", "raw"]
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Bearing(Payload):
    """A rolling bearing's geometry; the two diameters in any one unit."""

    elements: int = Field(gt=0)
    element_diameter: float = Field(gt=0)
    pitch_diameter: float = Field(gt=0)
    contact_angle: float = Field(0, ge=0, le=90)  # degrees

    def fault_orders(self) -> dict[str, float]:
        """Impacts per shaft revolution, with the outer race at rest."""
        size = self.element_diameter / self.pitch_diameter
        ratio = size * math.cos(math.radians(self.contact_angle))
        return {
            "outer_race": self.elements / 2 * (1 - ratio),
            "inner_race": self.elements / 2 * (1 + ratio),
            "element": (1 - ratio**2) / size,  # twice its spin: it strikes both races
            "cage": (1 - ratio) / 2,
        }


class SignalSettings(Payload):
    model_config = ConfigDict(allow_inf_nan=False)

    features: Annotated[list[FeatureName], OneOrMore] = Field(["spectrum"], min_length=1)
    channels: Annotated[list[str], OneOrMore] = []
    overlap: float = Field(0.5, ge=0, le=0.95)
    bands: int = Field(64, ge=1, le=4096)
    supply_hz: float | None = Field(None, gt=0)
    bearing: Bearing | None = None
    alignment: Literal["none", "site", "condition"] = "none"


class Plan(SignalSettings):
    """The settings with all that was left open filled in. A model keeps its plan."""

    sample_rate: float
    window: int
    layout: list[Channel]
    speed: Literal["unused", "needed", "optional"] = "unused"  # by `views`

    @property
    def is_waveform(self) -> bool:
        return self.features == ["raw"]

    @property
    def raw_samples(self) -> int:
        """How many of a channel's values are the waveform. Beside other features, it comes last."""
        return self.window if "raw" in self.features else 0

    def reading(self, features: list[FeatureName]) -> Plan:
        """The plan as a model sees it that reads only these features."""
        return self.model_copy(update={"features": features})

    def domain_of(self, site: str, condition: str) -> str:
        """What a recording is aligned by."""
        return spelling_key({"site": site, "condition": condition}.get(self.alignment, ""))

    def window_starts(self, length: int) -> Array:
        """Windows that cover `length` samples evenly, overlapping by at least `overlap`."""
        spare = length - self.window
        count = math.ceil(spare / (self.window * (1 - self.overlap))) + 1
        if self.overlap == 0:
            count = length // self.window  # here windows must not touch, so gaps are left
        return np.linspace(0, spare, count).round().astype(np.int64)


def default_window(
    sample_rate: float, slowest_rpm: float | None, shortest_seconds: float, usual_seconds: float
) -> int:
    """A power of two: about eight revolutions, or a quarter of the shortest recording.

    It is at most a second, and fits the recordings of usual length.
    """
    seconds = 8 * 60 / slowest_rpm if slowest_rpm else shortest_seconds / 4
    longest = math.floor(math.log2(min(1.0, usual_seconds) * sample_rate + 0.5))
    exponent = min(round(math.log2(seconds * sample_rate)), longest)
    return int(np.clip(2.0**exponent, MIN_WINDOW, MAX_WINDOW))
