"""A recording from columns of numbers: tells signals from time and index columns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals import units
from fedfault.signals.channels import listed, select
from fedfault.signals.recording import BLOCK_VALUES, MAX_CHANNELS, Channel, Header, Recording

_TIME_NAME = re.compile(
    r"(?:(?:elapsed|relative|rel|sample)[ _]?)?"
    r"(?:time(?:[ _]?stamps?)?|times|zeit|temps|tiempo|tempo|(?P<short>t)|(?=seconds$))"
    r"(?:[ _/]*(?:in )?(?P<unit>s|sec|seconds|ms|us|\u00b5s|ns))?",
    re.IGNORECASE,
)
_INDEX_NAME = re.compile(r"index|idx|unnamed: \d+|#|row|nr?\.?|no\.?|sample(?:[ _]?no\.?)?", re.I)
_AXIS_SAMPLES = 4096


@dataclass(frozen=True)
class Column:
    name: str | None
    unit: str | None
    length: int
    load: Callable[[int, int], Array]

    def head(self) -> Array:
        return np.asarray(self.load(0, min(self.length, _AXIS_SAMPLES)), np.float64)

    def last(self) -> float:
        return float(self.load(self.length - 1, self.length)[0])


def require_few_channels(count: int, path: Path) -> None:
    if count > MAX_CHANNELS:
        raise InputError(
            f"{path}: has {count} columns, and the limit is {MAX_CHANNELS}. "
            "Save one row per sample and one column per channel."
        )


def from_columns(
    path: Path,
    columns: Sequence[Column],
    patterns: Sequence[str],
    sample_rate: float | None = None,
    rpm: float | None = None,
) -> Recording:
    signals: list[Column] = []
    doubt = None
    for column in columns:
        if len(columns) == 1 or not _is_axis(column, leading=not signals):
            signals.append(column)
        elif units.quantity(column.unit) == "frequency":
            raise InputError(f"{path}: holds a spectrum, not a waveform. Export the time signal.")
        elif sample_rate is None:
            sample_rate, doubt = _rate(column)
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
    if len(lengths := sorted({column.length for column in signals})) > 1:
        raise InputError(
            f"{path}: its variables ({listed(channels)}) have different lengths {lengths}, so they "
            "are not one recording. Choose some with a pattern such as "
            f"'{channels[-1].name[:4]}*', in the manifest's channels column or with --channels."
        )
    header = Header(
        channels=channels, samples=lengths[0], sample_rate=sample_rate, rpm=rpm, rate_doubt=doubt
    )
    return Recording(
        path, header, lambda start, stop: np.stack([each.load(start, stop) for each in signals])
    )


def _is_axis(column: Column, leading: bool) -> bool:
    """Whether a column counts time or rows, by its name or, before all signals, by its values."""
    time_name = _TIME_NAME.fullmatch(column.name or "")
    if (time_name and not time_name["short"]) or units.quantity(column.unit) == "time":
        return True
    suggestive = time_name or _INDEX_NAME.fullmatch(column.name or "")
    if not (leading or suggestive):
        return False
    head = column.head()
    with np.errstate(all="ignore"):
        steps = np.diff(head)
        if not ((steps >= 0).all() and steps.any()):
            return False
        # A signal may rise for a while too, but not in a straight line up to its last sample.
        straight = np.abs(head - np.linspace(head[0], head[-1], len(head))).max()
        onward = (column.last() - head[0]) / (column.length - 1) > steps.mean() / 2
    return bool(suggestive or (len(head) >= 8 and onward and straight < 0.05 * steps.sum()))


def _rate(axis: Column) -> tuple[float | None, str | None]:
    """The sample rate that an axis gives, or why a time axis gives none."""
    time_name = _TIME_NAME.fullmatch(axis.name or "")
    unit = axis.unit or (time_name["unit"] if time_name else None)
    if axis.length < 2 or (axis.name and not time_name and units.quantity(unit) != "time"):
        return None, None
    head = axis.head()
    if unit is None and (head == np.round(head)).all():
        return None, "its time column holds whole numbers of no stated unit" if time_name else None
    seconds = units.factor(unit or "s", "s")
    if seconds is None:
        return None, f"its time column is in the unknown unit '{unit}'"
    step = (axis.last() - head[0]) / (axis.length - 1)
    steps = np.diff(head)
    # Times printed with few digits stand still and then jump by their last digit.
    longest = 2.5 * max(step, steps[steps > 0].min(initial=np.inf) if steps.any() else 0)
    for start in range(0, axis.length - 1, BLOCK_VALUES):
        times = np.asarray(axis.load(start, min(start + BLOCK_VALUES + 1, axis.length)), np.float64)
        steps = np.diff(times)
        if len(jumps := np.flatnonzero(~((steps >= 0) & (steps <= longest)))):
            return None, f"its time column jumps after sample {start + jumps[0] + 1}"
    if not step > 0:
        return None, "its time column stands still"
    rate = 1 / (step * seconds)
    return float(round(rate) if abs(rate - round(rate)) < 1e-4 * rate else f"{rate:.6g}"), None
