"""A recording from named arrays, as MAT, HDF5 and NPZ files hold them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals.channels import matches
from fedfault.signals.readers import reporting_damage
from fedfault.signals.readers.columns import from_columns
from fedfault.signals.readers.fields import Timing, first_timing, stated_timing
from fedfault.signals.readers.limits import MAX_CHANNELS, require_few_channels
from fedfault.signals.readers.time_axis import Column
from fedfault.signals.recording import Recording
from fedfault.signals.units import split_unit

_RPM_NAME = re.compile(r".*rpm", re.I)
LEAST_SAMPLES = 16  # beside a longer array, a shorter one is a setting and no signal


@dataclass(frozen=True)
class Variable:
    shape: tuple[int, ...]
    kind: str  # of its dtype
    take: Callable[[tuple[int | slice, ...]], Any]
    attributes: Mapping[str, object] = field(default_factory=dict)  # with lower-case names

    @classmethod
    def of(cls, array: Array) -> Variable:
        return cls(array.shape, array.dtype.kind, array.__getitem__)

    @property
    def axes(self) -> list[int]:
        """Those of more than one value."""
        return [axis for axis, size in enumerate(self.shape) if size > 1]


def from_variables(
    path: Path,
    variables: Mapping[str, Variable],
    patterns: Sequence[str],
    attributes: Sequence[tuple[str, object]] = (),
) -> Recording:
    numbers = {name: v for name, v in variables.items() if v.kind in "fiu" and all(v.shape)}
    scalars = {
        name: float(v.take((0,) * len(v.shape))) for name, v in numbers.items() if not v.axes
    }
    arrays = {name: each for name, each in numbers.items() if each.axes}
    signals = {name: v for name, v in arrays.items() if max(v.shape) >= LEAST_SAMPLES} or arrays
    if not signals and any(each.kind == "c" for each in variables.values()):
        raise InputError(f"{path}: holds complex numbers. Export the time signal.")
    alone = sum(len(each.axes) > 1 for each in signals.values()) == 1
    by_parent: dict[str, list[tuple[str, object]]] = {}
    for name, value in scalars.items():
        by_parent.setdefault(name.rpartition(".")[0], []).append((name, value))
    columns = []
    for name, variable in signals.items():
        unfit = len(variable.axes) > 2 or sorted((1, *variable.shape))[-2] > MAX_CHANNELS
        if unfit and patterns and not any(matches(name, each) for each in patterns):
            continue
        # What stands beside an array says more of it than what stands elsewhere in the file.
        timing = first_timing(
            variable.attributes.items(), by_parent.get(name.rpartition(".")[0], ())
        )
        columns += _columns(path, name, variable, timing, alone)
    speeds = {value for name, value in scalars.items() if _RPM_NAME.fullmatch(name)}
    rpm = next((value for value in speeds if len(speeds) == 1 and 0 < value < 1e12), None)
    return from_columns(
        path, columns, patterns, stated_timing([*scalars.items(), *attributes]), rpm
    )


def _columns(
    path: Path, name: str, variable: Variable, timing: Timing, only_matrix: bool
) -> list[Column]:
    axes, shape = variable.axes, variable.shape
    if len(axes) > 2:
        raise InputError(
            f"{path}: the array {name} has shape {shape}. "
            "Save each recording as one array of samples by channels."
        )
    time = max(axes, key=lambda axis: shape[axis])
    width = prod(shape) // shape[time]
    packing: Any = (
        variable.attributes.get("scale_factor", 1),
        variable.attributes.get("add_offset", 0),
    )

    @lru_cache(maxsize=1 if width > 1 else 0)  # each channel asks for the same block
    def block(start: int, stop: int) -> Array:
        index = [slice(None) if axis in axes else 0 for axis in range(len(shape))]
        index[time] = slice(start, stop)
        with reporting_damage(path):
            values = np.asarray(variable.take(tuple(index)))
            if packing != (1, 0):
                values = values * np.float64(packing[0]) + np.float64(packing[1])
        return values.reshape(stop - start, -1) if time == axes[0] else values.T

    def load(position: int, start: int, stop: int) -> Array:
        return block(start, stop)[:, position]

    stated = [variable.attributes.get(key) for key in ("units", "unit")]
    unit = next((each for each in stated if isinstance(each, str) and each), None)
    if width == 1:
        name, bracketed = split_unit(name)
        return [Column(name, unit or bracketed, shape[time], partial(load, 0), timing)]
    require_few_channels(width, path)
    listed = (variable.attributes.get(key) for key in ("channel_names", "channels", "columns"))
    names = next((each for each in listed if isinstance(each, list) and len(each) == width), None)
    names = names or [None if only_matrix else f"{name}_{i + 1}" for i in range(width)]
    each_unit = next(
        (each for each in stated if isinstance(each, list) and len(each) == width), [unit] * width
    )
    return [
        Column(names[i], each_unit[i], shape[time], partial(load, i), timing) for i in range(width)
    ]
