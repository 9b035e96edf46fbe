"""A trained model with its preprocessing: all that a diagnosis needs."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Annotated

import numpy as np
from pydantic import Field

from fedfault.codec import Payload
from fedfault.diagnosis.beliefs import Interval, as_interval, intervals
from fedfault.diagnosis.tally import probabilities
from fedfault.models.discriminant import Discriminant
from fedfault.models.site_networks import SiteNetworks, Withheld, posteriors_in
from fedfault.models.stack import Single, Stack
from fedfault.signals.cache import feature_blocks
from fedfault.signals.centres import Centres, summed_values
from fedfault.signals.clips import Clip, by_file
from fedfault.signals.levels import LevelRange, clipped_channel
from fedfault.signals.manifest import Row, spelling_key
from fedfault.signals.plan import Plan
from fedfault.signals.readers import open_recording
from fedfault.signals.recording import Recording
from fedfault.signals.scaling import Scaler

Classifier = Single | Stack | Withheld
_SCORING = Lock()  # files are read in parallel, but a network sets torch's global state


class Verdict(Payload):
    path: str
    label: str  # always the likeliest class
    confidence: float
    review: bool
    reason: str  # why it needs review, else empty
    probabilities: dict[str, float]
    intervals: dict[str, Interval] | None = None  # of a Bayesian model


class Model(Payload):
    classes: list[str]
    plan: Plan
    scaler: Scaler
    classifier: Annotated[Classifier, Field(discriminator="kind")]
    temperature: float
    review_below: float
    levels: LevelRange
    centres: Centres | None = None  # a discriminant needs none
    distance_limit: float | None

    def diagnose(self, rows: Sequence[Row]) -> list[Verdict]:
        def of_file(file: Path, patterns: Sequence[str], own: list[Row]) -> list[Verdict]:
            with open_recording(file, patterns) as recording:
                return [self._verdict(row, recording) for row in own]

        return by_file(of_file, rows, self.plan.channels, "Diagnosing")

    def _verdict(self, row: Row, recording: Recording) -> Verdict:
        clip = Clip.of(row, recording.header, self.plan)
        classifier, domain = self.classifier, self.plan.domain_of(row.site, row.condition)
        if isinstance(classifier, SiteNetworks):
            classifier = classifier.networks.get(spelling_key(row.site), classifier)
        posteriors, scores, levels, distances = posteriors_in(classifier), [], [], []
        for features, block_levels in feature_blocks(clip, recording):
            scaled = self.scaler(features, domain)
            if posteriors:
                scores.append(np.concatenate([each.sampled(scaled).sum(0) for each in posteriors]))
            else:
                with _SCORING:
                    scores.append(classifier.scores(scaled).sum(0, keepdims=True))
            levels.append(block_levels)
            if isinstance(classifier, Discriminant):
                distances.append(classifier.distances(scaled))
            elif self.centres:
                stored = np.dstack([features, block_levels])
                distances.append(self.centres.distances(summed_values(stored, self.plan)))
        drawn = probabilities(np.sum(scores, axis=0) / sum(map(len, levels)), self.temperature)
        chances = drawn.mean(0)  # a model that is not Bayesian has a single draw
        spans = map(as_interval, intervals(drawn)) if posteriors else None

        names = [recording.header.channels[position].name for position in clip.positions]
        samples = recording.blocks(clip.span.start, clip.span.stop, clip.positions)
        if clip.span.rpm == 0:
            reason = "stopped machine: its speed is given as 0"
        elif doubt := self.levels.doubt(np.concatenate(levels), names):
            reason = doubt
        elif (clipped := clipped_channel(samples)) is not None:
            reason = f"clipped: {names[clipped]} reaches the end of its range"
        elif self.scaler.offsets and domain not in self.scaler.offsets:
            reason = f"unfamiliar: the model aligns by {self.plan.alignment}, and lacks this one"
        elif row.site and isinstance(classifier, SiteNetworks):
            reason = f"unfamiliar: there is no network of the site {row.site}"
        elif self.distance_limit and np.median(np.concatenate(distances)) > self.distance_limit:
            reason = "unfamiliar: unlike every class in training"
        elif chances.max() < self.review_below:
            reason = f"unsure: it may also be {self.classes[chances.argsort()[-2]]}"
        else:
            reason = ""
        return Verdict(
            path=row.path,
            label=self.classes[chances.argmax()],
            confidence=chances.max(),
            review=bool(reason),
            reason=reason,
            probabilities=dict(zip(self.classes, chances.tolist(), strict=True)),
            intervals=dict(zip(self.classes, spans, strict=True)) if spans else None,
        )
