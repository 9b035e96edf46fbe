"""Histograms of scaled features by class. They add up, and give Wasserstein distances."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from fedfault.codec import Array, Sums

_BINS, _BIN_WIDTH = 32, 0.25  # so four standard deviations to either side
_MAX_BANDS = 64  # per channel; beyond that, neighbouring values are counted together


class Sketch(Sums):
    counts: Array  # (classes, channels * bands, bins)

    @classmethod
    def of(
        cls, chunks: Iterable[tuple[Array, Array]], classes: int, shape: tuple[int, int]
    ) -> Sketch:
        counts = np.zeros(cls.shape(classes, shape), np.int64)
        bands = counts.shape[1] // shape[0]
        places = np.arange(shape[0])[:, None] * bands + np.arange(shape[1]) * bands // shape[1]
        for features, labels in chunks:
            bins = np.clip(features / _BIN_WIDTH + _BINS // 2, 0, _BINS - 1).astype(np.int64)
            cells = (labels[:, None, None] * counts.shape[1] + places) * _BINS + bins
            counts += np.bincount(cells.ravel(), minlength=counts.size).reshape(counts.shape)
        return cls(counts=counts)

    @staticmethod
    def shape(classes: int, features: tuple[int, int]) -> tuple[int, int, int]:
        return classes, features[0] * min(features[1], _MAX_BANDS), _BINS

    @property
    def held(self) -> Array:
        """Which classes it has windows of."""
        return np.asarray(self.counts[:, 0].any(1))

    def distance(self, other: Sketch) -> float | None:
        """Wasserstein-1 in standard deviations, averaged over features and shared classes.

        Across classes it would measure which faults a site has, and not how its machines run.
        """
        if not (shared := self.held & other.held).any():
            return None
        gaps = np.abs(self._shares_below[shared] - other._shares_below[shared])
        return float(_BIN_WIDTH * gaps.sum(-1).mean())

    def distances_from(self, other: Sketch, label: int) -> Array:
        """From one class of the other sketch to each class of this one."""
        gaps = np.abs(self._shares_below - other._shares_below[label]).sum(-1).mean(-1)
        return np.asarray(np.where(self.held, _BIN_WIDTH * gaps, np.inf))

    @cached_property
    def _shares_below(self) -> Array:
        below = self.counts.cumsum(-1)
        totals: Array = below[..., -1:].clip(min=1)
        shares: Array = below / totals
        return shares.astype(np.float32)
