"""A run's prototypes, tried on the test windows under every measure."""

from typing import get_args

import numpy as np
from threadpoolctl import threadpool_limits

from fedfault.codec import Payload
from fedfault.diagnosis.scores import confusion_of, macro_f1
from fedfault.models.prototypes import Prototypes, Similarity
from fedfault.studies.exam import Exam

_MAPPED_WINDOWS = 600


class Likeness(Payload):
    macro_f1: dict[str, float]
    caught: dict[str, float]  # the share of faulty windows that were anomalous
    false_alarms: dict[str, float]
    points: dict[str, list[tuple[float, float]]]  # by class
    prototypes: dict[str, tuple[float, float]]


def likeness(prototypes: Prototypes, exam: Exam, healthy: str | None, seed: int) -> Likeness:
    from sklearn.manifold import TSNE

    f1, caught, false_alarms = (dict[str, float]() for _ in range(3))
    normal = exam.classes.index(healthy) if healthy else -1
    for measure in get_args(Similarity):
        guess = prototypes.model_copy(update={"measure": measure}).nearest(exam.features)[0]
        f1[measure] = macro_f1(confusion_of(exam.labels, guess, len(exam.classes))) or 0
        for shares, windows in (
            (caught, exam.labels != normal),
            (false_alarms, exam.labels == normal),
        ):
            if healthy and windows.any():
                shares[measure] = float((guess[windows] != normal).mean())

    chosen = np.random.default_rng(seed).permutation(len(exam.labels))[:_MAPPED_WINDOWS]
    means = prototypes.totals.sum(0) / np.maximum(prototypes.counts.sum(0), 1)[:, None]
    together = np.concatenate([prototypes.encoder.embeddings(exam.features[chosen]), means])
    with threadpool_limits(1):
        mapper = TSNE(perplexity=min(30, len(together) / 4), random_state=seed)
        places = mapper.fit_transform(together).astype(float).round(2)
    labels = exam.labels[chosen]
    return Likeness(
        macro_f1=f1,
        caught=caught,
        false_alarms=false_alarms,
        points={
            exam.classes[k]: places[: len(chosen)][labels == k].tolist() for k in np.unique(labels)
        },
        prototypes=dict(zip(exam.classes, places[len(chosen) :].tolist(), strict=False)),
    )
