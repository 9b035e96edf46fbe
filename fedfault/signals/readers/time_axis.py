"""Columns that count time or rows: how they are known, and the rate that they give."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fedfault.codec import Array
from fedfault.signals import units
from fedfault.signals.readers.fields import UNSTATED, Timing, rounded
from fedfault.signals.recording import BLOCK_VALUES

_TIME_NAME = re.compile(
    r"(?:.*\.)?(?:(?:elapsed|relative|rel|sample|unix|epoch|date)[ _]?)?"
    r"(?:time(?:[ _]?(?:stamps?|axis|vector))?|times|zeit|temps|tiempo|tempo|x_value|tout"
    r"|(?P<short>ts?)|(?=seconds?$))"
    r"(?:[ _/]*(?:in )?(?P<unit>s|secs?|seconds?|ms|msec|us|\u00b5s|ns))?",
    re.IGNORECASE,
)
_SURE_INDEX_NAME = re.compile(r"(?:.*\.)?(?:index|idx|unnamed: \d+|__index_level_\d+__)", re.I)
_INDEX_NAME = re.compile(
    r"id|#|row|nr?\.?|no\.?|count(?:er)?|points?|scan"
    r"|samples?(?:[ _]?(?:no\.?|number|index|id))?",
    re.IGNORECASE,
)
_AXIS_SAMPLES = 4096
_EPOCH_UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
HALF_A_DAY = 43_200.0  # seconds after which a clock's time comes round, with or without AM and PM


@dataclass(frozen=True)
class Column:
    name: str | None
    unit: str | None
    length: int
    load: Callable[[int, int], Array | list[Array]]  # whole, or in pieces
    timing: Timing = UNSTATED  # what the file states of this column alone
    clock: bool = False  # it holds times of day

    def values(self, start: int, stop: int) -> Array:
        loaded = self.load(start, stop)
        return np.asarray(np.concatenate(loaded) if isinstance(loaded, list) else loaded)

    def head(self) -> Array:
        return self.values(0, min(self.length, _AXIS_SAMPLES)).astype(np.float64)


def is_named_axis(column: Column, timed: bool = False) -> bool:
    """Whether its name leaves no doubt."""
    time_name = _TIME_NAME.fullmatch(column.name or "")
    counts = not timed and _SURE_INDEX_NAME.fullmatch(column.name or "")
    return bool(counts or (time_name and (timed or not time_name["short"])))


def is_axis(column: Column, leading: bool) -> bool:
    """Whether a column counts time or rows, by its name or by its values."""
    # S is also the name of a phase, as in I(S).
    if is_named_axis(column) or (units.quantity(column.unit) == "time" and column.unit != "S"):
        return True
    suggestive = _TIME_NAME.fullmatch(column.name or "") or _INDEX_NAME.fullmatch(column.name or "")
    if not (leading or suggestive) and column.timing.rate:
        return False
    head = column.head()
    with np.errstate(all="ignore"):
        steps = np.diff(head)
        if len(head) >= 32 and (steps == 1).mean() > 0.9:  # a counter that starts again
            return True
        if not ((steps >= 0).all() and steps.any()):
            return False
        if suggestive or len(head) < 8:
            return bool(suggestive)
        # A signal may rise for a while too, but not in a straight line up to its last sample.
        line = np.linspace(head[0], head[-1], len(head))
        crooked = abs(head - line).max() / steps.sum()
        last = float(column.values(column.length - 1, column.length)[0])
        onward = (last - head[0]) / (column.length - 1) > steps.mean() / 2
        # Among the signals it takes more: a ruler's straightness, or that it never stands still.
        sure = crooked < 1e-3 or (len(head) >= 64 and (steps > 0).all() and crooked < 0.3)
    return bool(onward and (sure or (leading and crooked < 0.05)))


def timing_of(axis: Column, leading: bool) -> tuple[Timing, str | None]:
    """The rate that an axis gives, and where its steps are not even."""
    time_name = _TIME_NAME.fullmatch(axis.name or "")
    unit = axis.unit or (time_name["unit"] if time_name else None)
    timed = time_name or units.quantity(unit) == "time"
    if axis.length < 2 or not (timed or (leading and not axis.name)):
        return Timing(), None
    step = sum(float(steps.sum()) for steps in _steps(axis)) / (axis.length - 1)
    if fault := _fault(axis, step):
        return Timing(doubt=fault), fault
    if not step:
        return Timing(doubt="its time column stands still"), None
    head = axis.head()
    if unit is None and (head == np.round(head)).all():  # unless they count from 1970
        unit = next((u for u, k in _EPOCH_UNITS.items() if 9e8 < head[0] / k < 4e9), None)
        if unit is None:
            return Timing(
                doubt="its time column holds whole numbers of no stated unit" if timed else None
            ), None
    if unit is None and 2e4 < head[0] < 1e6 and step < 1e-6:
        return Timing(doubt="its time column may count days, as spreadsheets and MATLAB do"), None
    if (seconds := units.factor(unit or "s", "s")) is None:
        return Timing(doubt=f"its time column is in the unknown unit '{unit}'"), None
    if not (step := _between_ticks(axis, step)) > 0:
        return Timing(doubt="its time column is too coarse"), None
    return Timing(rounded(1 / (step * seconds))), None


def _steps(axis: Column) -> Iterator[Array]:
    for start in range(0, axis.length - 1, BLOCK_VALUES):
        times = axis.values(start, min(start + BLOCK_VALUES + 1, axis.length))
        with np.errstate(all="ignore"):
            steps: Array = np.diff(
                times.astype(np.int64 if times.dtype.kind in "iu" else np.float64)
            )
            yield (steps + HALF_A_DAY / 2) % HALF_A_DAY - HALF_A_DAY / 2 if axis.clock else steps


def _fault(axis: Column, step: float) -> str | None:
    uneven = False
    for number, steps in enumerate(_steps(axis)):
        usual, rises = float(np.median(steps)), steps[steps > 0]
        if usual > 0 and np.count_nonzero(abs(steps - usual) > usual / 4) <= max(
            1, len(steps) / 100
        ):
            longest, slack = 1.5 * usual, 0.01 * steps.sum()
        else:  # times with few digits stand still and then tick, and a computer's clock jitters
            tick = np.quantile(rises, 0.9, method="lower") if len(rises) else 0
            longest = 5 * tick if tick < 3 * step else 1.5 * tick
            slack = 2 * max(tick, step) + 1e-3 * steps.sum()
        if len(jumps := np.flatnonzero(~((steps >= 0) & (steps <= longest)))):
            return f"its time column jumps after sample {number * BLOCK_VALUES + jumps[0] + 1}"
        uneven |= len(rises) > 0 and bool(np.ptp(np.cumsum(steps - step)) > slack)
    return "its time column has uneven steps" if uneven else None


def _between_ticks(axis: Column, step: float) -> float:
    """The step of a coarse clock, whose first and last tick the recording holds only in part."""
    if np.count_nonzero(np.diff(head := axis.head())) > len(head) / 2:
        return step
    places, sizes = [], []
    for number, steps in enumerate(_steps(axis)):
        places += (number * BLOCK_VALUES + np.flatnonzero(steps)).tolist()
        sizes += steps[steps > 0].tolist()
    return sum(sizes[1:]) / (places[-1] - places[0]) if len(places) > 1 else np.nan
