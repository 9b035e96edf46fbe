"""A trained Bayesian CNN, which predicts by drawing its weights."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.models.bayesian.gaussians import Gaussians
from fedfault.models.bayesian.layers import Layers
from fedfault.models.neural import Architecture

_BLOCK_VALUES = 2**17  # of input, times draws, at a time
_BLOCK_SCORES = 2**17  # windows times draws


class Posterior(Payload):
    kind: Literal["bayesian"] = "bayesian"
    architecture: Architecture
    weights: Gaussians
    draws: int

    @cached_property
    def layers(self) -> Layers:
        return Layers(self.architecture)

    @cached_property
    def drawn(self) -> Array:
        """The same each time, so that a recording's verdict is too."""
        noise = np.random.default_rng(0).standard_normal((self.draws, self.layers.size), np.float32)
        return np.asarray(self.weights.mean + np.sqrt(self.weights.variance) * noise, np.float32)

    def sampled(self, features: Array) -> Array:
        """Scores of (windows, draws, classes)."""
        return self._scores(self.drawn, features)

    def in_blocks(self, features: Array, labels: Array) -> Iterator[tuple[Array, Array]]:
        """`sampled` with its labels, in parts of bounded size."""
        step = _BLOCK_SCORES // self.draws
        for start in range(0, len(labels), step):
            yield self.sampled(features[start : start + step]), labels[start : start + step]

    def central(self, features: Array) -> Array:
        """The scores of the mean weights."""
        return self._scores(self.weights.mean[None].astype(np.float32), features)[:, 0]

    def scores(self, features: Array) -> Array:
        """The logarithm of the mean probabilities."""
        parts = []
        for sampled, _ in self.in_blocks(features, np.zeros(len(features))):
            odds = np.exp(sampled - sampled.max(2, keepdims=True))
            parts.append((odds / odds.sum(2, keepdims=True)).mean(1))
        return np.asarray(np.log(np.concatenate(parts) + 1e-300))

    def _scores(self, weights: Array, features: Array) -> Array:
        step = max(1, _BLOCK_VALUES // (len(weights) * features[0].size))
        blocks = (features[n : n + step].astype(np.float32) for n in range(0, len(features), step))
        scores = [self.layers.scores(weights, block) for block in blocks]
        return np.asarray(np.concatenate(scores, axis=1, dtype=np.float64).swapaxes(0, 1))
