"""A recording from columns of numbers, whatever format they come from."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals import units
from fedfault.signals.channels import listed, select
from fedfault.signals.readers.fields import UNSTATED, Timing
from fedfault.signals.readers.limits import require_few_channels
from fedfault.signals.readers.time_axis import Column, is_axis, is_named_axis, timing_of
from fedfault.signals.recording import Channel, Header, Recording

LONG_TABLE = "its rows take turns among channels. Save a column for each channel."
_FREQUENCY = re.compile(r".*freq.*|f|k?hz|cpm|orders?", re.IGNORECASE)
_CHANNEL = re.compile(r"(?:channel|sensor|axis)[ _]?(?:id|no|number)?", re.IGNORECASE)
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
        if is_axis(column, leading=not signals and len(columns) > 1):
            axes.append((column, not signals))
        elif _CHANNEL.fullmatch(column.name or "") and cycles(column.head().tolist()):
            raise InputError(f"{path}: {LONG_TABLE}")
        else:
            signals.append(column)
    over_frequency = [
        units.quantity(axis.unit) == "frequency" or bool(_FREQUENCY.fullmatch(axis.name or ""))
        for axis, _ in axes
    ]
    if any(over_frequency) and not any(is_named_axis(axis, timed=True) for axis, _ in axes):
        raise InputError(f"{path}: {SPECTRUM}")
    if not signals:
        raise InputError(f"{path}: holds no signal. Export the samples as columns of numbers.")
    names = Counter(column.name for column in signals)
    channels = [
        Channel(name=column.name, unit=column.unit)
        if column.name and names[column.name] == 1
        else Channel.unnamed(position, column.unit)
        for position, column in enumerate(signals)
    ]
    chosen = select(channels, patterns, path)
    channels, signals = [channels[i] for i in chosen], [signals[i] for i in chosen]
    _require_one_recording(path, channels, signals)
    require_few_channels(len(chosen), path)
    samples = signals[0].length
    stated = next((each.timing for each in signals if each.timing != UNSTATED), stated)
    timing, time_fault = _timing(stated, [each for each in axes if each[0].length == samples])

    def load(start: int, stop: int) -> Array:
        block = np.empty((len(signals), stop - start))
        for row, column in zip(block, signals, strict=True):
            loaded = column.load(start, stop)
            np.concatenate(loaded if isinstance(loaded, list) else [loaded], out=row)
        return block

    header = Header(
        channels=channels,
        samples=samples,
        sample_rate=timing.rate,
        rpm=rpm,
        rate_doubt=timing.doubt,
        time_fault=time_fault,
    )
    return Recording(path, header, load)


def cycles(values: Sequence[Hashable]) -> bool:
    """Whether a few values follow each other over and over, as a long table's channels do."""
    period = len(set(values))
    return 1 < period <= len(values) // 3 and list(values[period:]) == list(values[:-period])


def _require_one_recording(
    path: Path, channels: Sequence[Channel], signals: Sequence[Column]
) -> None:
    kinds: dict[tuple[int, float | None], list[Channel]] = {}
    for channel, column in zip(channels, signals, strict=True):
        kinds.setdefault((column.length, column.timing.rate), []).append(channel)
    lengths, rates = {length for length, _ in kinds}, [rate for _, rate in kinds if rate]
    if len(lengths) > 1 or (rates and max(rates) > 1.001 * min(rates)):
        *others, last = kinds.values()
        start = last[-1].name[:4]
        shared = any(each.name.startswith(start) for group in others for each in group)
        raise InputError(
            f"{path}: its variables ({'; '.join(map(listed, [*kinds.values()][:6]))}) have "
            f"different {f'lengths {sorted(lengths)}' if len(lengths) > 1 else 'sample rates'}, so "
            "they are not one recording. Choose some with a pattern such as "
            f"'{last[0].name if shared else f'{start}*'}', in the manifest's channels column or "
            "with --channels."
        )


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
