"""Which windows of a site are held out, such that none shares a machine or a sample with training.

Each class is split at the coarsest level that it allows: by group, by recording, or in time.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from hashlib import sha256
from typing import Literal

import numpy as np

from fedfault.codec import Array

SplitKind = Literal["manifest", "group", "recording", "time", "none"]
GAP_WINDOWS = 0.25  # between the two sides of a recording that is split in time


class Role(IntEnum):
    TRAIN = 0
    HELD_OUT = 1
    GAP = 2  # too near the held-out part for validation; a final refit uses it


@dataclass(frozen=True)
class Part:
    """A manifest row, as far as splitting cares."""

    label: str
    recording: str  # a digest of the content, so that copies of a file stay together
    group: str
    validation: bool  # marked so in the manifest
    starts: Array  # of its windows, in samples from the file's beginning


def split(
    parts: Sequence[Part], window: int, share: float, seed: int
) -> tuple[list[Array], dict[str, SplitKind]]:
    """The role of each window of each part, and how each class was split."""
    roles = [np.full(len(part.starts), Role.TRAIN, np.int8) for part in parts]
    kinds: dict[str, SplitKind] = {}

    def hold_out(numbers: Sequence[int], kind: SplitKind) -> None:
        for number in numbers:
            roles[number][:] = Role.HELD_OUT
            kinds.setdefault(parts[number].label, kind)

    hold_out([number for number, part in enumerate(parts) if part.validation], "manifest")
    if share > 0:
        for kind in ("group", "recording") if any(p.group for p in parts) else ("recording",):
            open_parts = {n: part for n, part in enumerate(parts) if part.label not in kinds}
            hold_out(_choose(open_parts, kind == "group", share, seed), kind)
    for label in sorted({part.label for part in parts} - kinds.keys()):
        numbers = [number for number, part in enumerate(parts) if part.label == label]
        in_time = share > 0 and _split_in_time(parts, numbers, roles, window, share)
        kinds[label] = "time" if in_time else "none"
    return roles, kinds


def _choose(parts: dict[int, Part], by_group: bool, share: float, seed: int) -> list[int]:
    """Whole units to hold out: about `share` of each class's, and never its last."""
    grouped = {part.recording: part.group for part in parts.values() if part.group and by_group}
    units: dict[str, list[int]] = {}
    for number, part in parts.items():
        units.setdefault(grouped.get(part.recording, part.recording), []).append(number)
    labels = {unit: {parts[number].label for number in units[unit]} for unit in units}
    total = Counter(label for unit in units for label in labels[unit])
    held: Counter[str] = Counter()
    chosen = []
    for unit in sorted(units, key=lambda unit: sha256(f"{seed}/{unit}".encode()).digest()):
        wanted = any(held[label] < max(1, round(share * total[label])) for label in labels[unit])
        if wanted and all(held[label] + 1 < total[label] for label in labels[unit]):
            held.update(labels[unit])
            chosen += units[unit]
    return chosen


def _split_in_time(
    parts: Sequence[Part], numbers: list[int], roles: list[Array], window: int, share: float
) -> bool:
    """Hold out the end of each of a class's recordings that is long enough."""
    recordings: dict[str, list[int]] = {}
    for number in numbers:
        recordings.setdefault(parts[number].recording, []).append(number)
    done = False
    for members in recordings.values():
        starts = np.sort(np.concatenate([parts[number].starts for number in members]))
        first_held = starts[-max(1, round(share * len(starts)))]
        last_trained = first_held - (1 + GAP_WINDOWS) * window
        if starts[0] <= last_trained:
            done = True
            for number in members:
                roles[number][parts[number].starts > last_trained] = Role.GAP
                roles[number][parts[number].starts >= first_held] = Role.HELD_OUT
    return done


def separate_windows(parts: Sequence[tuple[str, Array]], window: int) -> int:
    """The most windows that share no sample, among these recordings' window starts."""
    count, recording, free_from = 0, "", 0
    for name, start in sorted((name, start) for name, starts in parts for start in starts.tolist()):
        if name != recording or start >= free_from:
            count, recording, free_from = count + 1, name, start + window
    return count
