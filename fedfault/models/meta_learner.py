"""Fits a meta-learner without pooling windows: to draws from each class's mean and covariance."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from fedfault.codec import Array, Sums
from fedfault.models.discriminant import Linear
from fedfault.models.stack import Learner, meta_features
from fedfault.models.trees import Trees

Stacker = Literal["xgboost", "lightgbm", "catboost", "random_forest", "logistic"]

_DRAWS = 300  # of each class, so that classes get equal priors
_OWN_COVARIANCE_FROM = 30  # windows, at which a class's covariance and the pooled one count equally


class LogitMoments(Sums):
    """Of all members' logits side by side, by true class."""

    counts: Array  # (classes,)
    totals: Array  # (classes, logits)
    products: Array  # (classes, logits, logits)

    @classmethod
    def of(cls, chunks: Iterable[tuple[Array, Array]], members: int, classes: int) -> LogitMoments:
        empty = {name: np.zeros(shape) for name, shape in cls.shapes(members, classes).items()}
        moments = cls(**empty)
        for logits, labels in chunks:
            for label in np.unique(labels):
                own = logits[labels == label].reshape(-1, members * classes)
                moments.counts[label] += len(own)
                moments.totals[label] += own.sum(0)
                moments.products[label] += own.T @ own
        return moments

    @staticmethod
    def shapes(members: int, classes: int) -> dict[str, tuple[int, ...]]:
        size = members * classes
        return {"counts": (classes,), "totals": (classes, size), "products": (classes, size, size)}

    def only(self, classes: Array) -> LogitMoments:
        return LogitMoments(**{name: (values.T * classes).T for name, values in self})

    def draws(self, random: np.random.Generator, widen: bool) -> tuple[Array, Array]:
        """Logits (draws, members, classes) and their classes. Every class needs a window.

        Held-out windows resemble the training windows, so their classes lie far apart, and a
        learner could tell them by any logit at all. To `widen` them leaves it the robust ones.
        """
        classes, means = len(self.counts), self.totals / self.counts[:, None]
        scatters = self.products - means[:, :, None] * self.totals[:, None]
        pooled = scatters.sum(0) / max(self.counts.sum() - classes, 1)
        # Without this, classes of one window each would be points.
        pooled += 1e-3 * np.diag(means.var(0) + 1e-6)
        drawn = []
        for count, mean, scatter in zip(self.counts, means, scatters, strict=True):
            covariance = (scatter + _OWN_COVARIANCE_FROM * pooled) / (
                count - 1 + _OWN_COVARIANCE_FROM
            )
            drawn.append(random.multivariate_normal(mean, covariance, _DRAWS, method="cholesky"))
        logits = np.concatenate(drawn).reshape(classes * _DRAWS, -1, classes)
        if widen:
            sizes = random.random((len(logits), 1, 1)) * logits.std(0)
            logits += sizes * random.normal(size=logits.shape)
        return logits, np.arange(classes).repeat(_DRAWS)


def fit_learner(name: Stacker, logits: Array, labels: Array, seed: int) -> Learner:
    """`labels` must hold every class."""
    table, classes = meta_features(logits), logits.shape[2]
    if name != "logistic":
        return Trees.fit(name, table, labels, classes, seed)
    from sklearn.linear_model import LogisticRegression

    mean, deviation = table.mean(0), table.std(0) + 1e-6
    fitted = LogisticRegression(max_iter=1000).fit((table - mean) / deviation, labels)
    weights, bias = fitted.coef_ / deviation, fitted.intercept_
    if classes == 2:  # scikit-learn then gives only the second class's score
        weights, bias = np.vstack([0 * weights, weights]), np.append(0, bias)
    return Linear(weights=weights, bias=bias - weights @ mean)
