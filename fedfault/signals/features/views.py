"""Several views of a window, from two shared transforms. `blend` fits a model to each."""

from functools import lru_cache

import numpy as np
from scipy.fft import ifft, rfft

from fedfault.codec import Array
from fedfault.signals.features.shaft import power_around
from fedfault.signals.features.spectral import POWER_FLOOR, band_sums, hann, power_of
from fedfault.signals.plan import Plan

_LINES = np.arange(1, 4)  # times the shaft speed
_BEATS = np.arange(1, 81) / 8


def parts_of(plan: Plan) -> dict[str, range]:
    """Where each part lies among a channel's values."""
    return _parts(min(plan.bands, plan.window // 2), len(plan.layout) > 1, plan.speed != "unused")


@lru_cache
def _parts(bands: int, paired: bool, turning: bool) -> dict[str, range]:
    sizes = {"spectrum": bands, "floor": bands, "impulses": -(-bands // 4)}
    sizes |= {"coherence": 2 * -(-bands // 2)} if paired else {}
    sizes |= {"speed": 1, "lines": len(_LINES), "beats": len(_BEATS)} if turning else {}
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: range(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}


def views(windows: Array, plan: Plan, shaft_hz: float) -> Array:
    """The parts that need the speed are zero where it is not known."""
    parts, size = parts_of(plan), windows.shape[-1]
    centred = np.empty(windows.shape, np.float32)
    np.subtract(windows, windows.mean(-1, keepdims=True), out=centred, casting="same_kind")
    plain = rfft(centred)
    centred *= hann(size)
    smooth = rfft(centred, overwrite_x=True)
    power, bands = power_of(smooth, size), len(parts["spectrum"])
    found = {
        "spectrum": np.log(band_sums(power, bands) + POWER_FLOOR),
        # The mean of the logarithm heeds the noise between a band's lines, and not the lines.
        "floor": band_sums(np.log(power + POWER_FLOOR), bands)
        / band_sums(np.ones(size // 2 + 1), bands),
        "impulses": _kurtosis(plain, len(parts["impulses"])),
    }
    if "coherence" in parts:
        found["coherence"] = _coherence(smooth, len(parts["coherence"]) // 2)
    if "speed" in parts and shaft_hz:
        bins = shaft_hz * size / plan.sample_rate  # per order
        lines = power_around(power, _LINES * bins, 0.03 * _LINES * bins + 1.5)
        found["speed"] = np.array(np.log(1 + 60 * shaft_hz))
        # An unbalance pulls with the square of the speed.
        found["lines"] = np.log(lines + POWER_FLOOR) / 2 - 2 * np.log(shaft_hz)
        found["beats"] = _beats(plain, bins)
    values = np.zeros((*windows.shape[:2], list(parts.values())[-1].stop), np.float32)
    for name, each in found.items():
        values[..., parts[name].start : parts[name].stop] = each
    return values


def _kurtosis(spectrum: Array, bands: int) -> Array:
    """Of each band's envelope, as a logarithm."""
    width = (spectrum.shape[-1] - 1) // bands
    banded = spectrum[..., 1 : 1 + bands * width].reshape(*spectrum.shape[:2], bands, width)
    energy = np.abs(ifft(banded))
    energy *= energy
    energy /= np.einsum("...i->...", energy)[..., None] + POWER_FLOOR
    peakedness: Array = width * np.vecdot(energy, energy)
    return np.asarray(np.log(peakedness.clip(min=1)))


def _coherence(spectrum: Array, bands: int) -> Array:
    """Of each channel with the one before it, by band: real parts, then imaginary."""
    width = (spectrum.shape[-1] - 1) // bands
    banded = spectrum[..., 1 : 1 + bands * width].reshape(*spectrum.shape[:2], bands, width)
    sizes = np.sqrt(np.vecdot(banded, banded).real) + POWER_FLOOR**0.5
    first = np.vecdot(banded[:, -1:], banded[:, :1])
    crossed = np.concatenate([first, np.vecdot(banded[:, :-1], banded[:, 1:])], axis=1)
    crossed /= sizes * np.roll(sizes, 1, axis=1)
    return np.concatenate([crossed.real, crossed.imag], axis=-1)


def _beats(spectrum: Array, bins_per_order: float) -> Array:
    """At which shaft orders the signal's impacts recur, over all channels.

    Only the phases are kept, which removes the resonances of the one machine and its mounting.
    """
    phases = spectrum[..., 1:] * (1 / (np.abs(spectrum[..., 1:]) + POWER_FLOOR))
    envelope = np.abs(ifft(phases, overwrite_x=True))
    envelope -= envelope.mean(-1, keepdims=True)
    envelope *= hann(envelope.shape[-1])
    slow = rfft(envelope, overwrite_x=True)[..., : int((_BEATS[-1] + 1) * bins_per_order) + 2]
    power = (np.abs(slow) ** 2).sum(1, keepdims=True)
    shares = power_around(power, _BEATS * bins_per_order, bins_per_order / 16)
    return np.asarray(np.sqrt(shares / (shares.sum(-1, keepdims=True) + POWER_FLOOR)))
