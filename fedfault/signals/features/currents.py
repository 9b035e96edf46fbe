"""Features of motor currents."""

import numpy as np

from fedfault.codec import Array
from fedfault.signals.features.spectral import POWER_FLOOR, hann, tapered
from fedfault.signals.plan import Plan


def phasors(windows: Array, plan: Plan) -> Array:
    """Amplitude at the supply frequency, and cosine and sine of the phase against channel one.

    Without `supply_hz` the supply is each window's strongest line, which follows a drive.
    """
    size = windows.shape[-1]
    signal = tapered(windows)
    if plan.supply_hz:
        cycles = np.full(len(windows), plan.supply_hz / plan.sample_rate)
    else:
        cycles = _strongest_line(signal) / size
    carrier = np.exp(2j * np.pi * np.outer(cycles, np.arange(size)))
    phasor = np.vecdot(carrier[:, None], signal) * 2 / hann(size).sum()
    phase = np.angle(phasor * phasor[:, :1].conj())
    return np.stack([np.abs(phasor), np.cos(phase), np.sin(phase)], axis=-1)


def _strongest_line(signal: Array) -> Array:
    """Its position in bins, from a parabola through the log power around the peak."""
    level = np.log((np.abs(np.fft.rfft(signal)) ** 2).sum(1) + POWER_FLOOR)
    peak = level[:, 1:-1].argmax(1) + 1
    before, at, after = np.take_along_axis(level, peak[:, None] + [-1, 0, 1], axis=1).T
    curvature = np.minimum(before - 2 * at + after, -1e-12)
    return np.asarray(peak + np.clip((before - after) / (2 * curvature), -0.5, 0.5))
