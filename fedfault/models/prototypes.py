"""A frozen encoder, and the mean embedding of each class at each anchor."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.models.neural import Network

Similarity = Literal[
    "euclidean", "cosine", "pearson", "manhattan", "minkowski", "chebyshev", "jaccard"
]
_SCIPY_NAMES = {"pearson": "correlation", "manhattan": "cityblock"}


def dissimilarity(points: Array, centres: Array, measure: Similarity) -> Array:
    """(points, centres). Minkowski's order is 3, and Jaccard's is the form for amounts."""
    from scipy.spatial.distance import cdist

    if measure == "jaccard":  # 1 - sum of minima / sum of maxima, with each sign as an amount
        gaps = cdist(points, centres, "cityblock")
        sizes = np.abs(points).sum(1)[:, None] + np.abs(centres).sum(1)
        return np.asarray(2 * gaps / np.maximum(sizes + gaps, 1e-30))
    order = {"p": 3} if measure == "minkowski" else {}
    distances = cdist(points, centres, _SCIPY_NAMES.get(measure, measure), **order)
    return np.asarray(np.nan_to_num(distances, nan=1))  # a constant vector has no direction


class Prototypes(Payload):
    encoder: Network  # less its last layer
    measure: Similarity
    anchors: list[str]
    counts: Array  # (anchors, classes)
    totals: Array  # (anchors, classes, embedding)

    def nearest(
        self, features: Array, embed: Callable[[Array], Array] | None = None
    ) -> tuple[Array, Array]:
        """Each window's nearest class, and the anchor at which that class is nearest."""
        embeddings, counts = (embed or self.encoder.embeddings)(features), self.counts
        classes = self._apart(embeddings, self.totals.sum(0), counts.sum(0)).argmin(1)
        by_cell = self._apart(embeddings, self.totals.reshape(counts.size, -1), counts.ravel())
        own = by_cell.reshape(-1, *counts.shape)[np.arange(len(classes)), :, classes]
        return classes, own.argmin(1)

    def _apart(self, embeddings: Array, totals: Array, counts: Array) -> Array:
        means = totals / np.maximum(counts, 1)[:, None]
        return np.where(counts > 0, dissimilarity(embeddings, means, self.measure), np.inf)
