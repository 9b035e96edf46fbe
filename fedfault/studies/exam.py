"""A study's test windows, on which every model of a trial is scored in the same way."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from fedfault.codec import Array
from fedfault.diagnosis.beliefs import Beliefs
from fedfault.diagnosis.model import Classifier
from fedfault.diagnosis.scores import Scores, confusion_of, macro_f1
from fedfault.diagnosis.tally import Tally, calibration_error, confidence_bins, probabilities
from fedfault.models.bayesian.posterior import Posterior
from fedfault.models.site_networks import SiteNetworks
from fedfault.signals.cache import Cache, window_bytes
from fedfault.signals.features import feature_shape
from fedfault.signals.manifest import Row, by_site, first_spellings, spelling_key
from fedfault.storage import cache_home
from fedfault.strategies.payloads import Briefing

_MAX_BYTES = 2**27  # beyond this, the test windows are thinned evenly


class Exam:
    def __init__(self, rows: Sequence[Row], briefing: Briefing) -> None:
        assert briefing.scaler
        plan, cache = briefing.plan, Cache(cache_home())
        self.rows, shape = rows, feature_shape(plan)
        classes = first_spellings([*briefing.classes, *(row.label for row in rows)])
        self.classes, numbers = list(classes.values()), {key: n for n, key in enumerate(classes)}
        cached = cache.extract(rows, plan)
        counts = [len(each.clip.window_starts()) for each in cached]
        step = 1 + sum(counts) * window_bytes(shape) // _MAX_BYTES
        blocks = []
        for each, count in zip(cached, counts, strict=True):
            spans = [(0, count)] if step == 1 else [(n, n + 1) for n in range(0, count, step)]
            stored = np.concatenate([cache.read(each.key, *span, shape) for span in spans])
            domain = plan.domain_of(each.row.site, each.row.condition)
            blocks.append(briefing.scaler(stored[..., :-1], domain))
        sizes = [len(block) for block in blocks]
        self.features = np.concatenate(blocks)
        self.labels = np.repeat([numbers[spelling_key(row.label)] for row in rows], sizes)
        self.sites = np.repeat([spelling_key(row.site) for row in rows], sizes)
        self.conditions = np.repeat([spelling_key(row.condition) for row in rows], sizes)

    def under(self, condition: str, classifier: Classifier) -> float:
        return macro_f1(self._confusion(classifier, self.conditions == condition)) or 0

    def accuracy(self, scores_of: Callable[[Array], Array]) -> float:
        return float((scores_of(self.features).argmax(1) == self.labels).mean())

    def overall(self, classifier: Classifier, columns: Array | None = None) -> Scores:
        """With a model per site, each sits the whole exam and all their answers count."""
        models = (
            classifier.networks.values() if isinstance(classifier, SiteNetworks) else [classifier]
        )
        confusions = [self._confusion(model, slice(None), columns) for model in models]
        return Scores.of(np.sum(confusions, axis=0), self.classes)

    def per_site(self, classifier: Classifier) -> dict[str, Scores]:
        own = classifier.networks if isinstance(classifier, SiteNetworks) else {}
        return {
            name: Scores.of(
                self._confusion(own.get(key, classifier), self.sites == key), self.classes
            )
            for name in by_site(self.rows)
            if (key := spelling_key(name))
        }

    def beliefs(self, posteriors: Sequence[Posterior]) -> tuple[Beliefs, Array, float]:
        """Also the wrong and right windows by confidence, and the calibration error."""
        known = self.labels < (classes := posteriors[0].architecture.classes)
        beliefs, reliability, outcomes = (
            Beliefs.empty(classes),
            Tally.empty(classes).reliability[0],
            [],
        )
        for posterior in posteriors:
            for sampled, labels in posterior.in_blocks(self.features[known], self.labels[known]):
                beliefs += Beliefs.of(sampled, labels)
                chances = probabilities(sampled, 1).mean(1)
                outcomes.append((chances.max(1), chances.argmax(1) == labels))
        confidence, right = map(np.concatenate, zip(*outcomes, strict=True))
        np.add.at(reliability, (confidence_bins(confidence), right.astype(int)), 1)
        return beliefs, reliability, calibration_error(confidence, right)

    def milliseconds(self, classifier: Classifier) -> float:
        """The median time to score one window's features."""
        if isinstance(classifier, SiteNetworks):
            classifier = next(iter(classifier.networks.values()))
        times = []
        for _ in range(30):
            start = time.perf_counter()
            classifier.scores(self.features[:1])
            times.append(time.perf_counter() - start)
        return float(1000 * np.median(times))

    def _confusion(
        self, classifier: Classifier, windows: Array | slice, columns: Array | None = None
    ) -> Array:
        features = self.features[windows]
        guess = classifier.scores(features if columns is None else features[..., columns]).argmax(1)
        return confusion_of(self.labels[windows], guess, len(self.classes))
