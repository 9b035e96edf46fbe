"""A recording from named arrays, as MAT and NPZ files hold them."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals.readers.columns import Column, from_columns, require_few_channels
from fedfault.signals.recording import Recording
from fedfault.signals.units import split_unit

# Called anew for every block, so that a memory map's pages do not pile up.
Variable = Callable[[], Array]

_RATE_NAME = re.compile(r"(?:.*\.)?(?:fs|sr|rate|sampl(?:e|ing)_?(?:rate|freq(?:uency)?))", re.I)
_RPM_NAME = re.compile(r".*rpm", re.I)
_LEAST_SAMPLES = 16  # beside a longer array, a shorter one is a setting and no signal


def from_variables(
    path: Path, variables: Mapping[str, Variable], patterns: Sequence[str]
) -> Recording:
    scalars: dict[str, float] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    for name, variable in variables.items():
        array = variable()
        if array.dtype.kind == "c":
            raise InputError(f"{path}: holds complex numbers. Export the time signal.")
        if array.dtype.kind in "fiu" and array.size == 1:
            scalars[name] = float(array.item())
        elif array.dtype.kind in "fiu" and array.size:
            shapes[name] = array.squeeze().shape
    signals = [name for name in shapes if max(shapes[name]) >= _LEAST_SAMPLES] or list(shapes)
    columns = []
    for name in signals:
        alone = sum(len(shapes[other]) > 1 for other in signals) == 1
        columns += _columns(path, name, variables[name], shapes[name], alone)
    return from_columns(
        path, columns, patterns, _stated(scalars, _RATE_NAME), _stated(scalars, _RPM_NAME)
    )


def _columns(
    path: Path, name: str, variable: Variable, shape: tuple[int, ...], only_matrix: bool
) -> list[Column]:
    if len(shape) > 2:
        raise InputError(
            f"{path}: the array {name} has shape {shape}. "
            "Save each recording as one array of samples by channels."
        )

    def load(position: int, start: int, stop: int) -> Array:
        array = variable().squeeze()
        # Time is the longer axis.
        table = array[:, None] if array.ndim == 1 else array if shape[0] >= shape[1] else array.T
        return table[start:stop, position]

    if len(shape) == 1:
        return [Column(*split_unit(name), shape[0], partial(load, 0))]
    require_few_channels(min(shape), path)
    return [
        Column(None if only_matrix else f"{name}_{i + 1}", None, max(shape), partial(load, i))
        for i in range(min(shape))
    ]


def _stated(scalars: Mapping[str, float], name_pattern: re.Pattern[str]) -> float | None:
    """The positive value that the variables of such a name agree on."""
    values = {value for name, value in scalars.items() if name_pattern.fullmatch(name)}
    return next((value for value in values if len(values) == 1 and 0 < value < 1e12), None)
