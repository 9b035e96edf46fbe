"""What a Bayesian model believes: its intervals, and sums of them that add up across sites."""

from collections.abc import Sequence

import numpy as np

from fedfault.codec import Array, Payload, Sums
from fedfault.diagnosis.tally import probabilities

_LOG_ODDS_EDGES = np.linspace(-16, 16, 129)


class Interval(Payload):
    """Of one class's probability, over the draws of the weights."""

    mean: float
    deviation: float
    low: float  # 95 % of the draws lie between this and `high`
    high: float


def intervals(chances: Array) -> Array:
    """From (..., draws, classes) to (..., classes, the four fields of an Interval)."""
    low, high = np.quantile(chances, [0.025, 0.975], axis=-2)
    return np.stack([chances.mean(-2), chances.std(-2), low, high], axis=-1)


def as_interval(values: Array) -> Interval:
    return Interval(**dict(zip(Interval.model_fields, values.tolist(), strict=True)))


class Roc(Payload):
    false_alarms: list[float]
    hits: list[float]
    auc: float


class Beliefs(Sums):
    """Before calibration."""

    odds: Array  # (classes, 2, bins): others' windows, then its own, by the log odds given to it
    spans: Array  # (classes, 4): summed over a class's windows, the interval of that class

    @classmethod
    def of(cls, sampled: Array, labels: Array) -> Beliefs:
        """`sampled` has scores of (windows, draws, classes)."""
        classes, spans = sampled.shape[2], intervals(probabilities(sampled, 1))
        chance = spans[..., 0].clip(1e-9, 1 - 1e-9)
        bins = np.digitize(np.log(chance / (1 - chance)), _LOG_ODDS_EDGES)
        truth, beliefs = labels[:, None] == np.arange(classes), cls.empty(classes)
        np.add.at(beliefs.odds, (np.arange(classes), truth.astype(int), bins), 1)
        np.add.at(beliefs.spans, labels, spans[truth])
        return beliefs

    @classmethod
    def empty(cls, classes: int) -> Beliefs:
        odds = np.zeros((classes, 2, len(_LOG_ODDS_EDGES) + 1), np.int64)
        return cls(odds=odds, spans=np.zeros((classes, len(Interval.model_fields))))

    def roc(self, label: int) -> Roc | None:
        """One class against the rest. Windows in one bin count as ties."""
        counts = self.odds[label][:, self.odds[label].any(0)][:, ::-1]
        if not counts.any(1).all():
            return None
        others, own = np.pad(counts.cumsum(1), ((0, 0), (1, 0))) / counts.sum(1, keepdims=True)
        return Roc(false_alarms=others.tolist(), hits=own.tolist(), auc=np.trapezoid(own, others))

    def by_class(self, classes: Sequence[str]) -> tuple[dict[str, Roc], dict[str, Interval]]:
        """The ROC and the mean interval of each class that has windows."""
        windows = self.odds[:, 1].sum(1)
        return (
            {name: roc for k, name in enumerate(classes) if (roc := self.roc(k))},
            {classes[k]: as_interval(self.spans[k] / n) for k, n in enumerate(windows) if n},
        )


class ChannelImportance(Payload):
    name: str
    published: float  # its share of the classes, by Algorithm 1
    evidence: float  # its share by the default rule
    permutation: float | None  # the fall in the true class's probability when it is shuffled
    passed: bool = False  # whether its weights went round the ring


class Hop(Payload):
    lap: int
    sender: str
    recipient: str
    bytes: int


class BayesianMetrics(Payload):
    roc: dict[str, Roc]
    intervals: dict[str, Interval]
    channels: list[ChannelImportance]
    accuracy_by_epoch: dict[str, list[float]]  # of each site's own copy
    hops: list[Hop]
