"""Whether new windows differ from a reference more than its stretches do from each other.

Neighbouring windows are alike, so a test that shuffles them takes any slow wander for drift.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedfault.codec import Array

LEAST_WINDOWS = 8  # of the reference; the new ones need half as many
MOST_WINDOWS = 256
_MARGIN = 1.7
_BLOCKS, _QUANTILES = 9, 32


@dataclass(frozen=True)
class Shift:
    by_feature: Array  # Wasserstein-1 distances, in standard deviations of the reference
    change: Array  # of each feature's mean, in its own unit
    threshold: float

    @property
    def distance(self) -> float:
        return float(overall(self.by_feature))

    @property
    def drifted(self) -> bool:
        return self.distance > self.threshold


def shift_of(
    reference: Mapping[str, Array], current: Mapping[str, Array], threshold: float | None = None
) -> Shift | None:
    """Windows in the order of time, by label. None if no label has enough of them on both sides.

    Each label is compared with itself, so that another mix of faults is no drift.
    """
    parts = [
        _of_one_label(thinned(reference[label]), thinned(windows))
        for label, windows in current.items()
        if len(reference.get(label, ())) >= LEAST_WINDOWS and 2 * len(windows) >= LEAST_WINDOWS
    ]
    if not parts:
        return None
    distances, changes, usual = map(np.array, zip(*parts, strict=True))
    by_feature, change = overall(distances, 0), changes.mean(0)
    return Shift(
        by_feature, change, _MARGIN * float(overall(usual)) if threshold is None else threshold
    )


def overall(distances: Array, axis: int | None = None) -> Array:
    """The root mean square, as in a plain mean one new tone would drown among the other bands."""
    return np.asarray(np.sqrt((distances**2).mean(axis)))


def thinned(windows: Array) -> Array:
    kept: Array = np.linspace(0, len(windows) - 1, min(len(windows), MOST_WINDOWS)).astype(int)
    return windows.take(kept, axis=0)


def wasserstein(a: Array, b: Array) -> Array:
    """Per feature, as the mean gap between quantiles."""
    shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    first, second = (np.sort(each, axis=0)[(shares * len(each)).astype(int)] for each in (a, b))
    return np.asarray(np.abs(first - second).mean(0))


def _of_one_label(reference: Array, current: Array) -> tuple[Array, Array, float]:
    """Also the largest distance between a stretch of the reference, as long, and its rest."""
    deviation = reference.std(0, dtype=np.float64)
    # A feature that stood still must count when it moves, but not without bound.
    deviation = np.maximum(deviation, max(0.05 * float(np.median(deviation)), 1e-9))
    size = min(len(current), len(reference) // 2)
    usual = 0.0
    for start in np.linspace(0, len(reference) - size, _BLOCKS).astype(int):
        rest = np.delete(reference, slice(start, start + size), axis=0)
        usual = max(
            usual, float(overall(wasserstein(reference[start : start + size], rest) / deviation))
        )
    change = current.mean(0) - reference.mean(0)
    return wasserstein(reference, current) / deviation, change, usual
