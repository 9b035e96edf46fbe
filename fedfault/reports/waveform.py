"""A recording as a picture: each channel's waveform, spectrum and envelope spectrum."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fedfault.codec import Array
from fedfault.errors import InputError, printable
from fedfault.reports.plots import BLUE
from fedfault.signals.features.shaft import envelope
from fedfault.signals.features.spectral import power_spectrum
from fedfault.signals.recording import BLOCK_VALUES, Recording
from fedfault.storage import atomic_file

_CHANNELS, _POINTS, _WINDOW, _WINDOWS = 8, 2000, 2**14, 64


def draw(recording: Recording, rate: float | None, file: Path) -> None:
    """Of the first channels. Without a rate, the axes are in samples."""
    header = recording.header
    if file.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{file}: name the picture .png, .svg or .pdf.")
    if header.samples < 8:
        raise InputError(f"{recording.path}: has too few samples for a spectrum.")
    channels = list(range(min(len(header.channels), _CHANNELS)))
    places, low, high = _outline(recording, channels)
    size = min(header.samples, _WINDOW)
    count = min(_WINDOWS, 2 * header.samples // size - 1)
    starts = np.linspace(0, header.samples - size, count).astype(int).tolist()
    windows = np.stack([recording.read(start, start + size, channels) for start in starts])
    spectrum, modulation = (
        np.sqrt(power_spectrum(w).mean(0)) for w in (windows, envelope(windows - windows[..., :1]))
    )
    lines, slow = np.fft.rfftfreq(size, 1 / (rate or 1)), max(size // 16, 4)
    time, frequency = ("Seconds", "Hz") if rate else ("Samples", "Cycles per sample")

    figure = Figure(figsize=(13, 0.8 + 2 * len(channels)), layout="constrained")
    shown = f", {len(channels)} of {len(header.channels)} channels" * (
        len(header.channels) > _CHANNELS
    )
    figure.suptitle(printable(recording.path.name) + shown, parse_math=False)
    grid = figure.subplots(len(channels), 3, squeeze=False, sharex="col")
    for n, (wave, bands, beats) in enumerate(grid):
        channel = header.channels[n]
        zigzag = np.column_stack([low[n], high[n]]).ravel()
        wave.plot(places.repeat(2) / (rate or 1), zigzag, color=BLUE, lw=0.6)
        wave.set_ylabel(printable(channel.name + (f" [{channel.unit}]" if channel.unit else "")))
        bands.semilogy(lines[1:], np.maximum(spectrum[n, 1:], 1e-30), color=BLUE, lw=0.6)
        beats.plot(lines[1:slow], modulation[n, 1:slow], color=BLUE, lw=0.6)
    titles = ("Waveform", "Spectrum (RMS)", "Envelope spectrum")
    for top, bottom, title, label in zip(
        grid[0], grid[-1], titles, (time, frequency, frequency), strict=True
    ):
        top.set_title(title)
        bottom.set_xlabel(label)
    with atomic_file(file) as picture:
        figure.savefig(picture, format=file.suffix[1:].lower())


def _outline(recording: Recording, channels: list[int]) -> tuple[Array, Array, Array]:
    """The lowest and highest value of each stretch, so that no peak is lost."""
    samples = recording.header.samples
    stretch = min(-(-samples // _POINTS), BLOCK_VALUES)
    step = stretch * max(1, BLOCK_VALUES // (stretch * len(recording.header.channels)))
    lows, highs = [], []
    for start in range(0, samples, step):
        block = recording.read(start, min(start + step, samples), channels)
        edges = np.arange(0, block.shape[1], stretch)
        lows.append(np.minimum.reduceat(block, edges, axis=1))
        highs.append(np.maximum.reduceat(block, edges, axis=1))
    return np.arange(0, samples, stretch), np.hstack(lows), np.hstack(highs)
