"""Discriminants on several views of a window, and their weighted sum, which is again linear."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Literal

import numpy as np

from fedfault.codec import Array
from fedfault.models.discriminant import ClassSums, Discriminant, Linear, fit_linear
from fedfault.signals.features.views import parts_of
from fedfault.signals.plan import Plan

# Each view: its parts, and its shrinkage as a multiple of the recipe's.
_VIEWS = {
    "spectrum": (("spectrum",), 1),
    "texture": (("spectrum", "floor", "impulses"), 2),
    "coherence": (("coherence",), 2),
    "lines": (("lines",), 0.1),
    "beats": (("beats",), 3),
}
_NEED_SPEED = ("lines", "beats")
_FOLLOW_SPEED = ("spectrum", "texture")  # with it, what the speed explains is taken out of these
_ONCE = ("speed", "beats")  # parts that are the same in every channel
_LEVELS = (0, 0.04, 0.2, 1, 5)  # of a view's weight, times the root of its size
_SHARPNESS = 2  # with which a mix's loss, summed over sites and classes, counts against it
_SPEED_RIDGE = 0.01  # in the variance of log speed, so that a few per cent explain nothing


class Blend(Linear):
    kind: Literal["blend"] = "blend"
    without_speed: Linear | None  # for a recording whose speed is not known
    spectrum: Discriminant  # says how unfamiliar a window is
    mix: dict[str, float]  # each view's share of the weight

    @property
    def rests_on_speed(self) -> bool:
        return sum(self.mix.get(name, 0) for name in _NEED_SPEED) > 0.5

    def distances(self, features: Array) -> Array:
        bands = len(self.spectrum.whitener) // features.shape[1]
        return self.spectrum.distances(features[..., :bands])


@dataclass(frozen=True)
class Views:
    plan: Plan
    shrinkage: float
    speed_scale: float  # the scaler's deviation of the speed

    @cached_property
    def _places(self) -> dict[str, Array]:
        """Of each part, in a window's flattened features."""
        parts = parts_of(self.plan)
        width = max(part.stop for part in parts.values())
        starts = width * np.arange(len(self.plan.layout))[:, None]
        return {
            name: (starts[: 1 if name in _ONCE else None] + np.array(part)).ravel()
            for name, part in parts.items()
        }

    @cached_property
    def used(self) -> Array:
        """The features that are summed."""
        return np.sort(np.concatenate(list(self._places.values())))

    @property
    def has_speed(self) -> bool:
        return "speed" in self._places

    def names(self, speed: bool) -> list[str]:
        there = [name for name, (parts, _) in _VIEWS.items() if parts[0] in self._places]
        return [name for name in there if speed or name not in _NEED_SPEED]

    def members(self, sums: ClassSums, speed: bool) -> Linear:
        """With a first axis of views, on the features that are `used`."""
        fitted = [self._member(name, sums, speed and self.has_speed) for name in self.names(speed)]
        return Linear(
            weights=np.stack([each.weights for each in fitted]),
            bias=np.stack([each.bias for each in fitted]),
        )

    def mixed(self, members: Linear, mix: Array) -> Linear:
        """On all features. Every weight of the mix is above zero."""
        size = len(self.plan.layout) * max(part.stop for part in parts_of(self.plan).values())
        weights = np.zeros((members.bias.shape[1], size))
        weights[:, self.used] = np.tensordot(mix, members.weights, 1)
        return Linear(weights=weights, bias=mix @ members.bias)

    def blend(self, sums: ClassSums, mix: Array, mix_without_speed: Array | None) -> Blend:
        without = None
        if self.has_speed and mix_without_speed is not None:
            without = self.mixed(self.members(sums, speed=False), mix_without_speed)
        return Blend(
            **dict(self.mixed(self.members(sums, speed=True), mix)),
            without_speed=without,
            spectrum=Discriminant.fit(sums.of_columns(self._columns("spectrum")), self.shrinkage),
            mix=dict(zip(self.names(speed=True), (mix / mix.sum()).tolist(), strict=True)),
        )

    def _columns(self, *parts: str) -> Array:
        return np.searchsorted(self.used, np.concatenate([self._places[name] for name in parts]))

    def _member(self, name: str, sums: ClassSums, speed: bool) -> Linear:
        parts, factor = _VIEWS[name]
        columns, shrinkage = self._columns(*parts), min(factor * self.shrinkage, 1)
        weights = np.zeros((len(sums.counts), len(self.used)))
        if speed and name in _FOLLOW_SPEED:
            [place] = self._columns("speed")
            ridge = _SPEED_RIDGE / self.speed_scale**2
            rest, slopes = _less_the_last(sums.of_columns(np.append(columns, place)), ridge)
            fitted = fit_linear(rest, shrinkage)
            weights[:, place] = -fitted.weights @ slopes
        else:
            fitted = fit_linear(sums.of_columns(columns), shrinkage)
        weights[:, columns] = fitted.weights
        scale = np.sqrt(len(columns))  # the margins of a larger view are larger
        return Linear(weights=weights / scale, bias=fitted.bias / scale)


def _less_the_last(sums: ClassSums, ridge: float) -> tuple[ClassSums, Array]:
    """The sums of the features less what the last explains within the classes, and its slopes.

    The speed then corrects the other features, and is itself no evidence for a class.
    """
    within = (sums.products[-1] - sums.means()[:, -1] @ sums.totals) / sums.counts.sum()
    slopes = within[:-1] / (within[-1] + ridge)
    crossed = np.outer(slopes, sums.products[-1, :-1] - sums.products[-1, -1] / 2 * slopes)
    totals = sums.totals[:, :-1] - np.outer(sums.totals[:, -1], slopes)
    products = sums.products[:-1, :-1] - crossed - crossed.T
    return ClassSums(counts=sums.counts, totals=totals, products=products), slopes


@cache
def mixes(views: int) -> Array:
    return np.array(list(product(_LEVELS, repeat=views))[1:], np.float32)


def losses_of(members: Linear, features: Array, labels: Array) -> Array:
    """Every mix's Brier score: its mean in each class, summed over the classes."""
    known = np.isfinite(members.bias[0])
    scores = (members.weights[:, known] @ features.T + members.bias[:, known, None]).astype(
        np.float32
    )
    scores -= scores.max(1, keepdims=True)
    positions, grid = known.cumsum()[labels] - 1, mixes(len(scores))
    shares, losses = 1 / np.bincount(labels)[labels], []
    for block in np.array_split(grid, -(-len(grid) // 64)):  # so that it stays in the cache
        odds = np.tensordot(block, scores, 1)  # (mixes, classes, windows)
        odds -= odds.max(1, keepdims=True)
        np.exp(np.maximum(odds, -30, out=odds), out=odds)
        total, own = odds.sum(1), odds[:, positions, np.arange(len(labels))]
        losses.append(
            (np.einsum("mcw,mcw->mw", odds, odds) / total**2 - 2 * own / total + 1) @ shares
        )
    return np.concatenate(losses)


def chosen_mix(losses: Array, views: int) -> Array:
    """The mean of all mixes, each by how well it did. With few sites, the best alone is luck."""
    belief = np.exp(-np.minimum(_SHARPNESS * (losses - losses.min()), 100))
    return np.asarray(belief @ mixes(views) / belief.sum())
