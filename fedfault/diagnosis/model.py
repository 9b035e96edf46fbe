"""A trained model with its preprocessing: all that a diagnosis needs."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Annotated

import numpy as np
from pydantic import Field

from fedfault.codec import Array, Payload
from fedfault.diagnosis.beliefs import Interval, as_interval, intervals
from fedfault.diagnosis.tally import probabilities
from fedfault.models.blend import Blend
from fedfault.models.discriminant import Discriminant
from fedfault.models.graphs.compiled import Compiled
from fedfault.models.prototypes import Prototypes
from fedfault.models.site_networks import SiteNetworks, Withheld, posteriors_in
from fedfault.models.stack import Single, Stack
from fedfault.signals.cache import feature_blocks
from fedfault.signals.centres import Centres, summed_values
from fedfault.signals.clips import Clip, by_file
from fedfault.signals.features.views import parts_of
from fedfault.signals.levels import LevelRange, clipped_channel
from fedfault.signals.manifest import Row, spelling_key
from fedfault.signals.plan import Plan
from fedfault.signals.readers import open_recording
from fedfault.signals.recording import Recording
from fedfault.signals.scaling import Scaler

Classifier = Single | Blend | Stack | Withheld
ENCODER_GRAPH = " encoder"  # no spelling key begins with a space
_OTHER_SPEED = 1.5  # times beyond three deviations of the speeds in training
_SCORING = Lock()  # files are read in parallel, but a network sets torch's global state


class Verdict(Payload):
    path: str
    label: str  # always the likeliest class
    confidence: float
    review: bool
    reason: str  # why it needs review, else empty
    probabilities: dict[str, float]
    intervals: dict[str, Interval] | None = None  # of a Bayesian model


@dataclass(frozen=True)
class Reading:
    """What a model makes of a block of windows."""

    total: Array  # of their scores, (draws, classes)
    guesses: Array
    levels: Array
    values: Array  # by which they are compared with others
    distances: Array  # from the nearest class, as a share of the limit
    without_speed: Array | None  # the total of a blend's scores, were the speed not known

    @property
    def unfamiliar(self) -> Array:
        return self.distances > 1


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
    prototypes: Prototypes | None = None
    # Of the classifier, by "" or a site's spelling key. Runs of format 1 have none.
    graphs: dict[str, Compiled] = {}

    def diagnose(self, rows: Sequence[Row]) -> list[Verdict]:
        speedless: list[Row] = []

        def of_file(file: Path, patterns: Sequence[str], own: list[Row]) -> list[Verdict]:
            with open_recording(file, patterns) as recording:
                verdicts = []
                for row in own:
                    clip = Clip.of(row, recording.header, self.plan)
                    speedless.extend([row] * (clip.span.rpm is None))
                    readings = (self.read(row, *block) for block in feature_blocks(clip, recording))
                    verdicts.append(self.verdict(row, clip, recording, readings))
                return verdicts

        verdicts = by_file(of_file, rows, self.plan.channels, "Diagnosing")
        if speedless and self.plan.speed == "optional":
            logging.getLogger(__name__).warning(
                "%d recording(s) have no speed, and the model is better with it. Give their rpm.",
                len(speedless),
            )
        return verdicts

    def read(self, row: Row, features: Array, levels: Array) -> Reading:
        classifier = self._classifier_at(row.site)
        scaled = self.scaler(features, self.plan.domain_of(row.site, row.condition))
        if (columns := unwrapped(self.classifier)[1]) is not None:
            scaled = scaled[..., columns]
        plain = None
        if isinstance(classifier, Blend) and classifier.without_speed:
            plain = classifier.without_speed.scores(scaled)
        if posteriors := posteriors_in(classifier):
            scores = np.concatenate([each.sampled(scaled) for each in posteriors], axis=1)
        elif plain is not None and not features[0, 0, parts_of(self.plan)["speed"].start]:
            scores = plain[:, None]
        elif self.graphs:
            scores = self.graphs.get(spelling_key(row.site), self.graphs[""])(scaled)[:, None]
        else:
            with _SCORING:
                scores = classifier.scores(scaled)[:, None]  # as a single draw
        values, distances = (
            summed_values(np.dstack([features, levels]), self.plan),
            np.zeros(len(levels)),
        )
        if self.centres:
            distances = self.centres.distances(values)
        elif isinstance(classifier, Discriminant | Blend):
            distances = classifier.distances(scaled)
        beyond = distances / (self.distance_limit or np.inf)
        return Reading(
            scores.sum(0),
            scores.mean(1).argmax(1),
            levels,
            values,
            beyond,
            None if plain is None else plain.sum(0),
        )

    def nearest_prototypes(self, row: Row, features: Array) -> tuple[Array, Array]:
        assert self.prototypes
        scaled = self.scaler(features, self.plan.domain_of(row.site, row.condition))
        return self.prototypes.nearest(scaled, self.graphs.get(ENCODER_GRAPH))

    def verdict(
        self, row: Row, clip: Clip, recording: Recording, readings: Iterable[Reading]
    ) -> Verdict:
        classifier, domain = (
            self._classifier_at(row.site),
            self.plan.domain_of(row.site, row.condition),
        )
        total, levels, distances, plain = np.zeros(()), [], [], np.zeros(len(self.classes))
        for reading in readings:
            total = total + reading.total
            plain += 0 if reading.without_speed is None else reading.without_speed
            levels.append(reading.levels)
            distances.append(reading.distances)
        drawn = probabilities(total / sum(map(len, levels)), self.temperature)
        chances = drawn.mean(0)
        spans = map(as_interval, intervals(drawn)) if posteriors_in(classifier) else None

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
        elif np.median(np.concatenate(distances)) > 1:
            reason = "unfamiliar: unlike every class in training"
        elif doubt := self._speed_doubt(clip.span.rpm, chances.argmax(), plain.argmax()):
            reason = doubt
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

    def _speed_doubt(self, rpm: float | None, label: np.intp, without_speed: np.intp) -> str:
        """A speed is typed in by hand, and a wrong one turns one fault into another."""
        if not (isinstance(self.classifier, Blend) and self.classifier.without_speed):
            return ""
        if rpm is None:
            needed = self.classifier.rests_on_speed
            return "unsure: the model rests on the shaft speed, which is not given" * needed
        place = 0, parts_of(self.plan)["speed"].start
        usual, spread = self.scaler.mean[place], self.scaler.deviation[place]
        # The scaler gives a constant the deviation 1.
        if abs(np.log1p(rpm) - usual) > 3 * spread * (spread != 1) + np.log(_OTHER_SPEED):
            return f"unfamiliar: {rpm:g} rpm, where training had about {np.expm1(usual):.0f}"
        if label != without_speed:
            return f"unsure: check the rpm, as without it this is {self.classes[without_speed]}"
        return ""

    def _classifier_at(self, site: str) -> Classifier:
        classifier = unwrapped(self.classifier)[0]
        return classifier.at(site) if isinstance(classifier, SiteNetworks) else classifier


def unwrapped(classifier: Classifier) -> tuple[Classifier, Array | None]:
    """A stack's lone member is the model itself, on some columns of the features."""
    if isinstance(classifier, Stack) and len(classifier.members) == 1 and not classifier.learner:
        return classifier.members[0].classifier, classifier.members[0].columns
    return classifier, None
