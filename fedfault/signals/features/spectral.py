"""Spectra on an axis of frequency."""

from functools import cache

import numpy as np

from fedfault.codec import Array

POWER_FLOOR = 1e-30  # keeps the logarithm of silence finite


@cache
def hann(size: int) -> Array:
    return np.hanning(size + 1)[:-1]


def tapered(windows: Array) -> Array:
    """Less their mean and under a Hann window, so that neither offset nor edges leak."""
    centred: Array = windows - windows.mean(-1, keepdims=True)
    centred *= hann(windows.shape[-1])
    return centred


def power_spectrum(windows: Array) -> Array:
    """One-sided power per bin; the bins add up to the signal's variance."""
    size = windows.shape[-1]
    spectrum = np.fft.rfft(tapered(windows))
    power: Array = spectrum.real**2 + spectrum.imag**2
    power *= 2 / (size * np.vecdot(hann(size), hann(size)))
    return power


def log_band_power(windows: Array, bands: int) -> Array:
    """Natural log of the power in equal bands up to the Nyquist frequency."""
    power = power_spectrum(windows)[..., 1:]
    bins = power.shape[-1]
    edges = np.linspace(0, bins, min(bands, bins), endpoint=False).round().astype(int)
    return np.asarray(np.log(np.add.reduceat(power, edges, axis=-1) + POWER_FLOOR))


def scaled_magnitudes(windows: Array) -> Array:
    """The magnitude spectrum without its offset, each channel scaled to run from 0 to 1."""
    magnitude = np.abs(np.fft.rfft(windows))[..., 1:]
    magnitude -= magnitude.min(-1, keepdims=True)
    return np.asarray(magnitude / np.maximum(magnitude.max(-1, keepdims=True), POWER_FLOOR))
