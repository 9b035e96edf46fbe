"""Which of a file's channels are which of the model's."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from fedfault.errors import InputError
from fedfault.signals import units
from fedfault.signals.recording import Channel

_SERIAL_NUMBER = re.compile(r"^[A-Za-z]{0,2}\d{2,}[_.](?=.)")  # the X118_ of X118_DE_time


def listed(channels: Sequence[Channel]) -> str:
    names = ", ".join(channel.name for channel in channels[:12])
    return names + (", ..." if len(channels) > 12 else "")


def name_key(name: str) -> str:
    """A name less the case and the separators in which people's spellings differ."""
    return re.sub(r"[\s_]+", "", name).casefold()


def matches(name: str, pattern: str) -> bool:
    spellings = (name_key(name), name_key(_SERIAL_NUMBER.sub("", name)))
    wanted = name_key(pattern)
    return any(spelt == wanted or fnmatchcase(spelt, wanted) for spelt in spellings)


def select(channels: Sequence[Channel], patterns: Sequence[str], source: object) -> list[int]:
    """The positions of the channels that match, in the patterns' order; all, without patterns."""
    chosen: dict[int, None] = {}
    for pattern in patterns:
        found = [index for index, each in enumerate(channels) if matches(each.name, pattern)]
        if not found:
            raise InputError(
                f"{source}: no channel matches '{pattern}'. It has {listed(channels)}. "
                "Change the channels setting, or use a recording that has that channel."
            )
        chosen |= dict.fromkeys(found)
    return list(chosen or range(len(channels)))


def comparable(channels: Sequence[Channel], patterns: Sequence[str]) -> list[Channel]:
    """The channels under the names by which files are compared."""
    names = [_SERIAL_NUMBER.sub("", channel.name) for channel in channels]
    if len(set(names)) < len(names):  # the numbers tell sensors apart, so they are no serials
        names = [channel.name for channel in channels]
    for pattern in patterns:
        # A pattern that singles out a channel names it, so that sites may call it differently.
        found = [index for index, each in enumerate(channels) if matches(each.name, pattern)]
        if len(found) == 1:
            names[found[0]] = pattern
    return [
        channel.model_copy(update={"name": name})
        for channel, name in zip(channels, names, strict=True)
    ]


def align(
    found: Sequence[Channel], wanted: Sequence[Channel], source: object
) -> tuple[list[int], list[float]]:
    """For each wanted channel, its position in `found` and the gain to the wanted unit."""
    keys, sought = ([name_key(channel.name) for channel in each] for each in (found, wanted))
    if not set(sought) <= set(keys):
        keys, sought = _telling_parts(keys), _telling_parts(sought)
    by_name = all(channel.named for channel in (*found, *wanted))
    if by_name and all(keys.count(key) == 1 for key in sought):
        positions = [keys.index(key) for key in sought]
    elif len(found) == len(wanted) and (not by_name or len(found) == 1):
        positions = list(range(len(found)))
    elif len(found) == len(wanted):
        raise InputError(
            f"{source}: its channels are named {listed(found)}, and those it must match are named "
            f"{listed(wanted)}. Rename them, or leave the names out to match them by position."
        )
    else:
        raise InputError(
            f"{source}: has {len(found)} channel(s) ({listed(found)}), but the model takes "
            f"{len(wanted)} ({listed(wanted)}). Choose the same ones with --channels or the "
            "manifest's channels column, or train on those that all files share."
        )
    return positions, [
        _gain(found[position], channel, source)
        for position, channel in zip(positions, wanted, strict=True)
    ]


def _telling_parts(names: list[str]) -> list[str]:
    """Of `run3.Ia.1` and `run3.Ib.1`, just `Ia` and `Ib`: the rest says which recording it is."""
    parts = [name.split(".") for name in names]
    if len(names) < 2 or len({len(each) for each in parts}) > 1:
        return names
    telling = [column for column in zip(*parts, strict=True) if len(set(column)) > 1]
    return [".".join(each) for each in zip(*telling, strict=True)] or names


def _gain(found: Channel, wanted: Channel, source: object) -> float:
    if found.unit is None or wanted.unit is None:
        return 1.0
    gain = units.factor(found.unit, wanted.unit)
    if gain is None:
        raise InputError(
            f"{source}: channel {found.name} is in {found.unit}, which does not convert to the "
            f"model's {wanted.unit}. Export it in {wanted.unit}."
        )
    return gain
