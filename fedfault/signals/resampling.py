"""Resampling of any stretch of a signal, with the same result as for the whole."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache

import numpy as np

from fedfault.codec import Array

# A steep filter: a soft roll-off below the new Nyquist frequency would mark the recordings that
# were resampled, and with them any class that was recorded at another rate.
_ZERO_CROSSINGS = 48


def ratio_of(target_rate: float, source_rate: float) -> Fraction:
    """Output samples per input sample. Rates within about 0.05 % count as the same."""
    return 1 / Fraction(source_rate / target_rate).limit_denominator(1000)


@cache
def _low_pass(up: int, down: int) -> Array:
    from scipy.signal import firwin  # slow to import, and most sites never resample

    taps: Array = firwin(2 * _ZERO_CROSSINGS * down + 1, 1 / down, window=("kaiser", 8.6))
    # With equal gain in every phase a sensor's offset cannot turn into a tone.
    for phase in range(up):
        taps[phase::up] /= up * taps[phase::up].sum()
    return taps


def resampled(
    read: Callable[[int, int], Array], length: int, ratio: Fraction, start: int, stop: int
) -> Array:
    """Output samples [start, stop) of the signal of `length` samples that `read` gives."""
    if ratio == 1:
        return read(start, stop)
    from scipy.signal import resample_poly

    up, down = ratio.numerator, ratio.denominator
    # Input and output samples coincide once a period, of `down` inputs and `up` outputs.
    margin = _ZERO_CROSSINGS // up + 1
    first_period, last_period = start // up - margin, -(-stop // up) + margin
    low, high = first_period * down, last_period * down
    padding = ((0, 0), (max(-low, 0), max(high - length, 0)))
    block = np.pad(read(max(low, 0), min(high, length)), padding, "reflect")
    output: Array = resample_poly(block, up, down, axis=1, window=_low_pass(up, down))
    return output[:, start - first_period * up : stop - first_period * up]
