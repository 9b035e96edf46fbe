"""Linear discriminant analysis with shrinkage, from sums that add up across sites."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from fedfault.codec import Array, Payload, Sums

MAX_FEATURES = 4096  # the second moments then take 128 MB
_NEGLIGIBLE = 1e-9  # a variance of scaled features that is only rounding


class ClassSums(Sums):
    """All that the model needs of some windows. Their features are centred by the scaler."""

    counts: Array  # (classes,)
    totals: Array  # (classes, features)
    products: Array  # (features, features)

    @classmethod
    def of(cls, chunks: Iterable[tuple[Array, Array]], classes: int, size: int) -> ClassSums:
        counts, totals = np.zeros(classes, np.int64), np.zeros((classes, size))
        products = np.zeros((size, size))
        for features, labels in chunks:
            flat = features.reshape(len(features), size).astype(np.float64, copy=False)
            counts += np.bincount(labels, minlength=classes)
            totals += np.eye(classes)[labels].T @ flat
            products += flat.T @ flat
        return cls(counts=counts, totals=totals, products=products)

    def means(self) -> Array:
        """Zero for a class without windows."""
        return np.asarray(
            self.totals / np.maximum(self.counts, 1)[:, None] * (self.counts > 0)[:, None]
        )

    def of_columns(self, columns: Array) -> ClassSums:
        products = self.products.take(columns, 0).take(columns, 1)
        return ClassSums(counts=self.counts, totals=self.totals[:, columns], products=products)

    @staticmethod
    def shapes(classes: int, size: int) -> dict[str, tuple[int, ...]]:
        return {"counts": (classes,), "totals": (classes, size), "products": (size, size)}


class Linear(Payload):
    weights: Array  # (classes, features)
    bias: Array  # minus infinity for a class that the model was not shown

    def scores(self, features: Array) -> Array:
        """Log probabilities up to a constant, (windows, classes)."""
        return np.asarray(features.reshape(len(features), -1) @ self.weights.T + self.bias)


class Discriminant(Linear):
    kind: Literal["discriminant"] = "discriminant"
    whitener: Array  # maps features to where each class is a unit sphere

    @classmethod
    def fit(cls, sums: ClassSums, shrinkage: float) -> Discriminant:
        means, deviation, covariance = _standardised(sums, shrinkage)
        whitener = np.linalg.inv(np.linalg.cholesky(covariance)) / deviation
        centres = means @ whitener.T
        bias = np.where(sums.counts > 0, -0.5 * (centres**2).sum(1), -np.inf)
        return cls(weights=centres @ whitener, bias=bias, whitener=whitener)

    def distances(self, features: Array) -> Array:
        """Mahalanobis distance to the nearest class, scaled so that about 1 is typical."""
        whitened = features.reshape(len(features), -1) @ self.whitener.T
        squares = np.vecdot(whitened, whitened) - 2 * self.scores(features).max(1)
        return np.asarray(np.sqrt(np.maximum(squares, 0) / len(self.whitener)))


def fit_linear(sums: ClassSums, shrinkage: float) -> Linear:
    """A discriminant that only scores, which is several times quicker to fit."""
    means, deviation, covariance = _standardised(sums, shrinkage)
    weights = np.linalg.solve(covariance, (means / deviation).T).T / deviation
    bias = np.where(sums.counts > 0, -0.5 * np.vecdot(weights, means), -np.inf)
    return Linear(weights=weights, bias=bias)


def _standardised(sums: ClassSums, shrinkage: float) -> tuple[Array, Array, Array]:
    """The classes' means, the features' deviations, and the pooled covariance in those units.

    It is shrunk towards a multiple of the identity. Classes get equal priors: how often a fault
    was recorded says little of how often it occurs.
    """
    count, means = sums.counts.sum(), sums.means()
    # Standardising anew keeps a site that was subtracted out of the model altogether.
    variance = sums.products.diagonal() / count - (sums.totals.sum(0) / count) ** 2
    deviation = np.sqrt(np.where(variance > _NEGLIGIBLE, variance, 1))
    covariance = (sums.products - means.T @ sums.totals) / count / np.outer(deviation, deviation)
    sphere = max(covariance.diagonal().mean(), 1e-6)
    covariance *= 1 - shrinkage
    covariance[np.diag_indices_from(covariance)] += shrinkage * sphere
    return means, deviation, covariance
