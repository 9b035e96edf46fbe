"""Independent Gaussians over weights, and how a site's part in them is kept apart.

A posterior is the prior times a factor per site. A site that is visited again divides its own
factor out first, and so never counts its data twice (partitioned variational inference).
"""

import numpy as np

from fedfault.codec import Array, Payload, Sums

PRIOR_VARIANCE = 1.0
_LEAST_PRECISION = 0.5 / PRIOR_VARIANCE


class Natural(Sums):
    """Adding these multiplies the densities. A factor's precision may be negative."""

    precision: Array
    weighted_mean: Array

    def gaussians(self) -> Gaussians:
        return Gaussians(mean=self.weighted_mean / self.precision, variance=1 / self.precision)


class Gaussians(Payload):
    mean: Array
    variance: Array

    @classmethod
    def prior(cls, size: int) -> Gaussians:
        return cls(mean=np.zeros(size), variance=np.full(size, PRIOR_VARIANCE))

    @classmethod
    def of_parameters(cls, parameters: Array) -> Gaussians:
        """From what is trained: the means, then the logarithms of the deviations."""
        mean, log_deviation = parameters.astype(np.float64).reshape(2, -1)
        return cls(mean=mean, variance=np.exp(2 * log_deviation))

    def parameters(self) -> Array:
        return np.concatenate([self.mean, np.log(self.variance) / 2], dtype=np.float32)

    def compact(self) -> Gaussians:
        return Gaussians(**{name: values.astype(np.float32) for name, values in self})

    def natural(self) -> Natural:
        precision = 1 / self.variance.astype(np.float64)
        return Natural(precision=precision, weighted_mean=precision * self.mean)

    def at(self, positions: Array) -> Gaussians:
        return Gaussians(mean=self.mean[positions], variance=self.variance[positions])

    def replacing(self, positions: Array, part: Gaussians) -> Gaussians:
        mean, variance = self.mean.astype(np.float64), self.variance.astype(np.float64)
        mean[positions], variance[positions] = part.mean, part.variance
        return Gaussians(mean=mean, variance=variance)


def without(posterior: Gaussians, factor: Natural) -> Gaussians:
    """What all the other sites have taught. Where too little is left, a wide Gaussian in place."""
    rest = posterior.natural() - factor
    sound = rest.precision >= _LEAST_PRECISION
    return Natural(
        precision=np.where(sound, rest.precision, _LEAST_PRECISION),
        weighted_mean=np.where(sound, rest.weighted_mean, _LEAST_PRECISION * posterior.mean),
    ).gaussians()


def damped(before: Gaussians, after: Gaussians, damping: float) -> Gaussians:
    pairs = zip(before.natural(), after.natural(), strict=True)
    mixed = {name: damping * old + (1 - damping) * new for (name, old), (_, new) in pairs}
    return Natural(**mixed).gaussians()
