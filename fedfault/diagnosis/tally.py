"""How a model did on some windows, as counts and sums that add up across sites."""

import numpy as np

from fedfault.codec import Array, Sums
from fedfault.diagnosis.scores import confusion_of

# From 1 upwards: validation without a single error must not make a model surer than it was.
TEMPERATURES = np.geomspace(1, 1024, 31)
CONFIDENCE_BINS = 10
DISTANCE_EDGES = np.geomspace(0.25, 256, 81)
# Beyond the distance that held 95 % of the windows. Centres heed no correlations, so a new fault
# stands out less from them than from a discriminant's classes.
DISCRIMINANT_MARGIN, CENTRES_MARGIN = 1.25, 1.1


def probabilities(scores: Array, temperature: float) -> Array:
    odds = np.exp((scores - scores.max(-1, keepdims=True)) / temperature)
    return np.asarray(odds / odds.sum(-1, keepdims=True))


def confidence_bins(confidence: Array) -> Array:
    return np.asarray(np.minimum((confidence * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1))


def calibration_error(confidence: Array, right: Array) -> float:
    """Expected, over ten bins of confidence."""
    return float(
        np.abs(np.bincount(confidence_bins(confidence), confidence - right)).sum() / len(right)
    )


class Tally(Sums):
    confusion: Array
    brier: Array  # summed squared error of the probabilities, per temperature
    reliability: Array  # wrong and right windows per temperature and confidence bin
    distances: Array  # windows per bin of distance from the training data

    @classmethod
    def of(cls, scores: Array, labels: Array, distances: Array | None = None) -> Tally:
        """`scores` are (windows, classes) or, of a Bayesian model, (windows, draws, classes)."""
        drawn, classes = scores if scores.ndim == 3 else scores[:, None], scores.shape[-1]
        guess, brier, reliability = probabilities(drawn, 1).mean(1).argmax(1), [], []
        for temperature in TEMPERATURES:
            chances = probabilities(drawn, temperature).mean(1)
            brier.append(((chances - np.eye(classes)[labels]) ** 2).sum())
            cells = 2 * confidence_bins(chances.max(1)) + (guess == labels)
            reliability.append(np.bincount(cells, minlength=2 * CONFIDENCE_BINS).reshape(-1, 2))
        return cls(
            confusion=confusion_of(labels, guess, classes),
            brier=np.array(brier),
            reliability=np.array(reliability),
            distances=distance_counts(np.zeros(0) if distances is None else distances),
        )

    @classmethod
    def empty(cls, classes: int) -> Tally:
        return cls.of(np.zeros((0, classes)), np.zeros(0, np.int64))

    @property
    def best(self) -> int:
        """The position of the best temperature.

        By Brier score, as a few far-off windows would dominate the log loss.
        """
        return int(self.brier.argmin())


def distance_counts(distances: Array) -> Array:
    return np.histogram(np.clip(distances, *DISTANCE_EDGES[[0, -1]]), DISTANCE_EDGES)[0]


def distance_limit(counts: Array, margin: float) -> float | None:
    if not counts.any():
        return None
    within = counts.cumsum() >= 0.95 * counts.sum()
    return float(margin * DISTANCE_EDGES[within.argmax() + 1])
