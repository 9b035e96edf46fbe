"""Verdicts held against a manifest's labels."""

from collections.abc import Sequence

import numpy as np

from fedfault.diagnosis.model import Verdict
from fedfault.diagnosis.scores import Scores, confusion_of
from fedfault.diagnosis.tally import calibration_error
from fedfault.signals.manifest import Row, first_spellings, spelling_key


class Evaluation(Scores):
    clips: int
    calibration_error: float  # expected, over ten bins of confidence
    review_share: float
    per_site: dict[str, Scores]
    classes: list[str]  # the model's, then the labels it does not know
    unknown_labels: list[str]
    confusion: list[list[int]]


def evaluate(rows: Sequence[Row], verdicts: Sequence[Verdict], known: Sequence[str]) -> Evaluation:
    classes = first_spellings([*known, *(row.label for row in rows)])
    numbers = {key: number for number, key in enumerate(classes)}
    names = list(classes.values())
    truth = np.array([numbers[spelling_key(row.label)] for row in rows])
    guess = np.array([numbers[spelling_key(verdict.label)] for verdict in verdicts])
    confidence = np.array([verdict.confidence for verdict in verdicts])
    confusion = confusion_of(truth, guess, len(names))
    site_of = np.array([spelling_key(row.site) for row in rows])
    return Evaluation(
        **dict(Scores.of(confusion, names)),
        clips=len(rows),
        calibration_error=calibration_error(confidence, truth == guess),
        review_share=sum(verdict.review for verdict in verdicts) / len(rows),
        per_site={
            site: Scores.of(
                confusion_of(truth[site_of == key], guess[site_of == key], len(names)), names
            )
            for key, site in sorted(first_spellings([row.site for row in rows]).items())
            if site
        },
        classes=names,
        unknown_labels=names[len(known) :],
        confusion=confusion.tolist(),
    )
