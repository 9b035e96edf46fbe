"""What the synthetic machines share: operating conditions, impacts and resonances."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedfault.codec import Array


@dataclass(frozen=True)
class Conditions:
    rpm: float = 1500
    load: float = 0.7  # share of the rated load
    noise: float = 1.0  # relative to the machine's usual
    mounting: float = 1.0  # scales the resonance frequencies: above 1 is stiffer
    severity: float = 1.0


@dataclass(frozen=True)
class Take:
    """One recording in the making."""

    conditions: Conditions
    sample_rate: int
    time: Array
    random: np.random.Generator

    @property
    def shaft_hz(self) -> float:
        return self.conditions.rpm / 60

    def tone(self, hz: float) -> Array:
        return np.asarray(np.cos(2 * np.pi * (hz * self.time + self.random.random())))

    def hiss(self, channels: int, level: float) -> Array:
        return self.random.normal(0, level * self.conditions.noise, (channels, len(self.time)))

    def impacts(self, hz: float, slip: float = 0.0) -> Array:
        """Unit impulses at a rate, each interval jittered by the share `slip`."""
        count = int(hz * self.time[-1]) + 3
        periods = np.cumsum(self.random.normal(1, slip, count)) - self.random.random()
        return self.impulses(periods / hz, np.ones(count))

    def impulses(self, moments: Array, sizes: Array) -> Array:
        samples = np.round(moments * self.sample_rate).astype(int)
        inside = (samples >= 0) & (samples < len(self.time))
        return np.bincount(samples[inside], sizes[inside], len(self.time))

    def ring(self, force: Array, hz: float, damping: float = 0.05) -> Array:
        """The response of one structural mode: each impulse starts a decaying sine."""
        omega = 2 * np.pi * hz * self.conditions.mounting
        time = self.time[self.time < 8 / (damping * omega)]
        response = np.exp(-damping * omega * time) * np.sin(omega * time)
        return np.convolve(force, response)[: len(force)]


@dataclass(frozen=True)
class Machine:
    faults: tuple[str, ...]
    channels: tuple[str, ...]
    sample_rate: int
    signal: Callable[[Take, str], Array]
    speed: Callable[[float, float], float] | None  # rpm from a draw in [0, 1] and the load
    settings: Mapping[str, Any] = field(default_factory=dict)  # recipe keys that suit it

    def record(
        self, label: str, conditions: Conditions, seconds: float, random: np.random.Generator
    ) -> Array:
        """Samples as (channels, time), of a fault or of "normal"."""
        time = np.arange(round(seconds * self.sample_rate)) / self.sample_rate
        return self.signal(Take(conditions, self.sample_rate, time, random), label)
