"""A recording from columns of numbers, whatever format they come from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals import units
from fedfault.signals.channels import listed, select
from fedfault.signals.readers.fields import UNSTATED, Timing
from fedfault.signals.readers.limits import require_few_channels
from fedfault.signals.readers.time_axis import Column, is_axis, timing_of
from fedfault.signals.recording import Channel, Header, Recording

SPECTRUM = "holds a spectrum, not a waveform. Export the time signal."


def from_columns(
    path: Path,
    columns: Sequence[Column],
    patterns: Sequence[str],
    stated: Timing = UNSTATED,
    rpm: float | None = None,
) -> Recording:
    signals: list[Column] = []
    axes: list[tuple[Column, bool]] = []  # each with whether it comes before all signals
    for column in columns:
        if len(columns) == 1 or not is_axis(column, leading=not signals):
            signals.append(column)
        elif not signals and (
            units.quantity(column.unit) == "frequency" or "freq" in (column.name or "").lower()
        ):
            raise InputError(f"{path}: {SPECTRUM}")
        else:
            axes.append((column, not signals))
    if not signals:
        raise InputError(f"{path}: holds no signal. Export the samples as columns of numbers.")
    channels = [
        Channel(name=column.name, unit=column.unit)
        if column.name
        else Channel.unnamed(position, column.unit)
        for position, column in enumerate(signals)
    ]
    chosen = select(channels, patterns, path)
    require_few_channels(len(chosen), path)
    channels, signals = [channels[i] for i in chosen], [signals[i] for i in chosen]
    lengths = sorted({column.length for column in signals})
    rates = sorted({column.timing.rate for column in signals if column.timing.rate})
    if len(lengths) > 1 or (rates and rates[-1] > 1.001 * rates[0]):
        differing = f"lengths {lengths}" if len(lengths) > 1 else f"sample rates {rates}"
        raise InputError(
            f"{path}: its variables ({listed(channels)}) have different {differing}, so they "
            "are not one recording. Choose some with a pattern such as "
            f"'{channels[-1].name[:4]}*', in the manifest's channels column or with --channels."
        )
    stated = next((each.timing for each in signals if each.timing != UNSTATED), stated)
    timing, time_fault = _timing(stated, [each for each in axes if each[0].length == lengths[0]])

    def load(start: int, stop: int) -> Array:
        block = np.empty((len(signals), stop - start))
        for row, column in zip(block, signals, strict=True):
            loaded = column.load(start, stop)
            np.concatenate(loaded if isinstance(loaded, list) else [loaded], out=row)
        return block

    header = Header(
        channels=channels,
        samples=lengths[0],
        sample_rate=timing.rate,
        rpm=rpm,
        rate_doubt=timing.doubt,
        time_fault=time_fault,
    )
    return Recording(path, header, load)


def _timing(stated: Timing, axes: Sequence[tuple[Column, bool]]) -> tuple[Timing, str | None]:
    """A stated rate is the more exact, but an export may have thinned the samples out."""
    timings = [timing_of(*each) for each in axes]
    measured, fault = min(
        timings, key=lambda t: (not t[0].rate, not t[0].doubt), default=(UNSTATED, None)
    )
    if not stated.rate:
        return (measured if measured.rate or not stated.doubt else stated), fault
    # A factor of 1000 is a time column in ms or us that does not say so.
    ratios = [stated.rate / (measured.rate or stated.rate) / k for k in (1, 1e3, 1e6)]
    if any(abs(ratio - 1) < 0.02 for ratio in ratios):
        return stated, fault
    doubt = f"it states {stated.rate:g} Hz, and its time column gives {measured.rate:g} Hz"
    return Timing(doubt=doubt), fault
