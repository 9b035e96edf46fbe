"""One scaler for the whole federation, from the sites' summed moments."""

from collections.abc import Mapping

import numpy as np

from fedfault.codec import Array, Payload, Sums
from fedfault.signals.spread import ClassTotals, domain_offsets


class Moments(Sums):
    count: int
    values: Array
    squares: Array

    @classmethod
    def of(cls, features: Array, samples: int = 0) -> Moments:
        """Per feature, but per channel for the waveform that the last `samples` values are."""
        values = features.astype(np.float64)
        if samples == values.shape[2]:
            values, samples = values.swapaxes(1, 2).reshape(-1, values.shape[1], 1), 0
        sums, squares = values.sum(0), (values * values).sum(0)
        for each in (sums, squares) if samples else ():
            each[:, -samples:] = each[:, -samples:].mean(1, keepdims=True)
        return cls(count=len(values), values=sums, squares=squares)


class Scaler(Payload):
    mean: Array
    deviation: Array
    offsets: dict[str, Array] = {}  # with alignment: what each site or condition adds

    @classmethod
    def of(cls, moments: Moments, domains: Mapping[str, ClassTotals]) -> Scaler:
        """`domains` has the sums of each site or condition to align by, if any."""
        mean = moments.values / moments.count
        variance = moments.squares / moments.count - mean**2
        offsets = {name: each.reshape(mean.shape) for name, each in domain_offsets(domains).items()}
        for name, offset in offsets.items():  # the spread that is left once they are subtracted
            count, total = domains[name].counts.sum(), domains[name].totals.sum(0)
            beyond = total.reshape(mean.shape) - count * mean
            variance += (count * offset**2 - 2 * offset * beyond) / moments.count
        deviation = np.sqrt(np.maximum(variance, 0))
        # Features are float32: a spread below this is rounding, and must not be magnified.
        varies = deviation > 1e-6 * np.abs(mean)
        return cls(mean=mean, deviation=np.where(varies, deviation, 1), offsets=offsets)

    def __call__(self, features: Array, domain: str = "") -> Array:
        centred = features - self.mean
        if domain in self.offsets:
            centred -= self.offsets[domain]
        return np.asarray(centred / self.deviation)
