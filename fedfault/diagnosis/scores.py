"""Accuracy and F1 from a confusion matrix, whose rows are the truth."""

from collections.abc import Sequence

import numpy as np

from fedfault.codec import Array, Payload


def confusion_of(truth: Array, guess: Array, classes: int) -> Array:
    return np.bincount(truth * classes + guess, minlength=classes**2).reshape(classes, classes)


def f1_by_class(confusion: Array) -> Array:
    return np.asarray(2 * confusion.diagonal() / np.maximum(confusion.sum(0) + confusion.sum(1), 1))


def macro_f1(confusion: Array, among: Array | bool = True) -> float | None:
    """Mean F1 of the classes that occur in the truth, or of those of them that `among` marks."""
    counted = (confusion.sum(1) > 0) & among
    return float(f1_by_class(confusion)[counted].mean()) if counted.any() else None


class ClassScore(Payload):
    precision: float
    recall: float
    f1: float
    support: int


class Scores(Payload):
    accuracy: float
    macro_f1: float
    weighted_f1: float
    per_class: dict[str, ClassScore]

    @classmethod
    def of(cls, confusion: Array, classes: Sequence[str]) -> Scores:
        hits, support, f1 = confusion.diagonal(), confusion.sum(1), f1_by_class(confusion)
        precision = hits / np.maximum(confusion.sum(0), 1)
        return cls(
            accuracy=hits.sum() / support.sum(),
            macro_f1=f1[support > 0].mean(),
            weighted_f1=np.average(f1, weights=support),
            per_class={
                classes[k]: ClassScore(
                    precision=precision[k],
                    recall=hits[k] / support[k],
                    f1=f1[k],
                    support=int(support[k]),
                )
                for k in np.flatnonzero(support).tolist()
            },
        )
