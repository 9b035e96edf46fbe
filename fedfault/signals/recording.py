"""A recording as every reader presents it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.errors import InputError

BLOCK_VALUES = 2**18  # values handled at a time; this is what bounds memory


class Channel(Payload):
    name: str
    unit: str | None = None
    named: bool = True  # False where the name only counts the position

    @classmethod
    def unnamed(cls, position: int, unit: str | None = None) -> Channel:
        return cls(name=f"ch{position + 1}", unit=unit, named=False)


class Header(Payload):
    """What a file says of itself."""

    channels: list[Channel]
    samples: int
    sample_rate: float | None = None
    rpm: float | None = None
    rate_doubt: str | None = None  # why there is no rate
    time_fault: str | None = None  # a gap or uneven steps in its time column


@dataclass(frozen=True)
class Recording:
    path: Path
    header: Header
    load: Callable[[int, int], Array]  # samples [start, stop) as a new array, (channels, time)

    def read(self, start: int, stop: int, channels: list[int]) -> Array:
        """Finite float64 samples, (channels, time)."""
        block = self.load(start, stop)
        if channels != list(range(len(block))):
            block = block[channels]
        if not np.isfinite(block).all():
            sample, row = np.argwhere(~np.isfinite(block.T))[0]
            raise InputError(
                f"{self.path}: channel {self.header.channels[channels[row]].name} is "
                f"{'NaN or empty' if np.isnan(block[row, sample]) else 'infinite'} at sample "
                f"{start + sample + 1}. Repair the file, or leave that part out with the "
                "manifest's start and stop."
            )
        return np.ascontiguousarray(block, np.float64)

    def blocks(self, start: int, stop: int, channels: list[int]) -> Iterator[Array]:
        step = BLOCK_VALUES // len(self.header.channels)
        for first in range(start, stop, step):
            yield self.read(first, min(first + step, stop), channels)
