"""A trained Bayesian CNN, which predicts by drawing its weights."""

from functools import cached_property
from typing import Literal

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.models.bayesian.gaussians import Gaussians
from fedfault.models.bayesian.layers import Layers
from fedfault.models.neural import Architecture

_BLOCK_VALUES = 2**17  # of input, times draws, at a time


class Posterior(Payload):
    kind: Literal["bayesian"] = "bayesian"
    architecture: Architecture
    weights: Gaussians
    draws: int

    @cached_property
    def _layers(self) -> Layers:
        return Layers(self.architecture)

    @cached_property
    def _drawn(self) -> Array:
        """The same each time, so that a recording's verdict is too."""
        noise = np.random.default_rng(0).standard_normal(
            (self.draws, self._layers.size), np.float32
        )
        return np.asarray(self.weights.mean + np.sqrt(self.weights.variance) * noise, np.float32)

    def sampled(self, features: Array) -> Array:
        """Scores of (windows, draws, classes)."""
        return self._scores(self._drawn, features)

    def central(self, features: Array) -> Array:
        """The scores of the mean weights."""
        return self._scores(self.weights.mean[None].astype(np.float32), features)[:, 0]

    def scores(self, features: Array) -> Array:
        """The logarithm of the mean probabilities."""
        sampled = self.sampled(features)
        odds = np.exp(sampled - sampled.max(2, keepdims=True))
        return np.asarray(np.log((odds / odds.sum(2, keepdims=True)).mean(1) + 1e-300))

    def _scores(self, weights: Array, features: Array) -> Array:
        step = max(1, _BLOCK_VALUES // (len(weights) * features[0].size))
        blocks = (features[n : n + step].astype(np.float32) for n in range(0, len(features), step))
        scores = [self._layers.scores(weights, block) for block in blocks]
        return np.asarray(np.concatenate(scores, axis=1, dtype=np.float64).swapaxes(0, 1))
