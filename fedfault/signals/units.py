"""The physical units that files state, and the factors between them."""

import re

_UNITS: dict[str, dict[str, float]] = {
    "acceleration": {
        "m/s2": 1, "m/sec2": 1, "m/s/s": 1, "mm/s2": 1e-3, "cm/s2": 1e-2, "in/s2": 0.0254,
        "g": 9.80665, "gs": 9.80665, "g's": 9.80665, "mg": 9.80665e-3,
    },
    "velocity": {"m/s": 1, "mm/s": 1e-3, "um/s": 1e-6, "in/s": 0.0254, "ips": 0.0254},
    "displacement": {"m": 1, "mm": 1e-3, "um": 1e-6, "mil": 2.54e-5, "mils": 2.54e-5},
    "current": {"a": 1, "amp": 1, "amps": 1, "ma": 1e-3, "ua": 1e-6, "ka": 1e3},
    "voltage": {"v": 1, "volt": 1, "volts": 1, "mv": 1e-3, "uv": 1e-6, "kv": 1e3},
    "charge": {"pc": 1e-12, "nc": 1e-9},
    "pressure": {"pa": 1, "kpa": 1e3, "bar": 1e5},
    "force": {"n": 1, "newtons": 1, "kn": 1e3},
    "torque": {"nm": 1},
    "time": {
        "s": 1, "sec": 1, "secs": 1, "seconds": 1, "min": 60,
        "second": 1, "minutes": 60, "ms": 1e-3, "msec": 1e-3, "milliseconds": 1e-3,
        "us": 1e-6, "usec": 1e-6, "microseconds": 1e-6, "ns": 1e-9,
    },
    "frequency": {"hz": 1, "khz": 1e3, "rpm": 1 / 60, "1/min": 1 / 60, "cpm": 1 / 60},
}  # fmt: skip
_SPELLING = str.maketrans({"²": "2", "^": "", " ": "", "\u00b5": "u", "\u03bc": "u"})
_BRACKETED = re.compile(r"(.*?)\s*(?:\[([^\[\]]*)\]|\(([^()]*)\))")


def _spelt(unit: str) -> str:
    return unit.translate(_SPELLING).lower()


def quantity(unit: str | None) -> str | None:
    """What a unit measures, if it is one we know."""
    return next((name for name, units in _UNITS.items() if _spelt(unit or "") in units), None)


def factor(source: str, target: str) -> float | None:
    """What turns values in `source` into `target`; None if they do not convert."""
    if _spelt(source) == _spelt(target):
        return 1.0
    measured = quantity(source)
    if measured is None or measured != quantity(target):
        return None
    return _UNITS[measured][_spelt(source)] / _UNITS[measured][_spelt(target)]


def split_unit(heading: str) -> tuple[str, str | None]:
    """Part `acc x [g]` into name and unit. Round brackets count only around a known unit."""
    if match := _BRACKETED.fullmatch(heading):
        name, square, rounded = match.groups()
        if square and not square.isdigit():
            return name, square.strip()
        if quantity(rounded):
            return name, rounded.strip()
    return heading, None
