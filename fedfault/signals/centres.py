"""Where each class lies in feature space, from the census: how any model knows the unfamiliar."""

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.signals.features.views import parts_of
from fedfault.signals.plan import Plan
from fedfault.signals.spread import ClassTotals

_SHRINKAGE = 0.1  # or a feature that hardly varies within the classes would decide alone


def summed_values(stored: Array, plan: Plan) -> Array:
    """Of features with each channel's level last, those that the census sums by class.

    The mean of waveforms says nothing, so their levels stand in for them. Of `views`, the
    spectrum does, which is there whether or not the speed is known.
    """
    if plan.features == ["views"]:
        return stored[..., : len(parts_of(plan)["spectrum"])]
    return stored[..., -1:] if plan.is_waveform else stored[..., : -1 - plan.raw_samples]


class Centres(Payload):
    means: Array  # (classes that it knows, values)
    deviation: Array  # (values,), within a class

    @classmethod
    def of(cls, by_class: ClassTotals, squares: Array) -> Centres:
        count, known = by_class.counts.sum(), by_class.counts > 0
        whole = squares / count - (by_class.totals.sum(0) / count) ** 2
        varies = whole > 1e-12 * squares / count
        within = np.maximum(squares - by_class.explained(), 0) / count
        usual = max((within[varies] / whole[varies]).mean(), 1e-6) if varies.any() else 1
        variance = (1 - _SHRINKAGE) * within + _SHRINKAGE * usual * whole
        means = by_class.totals[known] / by_class.counts[known, None]
        return cls(means=means, deviation=np.sqrt(np.where(varies, variance, np.inf)))

    def distances(self, values: Array) -> Array:
        """To the nearest class, scaled so that about 1 is typical."""
        middle = self.means.mean(0)
        points = (values.reshape(len(values), -1) - middle) / self.deviation
        centres = (self.means - middle) / self.deviation
        nearest = (np.vecdot(centres, centres) - 2 * points @ centres.T).min(1)
        squares = np.maximum(np.vecdot(points, points) + nearest, 0)
        return np.asarray(np.sqrt(squares / len(middle)))


class Whereabouts(Payload):
    """The sums behind the centres, from which a site can take its own out."""

    by_class: ClassTotals
    squares: Array
    sites: list[str]  # whose sums these are

    def centres(self) -> Centres:
        return Centres.of(self.by_class, self.squares)
