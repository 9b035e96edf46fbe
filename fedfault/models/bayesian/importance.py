"""Which input channels a Bayesian CNN's weights point to."""

from collections.abc import Sequence

import numpy as np

from fedfault.codec import Array
from fedfault.models.bayesian.gaussians import PRIOR_VARIANCE
from fedfault.models.bayesian.layers import Layers
from fedfault.models.bayesian.posterior import Posterior

_IMPORTANT = 0.2  # of the leading channel's share


def traced(means: Sequence[Array], variances: Sequence[Array], limit: float) -> list[int | None]:
    """Algorithm 1 of the paper: per class, the channel at which its largest weights lead back.

    Layers run from the input, each as (outputs, positions, inputs). A weight whose variance is not
    below the limit is passed over; a class for which that leaves no path gets None.
    """

    def follow(unit: int) -> int | None:
        for mean, variance in zip(reversed(means), reversed(variances), strict=True):
            trusted = variance[unit] < limit
            if not trusted.any():
                return None
            unit = int(np.where(trusted, mean[unit], -np.inf).argmax() % mean.shape[2])
        return unit

    return [follow(label) for label in range(len(means[-1]))]


def votes(channels: Sequence[int | None], count: int) -> Array:
    """Each channel's share of the classes that Algorithm 1 traced."""
    found = np.bincount([each for each in channels if each is not None], minlength=count)
    return np.asarray(found / max(int(found.sum()), 1))


def evidence(posterior: Posterior, features: Array, labels: Array) -> Array:
    """Each channel's share of: what the first layer has learnt of it, times what it adds to scores.

    Algorithm 1 follows one weight a layer, and so misses a fault that is spread over many. Weights
    alone mislead where they are still near their random start, and scores alone on few recordings.
    """
    layers, (_, mean), (_, variance) = Layers(posterior.architecture), *posterior.weights
    learnt = layers.kernels(mean**2 * np.maximum(1 - variance / PRIOR_VARIANCE, 0))[0].sum((0, 1))

    def margin(values: Array) -> float:
        scores = posterior.central(values)
        return float((scores[np.arange(len(labels)), labels] - scores.mean(1)).mean())

    intact, muting = margin(features), 1 - np.eye(len(learnt))[..., None]
    both = learnt * np.maximum([intact - margin(features * mask) for mask in muting], 0)
    return np.asarray(both / max(both.sum(), 1e-30))


def important(shares: Array, rule: str) -> list[int]:
    least = 0 if rule == "published" else _IMPORTANT * shares.max()
    return np.flatnonzero(shares > least).tolist() or list(range(len(shares)))
