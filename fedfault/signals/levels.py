"""Signal levels: what was usual in training, and which recordings cannot be trusted."""

from collections.abc import Iterable, Sequence

import numpy as np

from fedfault.codec import Array, Payload

SILENCE = -300.0  # dB; the level given to a constant channel
EDGES = np.arange(SILENCE, 201, 4)
_STOPPED, _DEAD, _LOUD = 12, 40, 24  # dB beyond the levels of training


def levels_of(windows: Array) -> Array:
    """Each window's and channel's RMS about its mean, in dB."""
    square = np.vecdot(windows, windows) / windows.shape[-1]
    variance = square - windows.mean(-1) ** 2
    variance[variance < 1e-14 * square] = 0  # all that rounding leaves of a constant
    return np.asarray(10 * np.log10(np.maximum(variance, 10 ** (SILENCE / 10))))


def histogram(levels: Array) -> Array:
    """Window counts, (channels, bins)."""
    clipped = np.clip(levels, EDGES[0], EDGES[-1])
    return np.stack([np.histogram(channel, EDGES)[0] for channel in clipped.T])


class LevelRange(Payload):
    """Per channel, the levels between which the training windows lay."""

    low: Array
    high: Array

    @classmethod
    def of(cls, counts: Array) -> LevelRange:
        below = counts.cumsum(1) / counts.sum(1, keepdims=True)
        return cls(low=EDGES[(below > 0.002).argmax(1)], high=EDGES[(below >= 1).argmax(1) + 1])

    def running(self, levels: Array) -> Array:
        """Which windows are not those of a stopped machine."""
        return np.asarray(((levels >= self.low - _STOPPED) & (levels > SILENCE)).any(-1))

    def doubt(self, levels: Array, names: Sequence[str]) -> str | None:
        """Why a clip with these levels, (windows, channels), is not to be trusted."""
        usual = np.median(levels, axis=0)
        if (usual <= SILENCE).all():
            return "dead: no channel changes"
        if not self.running(usual):
            return "stopped machine, or other units: far quieter than any training recording"
        if (dead := levels.min(0) < self.low - _DEAD).any():
            return f"dead channel: {names[int(dead.argmax())]} is silent for some or all of it"
        if (loud := usual > self.high + _LOUD).any():
            return f"unfamiliar: {names[int(loud.argmax())]} is far louder than in training"
        return None


def clipped_channel(blocks: Iterable[Array]) -> int | None:
    """A channel whose samples pile up at an extreme value, if there is one.

    Needs the file's own samples: resampling rounds the flat tops off.
    """
    for block in blocks:
        for position, samples in enumerate(block):
            limits = samples.max(), samples.min()
            counts = [np.count_nonzero(samples == limit) for limit in limits]
            if sum(counts) > 0.98 * len(samples):  # a tachometer, or a constant
                continue
            for limit, count in zip(limits, counts, strict=True):
                if count >= max(5, 0.002 * len(samples)):
                    near = np.count_nonzero(abs(samples - limit) <= 0.03 * (limits[0] - limits[1]))
                    # A coarsely converted sine dwells on its top level too, and counts stop at 0.
                    gaps = abs(samples - limit)
                    beside = np.count_nonzero(gaps == gaps[gaps > 0].min())
                    if count > max(near - count, 4 * beside) and (limit or limit == limits[0]):
                        return position
    return None
