"""A shift, in terms of channels and bands."""

from collections.abc import Sequence

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.signals.drift import Shift, overall
from fedfault.signals.features import columns_of
from fedfault.signals.plan import Plan

_MOST_BANDS = 8


class Band(Payload):
    channel: str
    low_hz: float
    high_hz: float
    change_db: float
    distance: float


class Drift(Payload):
    distance: float
    threshold: float
    drifted: bool
    channels: dict[str, float]  # those that moved, farthest first, each with its distance
    bands: list[Band]  # likewise, where the features hold a spectrum
    uncompared: list[str] = []  # labels that the reference lacks, or has too little of

    @classmethod
    def of(cls, shift: Shift, plan: Plan, names: Sequence[str]) -> Drift:
        by_channel = overall(shift.by_feature, 1)
        moved = [n for n in np.argsort(-by_channel) if by_channel[n] > shift.threshold]
        return cls(
            distance=shift.distance,
            threshold=shift.threshold,
            drifted=shift.drifted,
            channels={names[n]: by_channel[n] for n in moved if shift.drifted},
            bands=_bands(shift, plan, names)
            if shift.drifted and ("spectrum" in plan.features or plan.features == ["views"])
            else [],
        )


def _bands(shift: Shift, plan: Plan, names: Sequence[str]) -> list[Band]:
    """Neighbouring bands that moved far and the same way count as one."""
    columns = None if plan.features == ["views"] else columns_of(plan, ["spectrum"])
    own: Array | slice = slice(None) if columns is None else columns
    distances, changes = shift.by_feature[:, own], shift.change[:, own]
    width = plan.sample_rate / 2 / distances.shape[1]
    ways = np.sign(changes) * (distances >= max(shift.threshold, distances.max() / 3))
    bands = [
        Band(
            channel=name,
            low_hz=round(run[0] * width, 1),
            high_hz=round((run[-1] + 1) * width, 1),
            change_db=round(10 / np.log(10) * changes[n, run].mean(), 1),
            distance=distances[n, run].max(),
        )
        for n, name in enumerate(names)
        for run in np.split(np.arange(ways.shape[1]), np.flatnonzero(np.diff(ways[n])) + 1)
        if ways[n, run[0]]
    ]
    return sorted(bands, key=lambda band: -band.distance)[:_MOST_BANDS]
