"""Features on an axis of shaft orders, which stay in place when the speed changes."""

import numpy as np

from fedfault.codec import Array
from fedfault.signals.features.spectral import POWER_FLOOR, hann, power_spectrum, tapered
from fedfault.signals.plan import Plan

HARMONICS = np.array([0.5, 1, 1.5, 2, 2.5])
ORDER_STEP, ORDER_BANDS = 0.25, 64
_SPEED_TOLERANCE = 0.015  # a stated speed is rarely exact, and rolling elements slip


def harmonics(windows: Array, plan: Plan, shaft_hz: float) -> Array:
    """Amplitudes at 0.5 to 2.5 times the shaft speed, each the peak within the tolerance."""
    size = windows.shape[-1]
    offsets = np.linspace(1 - _SPEED_TOLERANCE, 1 + _SPEED_TOLERANCE, 7)
    cycles = np.outer(HARMONICS, offsets).ravel() * shaft_hz / plan.sample_rate
    phases = 2 * np.pi * np.outer(np.arange(size), cycles)
    flat = tapered(windows).reshape(-1, size)
    amplitudes = np.hypot(flat @ np.cos(phases), flat @ np.sin(phases)) * (cycles < 0.5)
    peaks = amplitudes.reshape(*windows.shape[:2], len(HARMONICS), -1).max(-1)
    return np.asarray(2 * peaks / hann(size).sum())


def orders(windows: Array, plan: Plan, shaft_hz: float) -> Array:
    """Log power of the envelope, then of the signal, in bands centred on each quarter order.

    With a bearing's geometry, the envelope's power at three harmonics of each fault follows.
    """
    bins_per_order = shaft_hz * windows.shape[-1] / plan.sample_rate
    centres = ORDER_STEP * np.arange(1, ORDER_BANDS + 1) * bins_per_order
    half_width = ORDER_STEP / 2 * bins_per_order
    modulation = power_spectrum(envelope(windows))
    parts = [
        power_around(modulation, centres, half_width),
        power_around(power_spectrum(windows), centres, half_width),
    ]
    if plan.bearing:
        faults = np.outer(list(plan.bearing.fault_orders().values()), [1, 2, 3]).ravel()
        centres = faults * bins_per_order
        parts.append(power_around(modulation, centres, np.maximum(_SPEED_TOLERANCE * centres, 1)))
    return np.asarray(np.log(np.concatenate(parts, axis=-1) + POWER_FLOOR))


def envelope(windows: Array) -> Array:
    """The envelope, relative to its mean, of the band where impacts ring above shaft tones.

    That band is the upper three quarters of the spectrum.
    """
    size = windows.shape[-1]
    spectrum = np.fft.rfft(windows)
    spectrum[..., : size // 8] = 0
    magnitude = np.abs(np.fft.ifft(spectrum, size))
    return np.asarray(magnitude / np.maximum(magnitude.mean(-1, keepdims=True), POWER_FLOOR))


def power_around(power: Array, centres: Array, half_width: Array | float) -> Array:
    """Power in bands given in bins; a bin that a band covers in part counts in part."""
    low, high = centres - half_width, centres + half_width
    bins = np.arange(min(power.shape[-1], int(high.max()) + 2))[:, None]
    top, bottom = np.minimum(high, bins + 0.5), np.maximum(low, bins - 0.5)
    shares = (top - bottom).clip(0, 1)
    return np.asarray(power[..., : len(bins)] @ shares)
