"""The sample rate that a file states in a named field, whatever its format."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from fedfault.signals import units

_RATE = re.compile(
    r"(?:fs|sr|srate|sfreq|rate|(?:scan|data|acquisition|acq)rate|abtast(?:rate|frequenz)"
    r"|sampl(?:e|ing)(?:rate|freq(?:uency)?)|samplespersec(?:ond)?)(?:in)?(?P<unit>k?hz)?"
)
_STEP = re.compile(
    r"(?:dt|delta[tx]|timestep|tinterval|[xt]increment|sampl(?:e|ing)(?:interval|period))"
    r"(?:in)?(?P<unit>[mun]?s)?"
)
_QUANTITY = re.compile(
    r"(?P<number>\d[\d.,]*(?:e[-+]?\d+)?)\s*[\[(]?(?P<unit>[a-z\u00b5/]*)[\])]?", re.I
)
_ENTRY = re.compile(r"[#%\s\"]*(?P<name>[^\W\d][^:=\t;,|\d\"]*)[:=\t;,|\s\"]+(?P<value>\d.*)")
_PER_SECOND = {
    "s/s": "hz",
    "sps": "hz",
    "samples/s": "hz",
    "1/s": "hz",
    "ks/s": "khz",
    "ksps": "khz",
}


@dataclass(frozen=True)
class Timing:
    """A sample rate, or why there is none."""

    rate: float | None = None
    doubt: str | None = None


UNSTATED = Timing()


def rounded(rate: float) -> float:
    """Steps are stored with few digits, and rates are mostly whole."""
    return float(round(rate) if abs(rate - round(rate)) < 1e-4 * rate else f"{rate:.6g}")


def stated_timing(fields: Iterable[tuple[str, object]]) -> Timing:
    """`fields` are names with numbers or text. Of a dotted name, the last part counts."""
    rates, vague = set[float](), set[float]()
    for name, value in fields:
        bare, unit = units.split_unit(
            name.rsplit(".")[-1].strip().replace("(", "[").replace(")", "]")
        )
        key = re.sub(r"[\s_-]+", "", bare).lower()
        if not (found := _RATE.fullmatch(key) or _STEP.fullmatch(key)):
            continue
        if isinstance(value, str | bytes):
            text = value if isinstance(value, str) else value.decode(errors="replace")
            if not (quantity := _QUANTITY.fullmatch(text.strip(" ,"))):
                continue
            # It may be repeated for each channel.
            value, unit = (
                re.sub(r"^([\d.]{3,})(,\1)+$", r"\1", quantity["number"]),
                quantity["unit"] or unit,
            )
            whole = (unit or found["unit"] or "hz").lower() in ("hz", "s/s", "sps")
            if whole and found.re is _RATE and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", value):
                return Timing(doubt=f"the stated '{value}' may have decimals or thousands")
        with suppress(ValueError):
            number, unit = float(str(value).replace(",", ".")), unit or found["unit"]
            if rate := _in_hertz(number, unit, step=found.re is _STEP):
                (vague if key == "rate" else rates).add(rate)
    rates = rates or {rate for rate in vague if rate >= 100}  # a low one may be the shaft's
    if rates and max(rates) > 1.001 * min(rates):
        return Timing(doubt=f"it states both {min(rates):g} Hz and {max(rates):g} Hz")
    return Timing(min(rates, key=lambda rate: len(repr(rate)), default=None))


def first_timing(*sources: Iterable[tuple[str, object]]) -> Timing:
    """From the first of these sets of fields that says anything."""
    return next((each for each in map(stated_timing, sources) if each != UNSTATED), UNSTATED)


def entries_in(preamble: Iterable[str]) -> list[tuple[str, str]]:
    """Those such as `Sample rate: 25.6 kHz`, also several in a line."""
    parts = (
        part for line in preamble for part in re.split(r"[,;]\s*(?=[^\W\d][^,;:=]*[:=])", line)
    )
    found = filter(None, map(_ENTRY.match, parts))
    # A unit may stand in the next cell.
    return [(each["name"], re.sub(r'[\t;|"]+|,(?!\d)', " ", each["value"])) for each in found]


def _in_hertz(number: float, unit: str | None, step: bool) -> float | None:
    if not 1e-12 < number < 1e12:
        return None
    if step:  # a step of 1 is what loggers write when they have no clock
        seconds = units.factor(unit or "s", "s") if unit or number < 1 else None
        return rounded(1 / (number * seconds)) if seconds else None
    if unit in ("MHz", "MS/s"):
        return number * 1e6
    hertz = units.factor(_PER_SECOND.get((unit or "").lower(), unit or "hz"), "hz")
    return number * hertz if hertz else None
