"""A quick look at a few stretches of a file, from which the pre-flight check works."""

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.signals.features.spectral import log_band_power
from fedfault.signals.levels import SILENCE, clipped_channel, levels_of
from fedfault.signals.recording import Recording

_STRETCHES, _STRETCH, _BANDS, _MARK = 8, 1024, 16, 256


class Vitals(Payload):
    levels: Array  # (stretches, channels), in dB
    shape: Array  # (channels, bands): each channel's spectrum in dB
    clipped: int | None
    mark: Array  # its first samples, much the same in any format, unit and order of channels

    @classmethod
    def of(cls, recording: Recording) -> Vitals:
        samples = recording.header.samples
        length = min(samples, _STRETCH)
        starts = np.unique(np.linspace(0, samples - length, _STRETCHES).astype(int))
        # The parts of a file that no row uses may hold anything.
        stretches = np.stack([recording.load(start, start + length) for start in starts.tolist()])
        stretches = np.clip(np.nan_to_num(stretches.astype(np.float64)), -1e15, 1e15)
        levels = levels_of(stretches)
        head = stretches[(levels > SILENCE).any(1).argmax(), :, :_MARK]
        centred = head - head.mean(1, keepdims=True)
        with np.errstate(all="ignore"):
            padded = np.pad(stretches, ((0, 0), (0, 0), (0, max(2 * _BANDS - length, 0))), "edge")
            bands = np.nan_to_num(log_band_power(padded, _BANDS)).mean(0)
        return cls(
            levels=levels,
            shape=10 / np.log(10) * bands,
            clipped=clipped_channel([np.concatenate(list(stretches), axis=1)]),
            mark=(centred / np.maximum(np.linalg.norm(centred, axis=1), 1e-300)[:, None]).sum(0),
        )
