"""A manifest's recordings, cut into the training and test rows that every method gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import ceil
from pathlib import Path

import numpy as np

from fedfault.clients.offer import offer_of
from fedfault.errors import InputError
from fedfault.servers.agreement import agree_on_plan
from fedfault.signals.cache import Cache, CachedRow, key_of
from fedfault.signals.manifest import Row, spelling_key
from fedfault.signals.plan import Plan
from fedfault.signals.splits import Role, SplitKind, split
from fedfault.storage import cache_home
from fedfault.strategies.recipe import Recipe

TEST_SHARE = 0.25
_SHORTEST_WINDOW = 256


@dataclass(frozen=True)
class Stretch:
    """Part of a row, in its file's samples."""

    source: CachedRow
    start: int
    stop: int

    def row(self) -> Row:
        rate = self.source.clip.span.sample_rate
        return replace(self.source.row, start=self.start / rate, stop=self.stop / rate, split="")

    def pieces(self, most: int) -> list[Stretch]:
        """Equal pieces that each hold a window or more."""
        clip = self.source.clip
        count = min(most, (self.stop - self.start) // ceil(clip.plan.window / clip.ratio))
        bounds = [self.start + (self.stop - self.start) * n // count for n in range(count + 1)]
        return [replace(self, start=a, stop=b) for a, b in pairwise(bounds)]


@dataclass(frozen=True)
class Material:
    manifest: Path
    plan: Plan
    rows: list[CachedRow]
    kinds: dict[SplitKind, set[str]] = field(default_factory=dict)  # the classes so split, so far

    @classmethod
    def of(cls, manifest: Path, rows: Sequence[Row], recipe: Recipe) -> Material:
        """Reads every recording, so that bad input stops the study before any trial."""
        cache = Cache(cache_home())
        plan = agree_on_plan([offer_of("", rows, cache, recipe.channels, None)], recipe)
        return cls(manifest, plan, cache.extract(rows, plan))

    def with_ample_windows(self, recipe: Recipe, condition: str, a_class: int) -> Material:
        """Unless the window is set, it is halved until this condition trains on so many."""
        own = [each for each in self.rows if spelling_key(each.row.condition) == condition]
        needed = a_class * len({spelling_key(each.row.label) for each in own}) / (1 - TEST_SHARE)
        window = self.plan.window
        while window > _SHORTEST_WINDOW and sum(e.clip.length // window for e in own) < needed:
            window //= 2
        if recipe.window or window == self.plan.window:
            return self
        rows = [each.row for each in self.rows]
        return Material.of(self.manifest, rows, recipe.model_copy(update={"window": window}))

    def fixed_settings(self) -> list[str]:
        """Left open, these would be chosen anew from each trial's shorter rows."""
        return [f"sample_rate={self.plan.sample_rate!r}", f"window={self.plan.window}"]

    def whole(self) -> list[Stretch]:
        return [Stretch(each, each.clip.span.start, each.clip.span.stop) for each in self.rows]

    def require_apart(self, tests: Sequence[CachedRow]) -> None:
        trained: dict[str, list[CachedRow]] = {}
        for each in self.rows:
            trained.setdefault(each.digest, []).append(each)
        for test in tests:
            for each in trained.get(test.digest, []):
                a, b = test.clip.span, each.clip.span
                if a.start < b.stop and b.start < a.stop and test.row.channels == each.row.channels:
                    raise InputError(
                        f"{test.row.place}: this test row is also trained on ({each.row.place}). "
                        "Take it out of one of the two."
                    )

    def split_kinds(self) -> str:
        words = {
            "manifest": "by the manifest",
            "group": "by group",
            "recording": "by recording",
            "time": "in time",
            "none": "not at all",
        }
        if len(self.kinds) == 1:
            return words[next(iter(self.kinds))]
        used = [(words[kind], ", ".join(sorted(labels))) for kind, labels in self.kinds.items()]
        return "; ".join(f"{how} for {labels}" for how, labels in sorted(used))

    def split(
        self, seed: int, stratum: Callable[[Row], str]
    ) -> tuple[list[Stretch], list[Stretch]]:
        """Training and test stretches. Each stratum is split apart, unless groups may span them."""
        grouped = any(each.row.group for each in self.rows)
        strata: dict[str, list[CachedRow]] = {}
        for each in self.rows:
            strata.setdefault("" if grouped else stratum(each.row), []).append(each)
        sides: dict[Role, list[Stretch]] = {Role.TRAIN: [], Role.HELD_OUT: []}
        for members in strata.values():
            parts = [each.part() for each in members]
            roles, kinds = split(parts, self.plan.window, TEST_SHARE, seed)
            for label, kind in kinds.items():
                self.kinds.setdefault(kind, set()).add(label)
            for each, role in zip(members, roles, strict=True):
                for side, stretches in sides.items():
                    stretches += _covered(each, np.flatnonzero(role == side).tolist())
        if not sides[Role.HELD_OUT]:
            raise InputError(
                f"{self.manifest}: too few or too short recordings to set any aside for testing. "
                "Add recordings, or shorten the window with --set window=N."
            )
        return sides[Role.TRAIN], sides[Role.HELD_OUT]


def fingerprint(rows: Sequence[CachedRow]) -> str:
    """Changes with the recordings and with what the manifest says of them."""
    nameless = [replace(each.row, file=Path(), path="", place="") for each in rows]
    return key_of(nameless, [each.digest for each in rows])


def _covered(source: CachedRow, windows: list[int]) -> list[Stretch]:
    """The stretch that these consecutive windows cover, if there are any."""
    if not windows:
        return []
    clip, starts = source.clip, source.clip.window_starts().tolist()
    start = clip.span.start + int(starts[windows[0]] / clip.ratio)
    stop = clip.span.start + ceil((starts[windows[-1]] + clip.plan.window) / clip.ratio)
    return [Stretch(source, start, min(stop, clip.span.stop))]
