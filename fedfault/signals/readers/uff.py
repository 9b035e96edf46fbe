"""Universal File Format, data set 58, as text or binary. The file is loaded whole."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyuff

from fedfault.errors import InputError
from fedfault.signals import units
from fedfault.signals.readers import reporting_damage
from fedfault.signals.readers.columns import SPECTRUM, from_columns
from fedfault.signals.readers.fields import stated_timing
from fedfault.signals.readers.limits import MAX_LOADED, require
from fedfault.signals.readers.time_axis import Column
from fedfault.signals.recording import Recording

Function = dict[str, Any]  # a data set 58, as pyuff gives it

_UNKNOWN, _TIME_RESPONSE = 0, 1  # kinds of function
_FREQUENCY = 18  # a kind of abscissa
_DIRECTIONS = dict(enumerate(["X", "Y", "Z", "RX", "RY", "RZ"], 1))


def read(path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    size, most = path.stat().st_size, MAX_LOADED // 4  # pyuff needs several times the file's size
    require(size <= most, path, f"has {size:,} bytes, and the limit is {most:,}")
    with reporting_damage(path), path.open("rb") as raw:
        raw.seek(max(size - 512, 0))
        if (
            not raw.read().rstrip(b" \r\n\0\x1a").endswith(b"    -1")
        ):  # pyuff would pass over the set
            raise EOFError("its last data set has no end")
        file = pyuff.UFF(str(path))
        functions = [
            file.read_datasets(n) for n, kind in enumerate(file.get_dataset_types()) if kind == 58
        ]
        waveforms = [each for each in functions if _is_waveform(each)]
        if functions and not waveforms:
            raise InputError(f"{path}: {SPECTRUM}")
        columns = [
            c
            for each, name in zip(waveforms, _names(waveforms), strict=True)
            for c in _columns(each, name)
        ]
    return from_columns(path, columns, patterns)


def _is_waveform(function: Function) -> bool:
    over_frequency = function.get("abscissa_spec_data_type") == _FREQUENCY or (
        units.quantity(_text(function, "abscissa_axis_units_lab")) == "frequency"
    )
    real = function["data"].dtype.kind == "f"
    return real and function["func_type"] in (_UNKNOWN, _TIME_RESPONSE) and not over_frequency


def _text(function: Function, key: str) -> str:
    text = str(function.get(key) or "").strip()
    return "" if text.upper() == "NONE" else text


def _names(functions: Sequence[Function]) -> Sequence[str | None]:
    """By the first field that tells them all apart."""

    def point(each: Function) -> str:
        direction = _DIRECTIONS.get(abs(each.get("rsp_dir", 0)), "")
        return " ".join(
            filter(None, [_text(each, "rsp_ent_name"), _text(each, "rsp_node"), direction])
        )

    keys = ("rsp_ent_name", "id1", "ordinate_axis_lab")
    named, *others = ([_text(each, key) for each in functions] for key in keys)
    for names in (named, [*map(point, functions)], *others):
        if all(names) and len(set(names)) == len(names):
            return names
    return [None] * len(functions)


def _columns(function: Function, name: str | None) -> list[Column]:
    count, values, times = function["num_pts"], function["data"], function["x"]
    if len(values) < count:
        raise EOFError(f"a data set has {len(values)} of its {count} samples")
    unit, axis = (
        _text(function, "ordinate_axis_units_lab"),
        _text(function, "abscissa_axis_units_lab"),
    )
    axis = axis if units.quantity(axis) == "time" else "s"
    even = bool(function["abscissa_spacing"])
    timing = stated_timing([(f"dt [{axis}]", function["abscissa_inc"])] if even else [])
    signal = Column(name, unit or None, count, lambda start, stop: values[start:stop], timing)
    clock = Column("time", axis, count, lambda start, stop: times[start:stop])
    return [signal] if even else [clock, signal]
