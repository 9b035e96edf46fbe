"""Spectra on an axis of frequency."""

from functools import cache

import numpy as np
from scipy.fft import rfft

from fedfault.codec import Array

POWER_FLOOR = 1e-30  # keeps the logarithm of silence finite


@cache
def hann(size: int) -> Array:
    return np.hanning(size + 1)[:-1].astype(np.float32)


def tapered(windows: Array) -> Array:
    """Less their mean and under a Hann window, so that neither offset nor edges leak.

    Once the offset is gone, float32 holds more than any converter's range, at twice the speed.
    """
    centred = np.empty(windows.shape, np.float32)
    np.subtract(windows, windows.mean(-1, keepdims=True), out=centred, casting="same_kind")
    centred *= hann(windows.shape[-1])
    return centred


def power_spectrum(windows: Array) -> Array:
    """One-sided power per bin; the bins add up to the signal's variance."""
    return power_of(rfft(tapered(windows), overwrite_x=True), windows.shape[-1])


def power_of(spectrum: Array, size: int) -> Array:
    """`spectrum` is that of tapered windows of this size."""
    power: Array = np.abs(spectrum)
    power *= power
    power *= 2 / (size * np.vecdot(hann(size), hann(size)))
    return power


def log_band_power(windows: Array, bands: int) -> Array:
    """Natural log of the power in equal bands up to the Nyquist frequency."""
    return np.asarray(np.log(band_sums(power_spectrum(windows), bands) + POWER_FLOOR))


def band_sums(values: Array, bands: int) -> Array:
    """Over equal bands of a spectrum's bins, less the first."""
    bins = values.shape[-1] - 1
    bands = min(bands, bins)
    if bins % bands:
        edges = np.linspace(0, bins, bands, endpoint=False).round().astype(int)
        return np.add.reduceat(values[..., 1:], edges, axis=-1)
    banded = values[..., 1:].reshape(*values.shape[:-1], bands, -1)
    return np.asarray(np.einsum("...i->...", banded))  # several times faster on short bands


def scaled_magnitudes(windows: Array) -> Array:
    """The magnitude spectrum without its offset, each channel scaled to run from 0 to 1."""
    magnitude = np.abs(rfft(windows))[..., 1:]
    magnitude -= magnitude.min(-1, keepdims=True)
    return np.asarray(magnitude / np.maximum(magnitude.max(-1, keepdims=True), POWER_FLOOR))
